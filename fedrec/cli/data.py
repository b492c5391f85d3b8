"""`fedrec data` and `fedrec check-clicks`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedrec.cli.arguments import Columns, Data, Json, named
from fedrec.cli.display import out, print_json, print_table, printable
from fedrec.data import read_dataset
from fedrec.data.formats import clicks_file
from fedrec.data.summary import Summary, summarise
from fedrec.errors import DataError
from fedrec.runs.catalogue import read_articles

_ROWS = {
    "impressions": "impressions",
    "targets": "next-click targets",
    "readers": "readers",
    "articles": "articles clicked",
    "clicks": "clicks",
    "candidates": "candidates",
    "mean_history": "mean history",
    "no_history": "with no history",
    "one_class": "one class only",
    "first": "first",
    "last": "last",
}


def data(
    data: Data,
    next_click: Annotated[
        bool,
        Option("--next-click", help="View Adressa or tables as next clicks, as Globo always is."),
    ] = False,
    as_json: Json = False,
    columns: Columns = None,
) -> None:
    """Check a data set, describe its splits, and count what would be skipped."""
    summary = summarise(read_dataset(data, columns=named(columns), next_click=next_click))
    if next_click and not summary.next_click:
        raise DataError(f"{summary.format} holds impressions and has no next-click view")
    if as_json:
        print_json(summary)
    else:
        _print(summary)


def check_clicks(
    file: Annotated[Path, Argument(help="A device's clicks.json.")],
    articles: Annotated[Path, Option(help="The publisher's table of articles.")],
    columns: Columns = None,
) -> None:
    """Say what a device would make of its clicks. Fails if it would leave anything out."""
    clicks, problems = clicks_file.check_clicks(file, read_articles(articles, named(columns))[0])
    out.print(f"Read {len(clicks.impressions):,} impressions and {len(clicks.events):,} events.")
    if problems:
        raise DataError(printable("; ".join(problems)))


def _print(summary: Summary) -> None:
    out.print(f"{summary.format}: {summary.readers:,} readers, {summary.articles:,} articles")
    filled = ", ".join(f"{name} {count:,}" for name, count in summary.articles_with.items())
    out.print(f"Articles with: {filled}")
    size = summary.vector_size
    out.print(f"Article vectors in the data: {f'{size:,} numbers each' if size else 'none'}\n")
    lines = [["", *summary.splits]]
    for name, heading in _ROWS.items():
        values = [getattr(split, name) for split in summary.splits.values()]
        if any(value is not None for value in values):
            lines.append([heading, *map(_cell, values)])
    print_table(lines, text_columns=1)
    out.print("\nSkipped:" if summary.skipped else "\nNothing is skipped.")
    for reason, count in summary.skipped.items():
        out.print(f"  {count:,} {reason}")
    for note in summary.notes:
        out.print(printable(note))
    if summary.early_clicks:
        out.print(
            f"{summary.early_clicks:,} clicks come before their article's publication. "
            "Private trends leave out those of an earlier period."
        )


def _cell(value: float | str | None) -> str:
    return f"{value:,}" if isinstance(value, int | float) else value or "-"
