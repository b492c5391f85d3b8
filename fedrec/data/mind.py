"""MIND's layout: a folder for each split, holding `behaviors.tsv` and `news.tsv`."""

import re
from array import array
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from fedrec.data.dataset import NO_TIME, Articles, Dataset, Impressions, Ragged
from fedrec.errors import DataError

_SPLIT = re.compile(r"(?:mind\w*_)?(train|dev|test)", re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_TIME_FORMAT = "%m/%d/%Y %I:%M:%S %p"
_EPOCH = datetime(1970, 1, 1)
# Editors retitle a few articles. Two releases disagree on nearly all.
_MOST_RETITLED = 0.05


def find_splits(folder: Path) -> dict[str, Path]:
    splits: dict[str, Path] = {}
    for child in sorted(folder.iterdir()):
        if child.is_dir() and (match := _SPLIT.fullmatch(child.name)):
            other = splits.setdefault(match[1].lower(), child)
            if other != child:
                raise DataError(f"{folder} holds both {other.name} and {child.name}; keep one")
    return splits


def read_mind(folder: Path) -> Dataset:
    """Reads a MIND folder. Its test split is used if it has labels, and dev otherwise."""
    splits = find_splits(folder)
    if "test" in splits and not _has_labels(splits["test"] / "behaviors.tsv"):
        del splits["test"]
    test_name = "test" if "test" in splits else "dev"
    for name in "train", test_name:
        if name not in splits:
            raise DataError(f"{folder} has no {name}/ folder with behaviors.tsv and news.tsv")
    articles = _read_news([splits[name] / "news.tsv" for name in ("train", test_name)])
    numbers = {article: number for number, article in enumerate(articles.ids)}
    readers: dict[str, int] = {}
    train = _read_behaviors(splits["train"] / "behaviors.tsv", numbers, readers)
    test = _read_behaviors(splits[test_name] / "behaviors.tsv", numbers, readers)
    return Dataset(articles, list(readers), *train.hold_out(), test, test_name)


def write_mind(data: Dataset, folder: Path) -> None:
    """Writes `train/`, which takes the validation rows too, and `dev/`."""
    articles = data.articles
    news = "".join(
        f"{article}\t{category}\t\t{title}\t\t\t[]\t[]\n"
        for article, category, title in zip(
            articles.ids, articles.categories, articles.titles, strict=True
        )
    )
    for name, parts in ("train", [data.train, data.validation]), ("dev", [data.test]):
        (folder / name).mkdir(parents=True)
        (folder / name / "news.tsv").write_text(news, encoding="utf-8")
        lines = (_format_row(data, part, row) for part in parts for row in range(len(part)))
        with (folder / name / "behaviors.tsv").open("w", encoding="utf-8") as file:
            file.writelines(f"{number}\t{line}\n" for number, line in enumerate(lines, 1))


def _format_row(data: Dataset, part: Impressions, row: int) -> str:
    ids, seconds = data.articles.ids, int(part.time[row])
    time = "" if seconds == NO_TIME else f"{_EPOCH + timedelta(seconds=seconds):{_TIME_FORMAT}}"
    shown = zip(part.candidates[row], part.labels(row), strict=True)
    history = " ".join(ids[article] for article in part.history[row])
    candidates = " ".join(f"{ids[article]}-{int(label)}" for article, label in shown)
    return "\t".join([data.readers[part.reader[row]], time, history, candidates])


def _rows(path: Path, columns: int) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and fields. A CSV parser would let a title's odd quote swallow later rows."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                fields = [field.strip() for field in line.split("\t")]
                if len(fields) < columns:
                    raise DataError(
                        f"{path}, line {number}: expected {columns} or more columns separated by "
                        f"tabs, found {len(fields)}"
                    )
                yield number, fields
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None


def _unquote(field: str) -> str:
    return field[1:-1].replace('""', '"').strip() if _QUOTED.fullmatch(field) else field


def _read_news(paths: list[Path]) -> Articles:
    found: dict[str, tuple[str, str]] = {}
    for path in paths:
        rows = list(_rows(path, 4))
        # MIND quotes nothing. A copy saved by pandas or a spreadsheet quotes every field with a ".
        quoted = all(_QUOTED.fullmatch(field) for _, row in rows for field in row if '"' in field)
        in_file: dict[str, tuple[str, str]] = {}
        for number, row in rows:
            article, category, _, title = map(_unquote, row[:4]) if quoted else row[:4]
            if not (article and title):
                raise DataError(
                    f"{path}, line {number}: no id in column 1, or no title in column 4"
                )
            if in_file.setdefault(article, (title, category))[0] != title:
                raise DataError(f"{path}, line {number}: {article} already has another title")
        shared = in_file.keys() & found.keys()
        retitled = sum(in_file[article][0] != found[article][0] for article in shared)
        if retitled > _MOST_RETITLED * len(shared):
            raise DataError(
                f"{path} and {paths[0]} give {retitled} ids different titles; "
                "do not mix releases of MIND"
            )
        found |= {article: text for article, text in in_file.items() if article not in found}
    return Articles(
        ids=list(found),
        titles=[title for title, _ in found.values()],
        categories=[category for _, category in found.values()],
    )


def _has_labels(path: Path) -> bool:
    return next((_unquote(row[4]).endswith(("-0", "-1")) for _, row in _rows(path, 5)), False)


def _read_behaviors(path: Path, articles: dict[str, int], readers: dict[str, int]) -> Impressions:
    table, history, candidates, clicked = array("q"), array("i"), array("i"), bytearray()
    # A reader's rows repeat one history, which is stored once.
    latest: dict[int, tuple[int, int]] = {}
    for number, row in _rows(path, 5):
        _, name, time, past, shown = map(_unquote, row[:5])
        try:
            if not name:
                raise ValueError("the reader's id is empty")
            seconds = _parse_time(time)
            if table and (seconds == NO_TIME) != (table[1] == NO_TIME):
                raise ValueError("some rows have a time and others none")
            read = array("i", [articles[article] for article in past.split()])
            labelled = _parse_candidates(shown)
            candidates.extend(articles[article] for article, _ in labelled)
        except KeyError as error:
            raise DataError(f"{path}, line {number}: article {error} is not in news.tsv") from None
        except ValueError as error:
            raise DataError(f"{path}, line {number}: {error}") from None
        clicked.extend(label for _, label in labelled)
        reader = readers.setdefault(name, len(readers))
        start, end = latest.get(reader, (0, 0))
        if history[start:end] != read:
            start, end = latest[reader] = len(history), len(history) + len(read)
            history.extend(read)
        table.extend((reader, seconds, start, end, len(labelled)))
    if not table:
        raise DataError(f"{path} has no impressions")
    who, times, starts, ends, lengths = np.asarray(table).reshape(-1, 5).T
    return Impressions(
        reader=who,
        time=times,
        history=Ragged(np.asarray(history), starts, ends),
        candidates=Ragged.from_lengths(np.asarray(candidates), lengths),
        clicked=np.frombuffer(clicked, np.bool_),
    )


def _parse_candidates(field: str) -> list[tuple[str, bool]]:
    if not field:
        raise ValueError("the impression has no candidates")
    for candidate in field.split():
        if not candidate.endswith(("-0", "-1")):
            raise ValueError(f"candidate {candidate[:40]!r} lacks a label, -0 or -1")
    return [(candidate[:-2], candidate[-1] == "1") for candidate in field.split()]


def _parse_time(field: str) -> int:
    if not field:
        return NO_TIME
    try:
        if "/" in field:
            time = datetime.strptime(field, _TIME_FORMAT)
        else:
            time = datetime.fromisoformat(field).replace(tzinfo=None)
    except ValueError:
        raise ValueError(
            f"time {field[:40]!r} is not like 11/9/2019 6:42:51 PM or 2019-11-09 18:42:51 "
            "(the file takes no header row)"
        ) from None
    return int((time - _EPOCH).total_seconds())
