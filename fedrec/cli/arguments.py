"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedrec.recipes import parse_settings

Data = Annotated[
    Path, Argument(help="MIND, Adressa, Globo, or a folder with tables named articles and clicks.")
]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Committee = Annotated[Path, Option(help="The public keys of the committee's members.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="NAME=HEADING,...", help="Name columns of your tables: reader=uid,time=ts."),
]


def named(columns: Columns) -> dict[str, str]:
    return parse_settings(pair for pairs in columns or [] for pair in pairs.split(","))
