"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument

Data = Annotated[Path, Argument(help="A folder with MIND's train/ and dev/.")]
