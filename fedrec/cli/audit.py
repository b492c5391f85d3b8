"""`fedrec audit`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from fedrec.cli.arguments import Columns, Data, Json, named
from fedrec.cli.display import out, print_json, print_table, progress_bars
from fedrec.cli.settings import Layers, Privacy, Settings, changes_from, view_for
from fedrec.data import read_source
from fedrec.data.defaults import plain_recipe
from fedrec.recipes import load_recipe

if TYPE_CHECKING:
    from fedrec.audit import Report

# `ideal` gives the server the same sums as the protocol does, several times faster.
_BRIEF = {"rounds": 0, "aggregator": "ideal"}


def audit(
    data: Data,
    privacy: Privacy = None,
    recipes: Layers = None,
    settings: Settings = None,
    cohorts: Annotated[int, Option(min=2, help="Groups to attack, each with one victim.")] = 80,
    noise: Annotated[bool, Option(help="With --no-noise the attacks should succeed.")] = True,
    daily: Annotated[
        bool, Option("--daily", help="Attack a month of the daily budgets of 0.2.0.")
    ] = False,
    as_json: Json = False,
    columns: Columns = None,
) -> None:
    """Attack what the simulated server receives, with the help of all other readers."""
    changes = changes_from(settings, central=False, privacy=privacy)
    source = read_source(data, named(columns))
    recipe = load_recipe(*recipes or [plain_recipe(source)], **{**_BRIEF, **changes})
    dataset = view_for(recipe, source)

    from fedrec import audit

    with progress_bars() as progress:
        report = audit.audit(dataset, recipe, cohorts, progress, noise, daily)
    if as_json:
        print_json(report)
    else:
        _print(report)


def _print(report: "Report") -> None:
    lines = [["Attack", "Method", "AUC", "95% interval", "Victims"]]
    for finding in report.attacks:
        for each in finding.methods:
            rates = f"{each.success:.3f}", f"{each.low:.3f} to {each.high:.3f}", f"{each.trials:,}"
            lines.append([finding.name, each.method, *rates])
    out.print(f"Privacy {report.privacy}. Chance is 0.5.")
    print_table(lines, text_columns=2)
    if report.not_sent:
        out.print(f"Not sent, so not attacked: {', '.join(report.not_sent)}.")
    if claim := report.epsilon:
        out.print(
            f"Membership inference shows an epsilon of at least {claim.lower_bound:.2f}. The claim "
            f"is {claim.claimed:g} at delta {claim.delta:g}, which allows it an AUC of "
            f"{claim.allowed:.3f}, and substitution {claim.allowed_substitution:.3f}."
        )
