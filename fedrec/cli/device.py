"""`fedrec device`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import secagg
from fedrec.cli.arguments import Committee, Json
from fedrec.cli.display import out, print_json, printable
from fedrec.federation.guarantee import guarantee

if TYPE_CHECKING:
    from fedrec.deployment import Device

Folder = Annotated[Path, Argument(help="The device's own folder.")]
Ids = Annotated[list[str] | None, Option(metavar="ID", help="Repeat it for each article.")]

app = Typer(help="Be one reader's device in a deployment.", no_args_is_help=True)


def _device() -> type["Device"]:
    from fedrec.deployment import Device  # brings the extra `net`

    return Device


@app.command()
def install(
    folder: Folder,
    url: Annotated[str, Option("--server", help="The publisher's service.")],
    committee: Committee,
    epsilon: Annotated[float | None, Option(help="The budget for one period; at first 2.")] = None,
    delta: Annotated[float | None, Option(help="Its delta; at first 1e-6.")] = None,
    period_days: Annotated[int | None, Option(help="Days until it renews; at first 30.")] = None,
    ca: Annotated[Path | None, Option(help="A certificate to trust.")] = None,
) -> None:
    """Pin the committee and the budget. A key, clicks, spending and unstated limits are kept."""
    members = secagg.read_roster(committee)
    device = _device().install(
        folder, url, members, epsilon=epsilon, delta=delta, period_days=period_days, ca=ca
    )
    out.print(guarantee(device.promise.settings))


@app.command()
def record(folder: Folder, clicked: Ids = None, shown: Ids = None) -> None:
    """Note what the reader has just opened and was shown."""
    _device()(folder).record(clicked or [], shown or [])


@app.command()
def sync(folder: Folder) -> None:
    """Download what is new and answer the open rounds. SECAGG_AUTHORIZATION holds any token."""
    token = os.environ.get("SECAGG_AUTHORIZATION")
    device = _device()(folder, {"authorization": token} if token else None)
    for name, outcome in device.sync().items():
        out.print(printable(f"{name}: {outcome}"))
    out.print(f"Spent in this period: epsilon {device.epsilon_spent:.2f}")


@app.command()
def recommend(
    folder: Folder, top: Annotated[int, Option(min=1)] = 10, as_json: Json = False
) -> None:
    """Rank the unread articles. It needs no network."""
    best = _device()(folder).recommend(top)
    if as_json:
        print_json({"articles": [each._asdict() for each in best]})
    else:
        for each in best:
            out.print(printable(f"{each.id}  {each.title}"))
