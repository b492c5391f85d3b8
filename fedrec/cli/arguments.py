"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument

Data = Annotated[
    Path, Argument(help="MIND, Adressa, Globo, or a folder with tables named articles and clicks.")
]
