"""Saves a data set in MIND's layout."""

from datetime import datetime, timedelta
from pathlib import Path

from fedrec.data.dataset import NO_TIME, Dataset, Impressions
from fedrec.errors import DataError

_EPOCH = datetime(1970, 1, 1)
_BREAKS = str.maketrans("\t\r\n", "   ")


def write_mind(data: Dataset, folder: Path) -> None:
    """Saves `data` under `folder` in MIND's layout, so that `read_dataset` can read it.

    `train/` takes the training and validation rows, and `dev/` the test rows. Neither may exist
    yet. It raises `DataError` if an article's id holds a space, which MIND's format cannot store.
    """
    articles = data.articles
    if spaced := next((article for article in articles.ids if len(article.split()) != 1), None):
        raise DataError(f"MIND's format cannot hold the article id {spaced!r}: it has a space")
    columns = articles.categories, articles.subcategories, articles.titles, articles.abstracts
    news = "".join(
        "\t".join(field.translate(_BREAKS) for field in row) + "\t\t[]\t[]\n"
        for row in zip(articles.ids, *columns, strict=True)
    )
    for name, parts in ("train", [data.train, data.validation]), ("dev", [data.test]):
        (folder / name).mkdir(parents=True)
        (folder / name / "news.tsv").write_text(news, encoding="utf-8")
        lines = (_format_row(data, part, row) for part in parts for row in range(len(part)))
        with (folder / name / "behaviors.tsv").open("w", encoding="utf-8") as file:
            file.writelines(f"{number}\t{line}\n" for number, line in enumerate(lines, 1))


def _format_row(data: Dataset, part: Impressions, row: int) -> str:
    ids, seconds = data.articles.ids, int(part.time[row])
    time = (
        "" if seconds == NO_TIME else f"{_EPOCH + timedelta(seconds=seconds):%m/%d/%Y %I:%M:%S %p}"
    )
    shown = zip(part.candidates[row], part.labels(row), strict=True)
    history = " ".join(ids[article] for article in part.history[row])
    candidates = " ".join(f"{ids[article]}-{int(label)}" for article, label in shown)
    return "\t".join([data.readers[part.reader[row]].translate(_BREAKS), time, history, candidates])
