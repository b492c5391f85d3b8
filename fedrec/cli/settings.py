"""The options that choose a recipe, which several commands share."""

from typing import Annotated, Any

from typer import Option

from fedrec.cli.display import err, note_skipped, printable
from fedrec.data import ClickLog, Dataset, view
from fedrec.data.language import MULTILINGUAL, with_encoder
from fedrec.errors import RecipeError
from fedrec.federation.levels import level_of
from fedrec.recipes import CENTRAL, Recipe, built_in, parse_settings

RECIPE_HELP = f"A TOML file, or one of {', '.join(built_in())}."

Layers = Annotated[
    list[str] | None,
    Option("--recipe", metavar="NAME|FILE", help=f"{RECIPE_HELP} Repeat it to layer them."),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a recipe key.")
]
Rounds = Annotated[int | None, Option(help="0 saves the untrained model.")]
Privacy = Annotated[str | None, Option(help="protected (the default), dp or paper.")]
Aggregator = Annotated[
    str | None, Option(help="secure (the default), or ideal: the same sums, no cryptography.")
]
Central = Annotated[bool, Option("--central", help="Train on pooled clicks, with no privacy.")]

DRAWN_NOTE = (
    "The trends' sums were drawn from the distribution that the protocol gives, not run through "
    "it; --set trend_sums=devices runs it, far more slowly."
)
_WEAKER = {
    "paper": "privacy is paper, the published protocol. Its sums and unions give histories away.",
    "central": "central training pools all clicks, and has no privacy.",
    "local-noise": "FedRec has no secure sum. The server sees each reader's noised gradient.",
}


def changes_from(settings: list[str] | None, central: bool, **options: Any) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value is not None}
    changes = {**parse_settings(settings or []), **given}
    if central and changes.get("privacy", "paper") != "paper":
        raise RecipeError(f"--central pools all clicks, so privacy cannot be {changes['privacy']}")
    return {**changes, **CENTRAL} if central else changes


def view_for(recipe: Recipe, source: Dataset | ClickLog, hold_out: bool = True) -> Dataset:
    dataset = view(
        source,
        recipe.training.sampled_negatives,
        recipe.training.data_seed,
        recipe.training.next_click,
        hold_out,
    )
    note_skipped(dataset.skipped)
    for note in dataset.notes:
        err.print(printable(note))
    chosen = with_encoder(recipe, dataset.articles.titles).model.language_model
    if chosen == MULTILINGUAL != recipe.model.language_model:
        err.print(f"Not all titles are in English, so the encoder is {chosen}.")
    return dataset


def notices(recipe: Recipe) -> list[str]:
    if not level_of(recipe).noised:
        return [f"Note: {_WEAKER[recipe.mode]}"]
    if recipe.model.trains_news and not recipe.model.content_start:
        return [
            f"Note: at privacy {recipe.privacy.level} a news encoder learns little from a random "
            "start. Published figures are for --privacy paper or --central."
        ]
    return []
