"""What a run will show the server, and whether it has readers enough. It needs only the terms."""

import math

from fedrec.errors import FedRecError
from fedrec.federation.guarantee import span
from fedrec.federation.terms import FederationTerms
from secagg.codecs import NoisyUnion

# The length of the noise in a run's mean gradient, in clips. On MIND, runs at 0.07 kept under half
# of the gain that training has without noise, and runs at 0.014 all of it.
_TOLERABLE_NOISE = 0.05
# A joint news set is far too small under this share of the catalogue, unless it has this many.
_JOINT_SHARE, _JOINT_ARTICLES = 0.1, 500


def forecast(terms: FederationTerms) -> list[str]:
    """Returns the lines to print before a run. There are none at a level with exact sums."""
    level, settings, directory = terms.level, terms.recipe.privacy, terms.directory
    rounds = level.rounds(directory) if terms.trains else 0
    if not level.has_epsilon:
        return []
    learned = ["who takes part"]
    if terms.reporting:
        learned.append("noisy counts of each period's clicks")
    if rounds and isinstance(union := terms.union_codec, NoisyUnion):
        # The threshold is about 5 deviations, and a reader of 100 articles gives each a tenth.
        holders = round(50 * union.noise_std * math.sqrt(level.usual_noise_draws), -1)
        learned.append(f"a noisy set of the articles that some {holders:,.0f} readers or more hold")
    if rounds and terms.pairs:
        learned.append("a noisy sum of which topics are read together")
    if rounds:
        size = len(directory.readers) // len(directory.cohorts)
        learned.append(f"{rounds} noisy sums of about {size:,} readers' clipped gradients")
    if rounds and terms.validates:
        learned.append("a noisy mean of each checkpoint's score on held-out clicks")
    often = f" in each {span(settings.budget_period)}" if settings.budget_period else ""
    lines = [
        f"The server will learn {'; '.join(learned)}. Each reader spends at most epsilon "
        f"{settings.epsilon:g} at delta {settings.delta:g}{often}, if {level.assumption}."
    ]
    if rounds and (needed := readers_needed(terms)) > len(directory.readers):
        lines.append(
            f"Note: {len(directory.readers):,} readers are too few to learn much under this noise. "
            f"It would take about {needed:,}, or a higher epsilon, or fewer weights."
        )
    return lines


def least_joint_news(articles: int) -> int:
    """How many articles of such a catalogue a joint news set must hold."""
    return min(_JOINT_ARTICLES, math.ceil(_JOINT_SHARE * articles))


def require_joint_news(terms: FederationTerms, size: int) -> None:
    """Raises if so few articles passed the noise that most clicks could not train."""
    if size >= (least := least_joint_news(terms.articles)):
        return
    # By Zipf's law, the articles that pass a threshold grow in proportion to the readers.
    readers = len(terms.directory.readers)
    needed = int(float(f"{readers * least / max(size, 1):.2g}"))
    raise FedRecError(
        f"the joint news set holds {size:,} of {terms.articles:,} articles, and training needs "
        f"{least:,}, so it stops before it spends more. That takes about {needed:,} readers, not "
        f"{readers:,}. With fewer, keep the news encoder frozen (trained_layers=0, start=content) "
        "and max_download high enough for the whole catalogue"
    )


def readers_needed(terms: FederationTerms) -> int:
    """Estimates by a rule of thumb how many readers the user encoder needs under this noise."""
    level, privacy = terms.level, terms.update_codec(1).privacy
    assert privacy is not None
    variance = level.usual_noise_draws * len(terms.learned) / (2 * privacy.rho)

    def noise(readers: float) -> float:
        cohorts = max(1, readers // level.cohort_size(int(readers)))
        return math.sqrt(variance * cohorts / privacy.rounds) / readers

    readers = 10.0
    while noise(readers) > _TOLERABLE_NOISE:
        readers *= 1.05
    return int(float(f"{readers:.2g}"))
