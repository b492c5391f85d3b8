"""`fedrec enrol`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedrec.cli.arguments import Columns, Data, named
from fedrec.cli.display import out
from fedrec.cli.settings import (
    Layers,
    Privacy,
    Rounds,
    Settings,
    changes_from,
    notices,
    view_for,
)
from fedrec.data import read_source
from fedrec.data.defaults import plain_recipe
from fedrec.recipes import layered, load_recipe

# With fewer nodes, a private score's noise is as large as what training gains.
_ENOUGH_TO_VALIDATE = 5000


def enrol(
    data: Data,
    folder: Annotated[Path, Option("--out", help="A new folder.")],
    nodes: Annotated[int, Option(min=3, help="How many readers become nodes.")],
    recipes: Layers = None,
    settings: Settings = None,
    rounds: Rounds = None,
    privacy: Privacy = None,
    columns: Columns = None,
) -> None:
    """Deal readers out to folders, one each, for a trial on Flower."""
    changes = changes_from(settings, False, rounds=rounds, privacy=privacy)
    source = read_source(data, named(columns))
    recipe = load_recipe(*recipes or [plain_recipe(source)], **changes)
    if recipe.mode == "protected" and nodes >= _ENOUGH_TO_VALIDATE:
        recipe = recipe.updated({"validation_share": 0.1, **layered(recipes or []), **changes})

    from fedrec.flower import enrolment

    public = enrolment.enrol(folder, view_for(recipe, source), recipe, nodes)
    for notice in notices(recipe):
        out.print(notice)
    out.print(f"Wrote app, public and node-0 to node-{nodes - 1} in {folder}")
    if public.committee:
        out.print("The folders member-0 and member-1 are the committee's. Start a node on each.")
    if public.reporting:
        out.print(
            f"Before training, each node reports for {len(public.reporting.periods):,} periods, "
            "in a secure sum each. A longer report_period makes them fewer."
        )
