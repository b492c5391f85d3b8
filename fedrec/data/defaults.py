"""The recipe that suits some data, for a user who names none."""

from fedrec.data.clicklog import ClickLog
from fedrec.data.dataset import Dataset
from fedrec.recipes import Recipe

# With this many readers enrolled (about 55,000 a day on Globo), counts on half the budget rank as
# well as an exact list of the most read articles, so training may have the other half.
_ENOUGH_TO_SHARE = 300_000


def plain_recipe(source: Dataset | ClickLog) -> str:
    """The default that does not depend on the privacy level, for commands that compare levels."""
    return "default" if any(source.articles.titles) else "pgt"


def counting_recipe(source: Dataset | ClickLog, settings: Recipe) -> str | None:
    """Returns the recipe that ranks a log of clicks by counts, or None where that does not suit.

    A user whose `settings` change the model wants to train it. MIND's impressions have times too,
    but no dates of publication, and were shown because they were popular. There even exact counts
    rank far worse than titles do.
    """
    is_log = isinstance(source, ClickLog) or source.log is not None
    usual = Recipe(language_model=settings.model.language_model).model
    if not (is_log and settings.mode == "protected" and settings.model == usual):
        return None
    return recipe_for_readers(len(source.readers)) if any(source.articles.titles) else "counts"


def recipe_for_readers(enrolled: int) -> str:
    return "counts-and-content" if enrolled >= _ENOUGH_TO_SHARE else "counts"


def default_recipe(source: Dataset | ClickLog, settings: Recipe) -> str:
    """Names the recipe for `fedrec train`. Without noise, `fednrm-trend` wins on validation."""
    if counting := counting_recipe(source, settings):
        return counting
    plain = plain_recipe(source)
    timed = isinstance(source, ClickLog) or source.timed
    exact = settings.mode in ("central", "paper")
    trends_win = plain == "default" and timed and exact and settings.model.content_start
    return "fednrm-trend" if trends_win else plain
