"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from secagg.cli import tasks
from secagg.errors import UsageError
from secagg.protocol.threat import Threat


class ThreatName(StrEnum):
    malicious = "malicious"
    curious = "curious"


def threat_of(name: ThreatName, colluding: float | None, dropout: float | None) -> Threat:
    if name is ThreatName.curious:
        shares = {"colluding": colluding, "dropout": dropout}
        return Threat.curious(**{key: share for key, share in shares.items() if share is not None})
    if dropout is not None:
        raise UsageError("--dropout needs --threat curious; otherwise it follows from --colluding")
    return Threat.malicious(colluding)


def _agreed(help: str, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Terms, which all parties give alike")


Kind = Annotated[tasks.Kind, Argument(help="sum or mean of arrays, or union of lists of ids.")]
Roster = Annotated[Path, _agreed("The parties' public keys.", "--roster")]
Bound = Annotated[float | None, _agreed("The largest magnitude of a float in any input.")]
Precision = Annotated[float | None, _agreed("Largest error per input; by default bound / 2^40.")]
Clip = Annotated[bool, _agreed("Clip values to the bound, where they would be an error.", "--clip")]
Capacity = Annotated[int | None, _agreed("The most ids that the union may have.")]
MaxLength = Annotated[int | None, _agreed("The most bytes in an id; by default 64.")]
Universe = Annotated[int | None, _agreed("In place of --capacity: ids are integers below this.")]
Server = Annotated[ThreatName, _agreed("Whether the server may lie, or only look.", "--threat")]
Colluding = Annotated[float | None, _agreed("The share of clients that may help the server.")]
Dropout = Annotated[float | None, _agreed("The share that may drop out, under a curious server.")]
Fewest = Annotated[int, _agreed("The fewest inputs in a result.", "--min-contributors")]
Label = Annotated[str, _agreed("A name for this round, such as 2026-Q3.")]
Plaintext = Annotated[
    bool, Option("--allow-plaintext", help="Do without TLS, even beyond this machine.")
]
