"""`fedrec data`."""

from typing import Annotated

import msgspec
from rich.table import Column, Table
from typer import Option

from fedrec.cli.arguments import Data
from fedrec.data import read_dataset
from fedrec.data.summary import Summary, summarise
from fedrec.display import out

_ROWS = {
    "impressions": "impressions",
    "readers": "readers",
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
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check a data set, describe its splits, and count what would be skipped."""
    summary = summarise(read_dataset(data))
    if as_json:
        out.print(msgspec.json.encode(summary).decode())
    else:
        _print(summary)


def _print(summary: Summary) -> None:
    out.print(f"{summary.format}: {summary.readers:,} readers, {summary.articles:,} articles")
    filled = ", ".join(f"{name} {count:,}" for name, count in summary.articles_with.items())
    out.print(f"Articles with: {filled}\n")
    columns = (Column(name, justify="right") for name in summary.splits)
    table = Table("", *columns, box=None, pad_edge=False)
    for name, heading in _ROWS.items():
        table.add_row(heading, *(_cell(getattr(split, name)) for split in summary.splits.values()))
    out.print(table)
    out.print("\nSkipped:" if summary.skipped else "\nNothing is skipped.")
    for reason, count in summary.skipped.items():
        out.print(f"  {count:,} {reason}")


def _cell(value: float | str | None) -> str:
    return f"{value:,}" if isinstance(value, int | float) else value or "-"
