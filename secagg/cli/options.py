"""The options that several commands share, singly or in groups."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from secagg.drivers.http import DEFAULT_PORT


class ThreatName(StrEnum):
    malicious = "malicious"
    curious = "curious"


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let `command` take a dataclass as a parameter, whose fields Typer then shows as options."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(kind := parameter.annotation) and isinstance(kind, type):
            groups[parameter.name] = kind
            flat += inspect.signature(kind).parameters.values()
        else:
            flat.append(parameter)

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


def _agreed(help: str, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Terms, which all parties give alike")


Roster = Annotated[Path | None, _agreed("The parties' or senders' public keys.")]
Bound = Annotated[float | None, _agreed("The largest magnitude of a float in any input.")]
Precision = Annotated[float | None, _agreed("Largest error per input; by default bound / 2^40.")]
Clip = Annotated[bool, _agreed("Clip to --bound or --max-norm; otherwise an error.", "--clip")]
Capacity = Annotated[int | None, _agreed("The most ids that the union may have.")]
MaxLength = Annotated[int | None, _agreed("The most bytes in an id; by default 64.")]
Universe = Annotated[int | None, _agreed("In place of --capacity: ids are integers below this.")]
Server = Annotated[
    ThreatName | None,
    _agreed("Whether the server may lie, as by default, or only look.", "--threat"),
]
Colluding = Annotated[float | None, _agreed("The share of clients that may help the server.")]
Colluders = Annotated[int | None, _agreed("In place of --colluding: their number.")]
Dropout = Annotated[
    float | None, _agreed("The share that may be missing; by default nobody, unless --epsilon.")
]
Fewest = Annotated[
    int | None, _agreed("The fewest inputs in a result; by default 3.", "--min-contributors")
]
Committee = Annotated[Path | None, _agreed("The public keys of a committee's members.")]
MinSenders = Annotated[int | None, _agreed("With a committee: the fewest inputs in a result.")]
MaxNorm = Annotated[float | None, _agreed("In place of --bound: the largest norm of an input.")]
Epsilon = Annotated[float | None, _agreed("Add noise for this differential privacy.")]
Delta = Annotated[float | None, _agreed("The delta of --epsilon, such as 1e-6.")]
Rounds = Annotated[int | None, _agreed("How many rounds share --epsilon; by default 1.")]
MaxWeight = Annotated[int | None, _agreed("For a weighted mean: the largest --weight.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", help="The heading of the ids, or of row labels; repeat it for several."),
]
Ignore = Annotated[
    list[str] | None, Option(help="The heading of a column to leave out; repeatable.")
]
Key = Annotated[Path, Option(help="Your private key.")]
Url = Annotated[str, Option("--server", help="The server's address.")]
Authority = Annotated[Path | None, Option(help="Certificates to trust, not the system's.")]
Label = Annotated[str, _agreed("A name for this task, such as 2026-Q3.")]
Plaintext = Annotated[
    bool, Option("--allow-plaintext", help="Do without TLS, even beyond this machine.")
]


def _stored(help: str, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Serving a committee round")


LOCAL_SERVER = f"http://127.0.0.1:{DEFAULT_PORT}"
Database = Annotated[
    str | None, _stored("An SQLite file or a postgresql:// URL; by default beside --out.")
]
Wanted = Annotated[int | None, _stored("The most senders; by default the whole roster.")]
Admit = Annotated[str | None, _stored("Who may send: MODULE:FUNCTION, or 'anyone'.")]
AtOnce = Annotated[int | None, _stored("The most uploads held at once; by default 512.")]
Place = Annotated[
    float | None, _stored("How long a place is kept; by default 60.", "--place-seconds")
]


@dataclass(frozen=True)
class Listening:
    """Where and how a server listens. The fields are arguments of both kinds of hub."""

    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Option(help="0 picks a free one.")] = DEFAULT_PORT
    certificate: Annotated[Path | None, Option("--tls-cert", help="A PEM certificate.")] = None
    key: Annotated[Path | None, Option("--tls-key", help="The certificate's key.")] = None
    proxy_certificate: Annotated[
        Path | None, Option("--proxy-cert", help="The certificate of a proxy that ends TLS.")
    ] = None
    allow_plaintext: Plaintext = False
