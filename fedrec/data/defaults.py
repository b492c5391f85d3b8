"""The recipe that suits some data, for a user who names none."""

from fedrec.data.clicklog import ClickLog
from fedrec.data.dataset import Dataset
from fedrec.recipes import Recipe

# With this many enrolled, about 55,000 a day on Globo, half the budget counts as well as an exact
# most-read list does.
_ENOUGH_TO_SHARE = 300_000


def plain_recipe(source: Dataset | ClickLog) -> str:
    """The default that does not depend on the privacy level, for commands that compare levels."""
    return "default" if any(source.articles.titles) else "pgt"


def counting_recipe(source: Dataset | ClickLog, settings: Recipe) -> str | None:
    """For a log of clicks, unless the user's `settings` change the model, and so ask to train it.

    MIND's impressions have times too, but no dates of publication, and were shown because they
    were popular. There even exact counts rank far worse than titles do.
    """
    is_log = isinstance(source, ClickLog) or source.log is not None
    usual = Recipe(language_model=settings.model.language_model).model
    if not (is_log and settings.mode == "protected" and settings.model == usual):
        return None
    return recipe_for_readers(len(source.readers)) if any(source.articles.titles) else "counts"


def recipe_for_readers(enrolled: int) -> str:
    return "counts-and-content" if enrolled >= _ENOUGH_TO_SHARE else "counts"


def default_recipe(source: Dataset | ClickLog, settings: Recipe) -> str:
    """Without noise, `fednrm-trend` wins on validation."""
    if counting := counting_recipe(source, settings):
        return counting
    plain = plain_recipe(source)
    timed = isinstance(source, ClickLog) or source.timed
    exact = settings.mode in ("central", "paper")
    trends_win = plain == "default" and timed and exact and settings.model.content_start
    return "fednrm-trend" if trends_win else plain
