"""`fedrec recommend` and `fedrec export`."""

import gc
import json
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import polars as pl
from typer import Option

from fedrec.cli.arguments import Columns, Run, named
from fedrec.cli.display import err, note_skipped, out, printable, progress_bars
from fedrec.data.formats.times import parse_times
from fedrec.errors import DataError, FedRecError
from fedrec.federation.levels import level_of
from fedrec.runs.catalogue import Catalogue, read_articles, read_catalogue
from fedrec.runs.manifest import read_trained

if TYPE_CHECKING:
    from fedrec.runs.recommender import Recommender

Today = Annotated[
    Path | None, Option(metavar="FILE", help="Today's articles: a table, or MIND's news.tsv.")
]


def recommend(
    folder: Run,
    history: Annotated[str, Option(metavar="ID,ID,...", help="Articles read, oldest first.")] = "",
    articles: Today = None,
    columns: Columns = None,
    top: Annotated[int, Option(min=1, help="How many to print.")] = 10,
    pool: Annotated[
        str | None, Option(metavar="ID,ID,...", help="What to rank, in place of the default.")
    ] = None,
    reader: Annotated[str | None, Option(help="Use this reader's ID embedding.")] = None,
    time: Annotated[str | None, Option(help="Rank as at this time, and not the latest.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON list.")] = False,
) -> None:
    """Rank public articles for a history, as a device would."""
    seconds = None if time is None else _seconds(time)
    catalogue = _catalogue(folder, articles, columns)
    offered = None if pool is None else _ids(pool)
    catalogue.look_up(offered or [])
    read, note = catalogue.known(_ids(history))
    if note:
        err.print(printable(note))
    ranked = _load(folder, catalogue).recommend(
        read, top, pool=offered, reader=reader, time=seconds
    )
    if as_json:
        out.print(json.dumps([each._asdict() for each in ranked]))
        return
    for rank, each in enumerate(ranked, 1):
        out.print(printable(f"{rank:>2}. {each.score:7.3f}  {each.id}  {each.title}"))


def export(
    folder: Run,
    target: Annotated[Path, Option("--out", metavar="DIR", help="A new folder.")],
    articles: Today = None,
    columns: Columns = None,
) -> None:
    """Write what a device needs to rank: an ONNX model and the articles' vectors."""
    if target.exists():
        raise FedRecError(f"{target} exists, and an export never overwrites; choose another")
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise FedRecError("export needs: pip install '.[export]' in secagg's source folder")
    run = _load(folder, _catalogue(folder, articles, columns))

    from fedrec.runs.export import write_export

    write_export(run, target)
    out.print(f"Exported round {run.round} and {len(run.articles):,} articles to {target}")
    if not level_of(run.recipe).has_epsilon:
        out.print(f"No epsilon covers its weights, which were trained at {run.recipe.mode}.")


def _catalogue(folder: Path, articles: Path | None, columns: Columns) -> Catalogue:
    read_trained(folder)
    if columns and not articles:
        raise DataError("--columns names the columns of --articles, which is missing")
    today, skipped = read_articles(articles, named(columns)) if articles else (None, {})
    note_skipped(skipped)
    return Catalogue(read_catalogue(folder), today)


def _load(folder: Path, catalogue: Catalogue) -> "Recommender":
    gc.disable()  # collecting among torch's new objects, now and at exit, is a quarter of the time
    from fedrec.runs.recommender import Recommender

    gc.freeze()
    gc.enable()
    with progress_bars() as progress:
        return Recommender(folder, catalogue, progress)


def _seconds(text: str) -> int:
    [seconds] = parse_times(
        pl.Series([text.strip()]), lambda _, cause: DataError(f"--time: {cause}")
    )
    return int(seconds)


def _ids(text: str) -> list[str]:
    """Separated by commas or, as in MIND's files, by spaces."""
    return [part.strip() for part in text.split("," if "," in text else None) if part.strip()]
