"""Generated news and clicks, for the demo and for tests. Every id and title says that it is.

A reader has two favourite topics, and drifts from them towards a third. Stories break, trend and
fade. On the front page a headline's hook also draws or repels everyone alike. Histories ignore
hooks, so that appeal cannot be seen from similarity to a history: it has to be learned.
"""

import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import DAY, Articles, Dataset, Impressions, Indices, Ragged

TOPICS = {
    "football": "goal league striker derby keeper transfer",
    "politics": "senate ballot minister coalition veto campaign",
    "markets": "shares bonds inflation merger dividend bank",
    "science": "telescope genome fossil particle laboratory orbit",
    "health": "vaccine clinic diet sleep surgery therapy",
    "travel": "island flight hotel passport cruise beach",
    "music": "album concert singer chart guitar festival",
    "food": "recipe bakery noodles chef harvest spice",
    "weather": "storm drought forecast frost flood heatwave",
    "motoring": "engine sedan highway diesel rally garage",
}
_HOOKS = {
    "exclusive": 1.5,
    "revealed": 1.0,
    "explained": 0.3,
    "update": -0.3,
    "notice": -1.0,
    "sponsored": -1.5,
}
FIRST_DAY = 946_684_800  # 1 January 2000
_HISTORY_DAYS = 5
_DAYS = 6  # of impressions: four to train on, one to validate, one to test
_INTEREST = 2.5  # what a favourite topic adds to an article's log odds
_ARTICLES_PER_STORY = 4
_BLOCK = 4096


def generate(
    readers: int = 2000,
    articles: int = 600,
    *,
    impressions: int = 3,
    candidates: int = 10,
    history: int = 20,
    seed: int = 0,
) -> Dataset:
    """`impressions` is per reader, each with one click. Histories have up to `history` clicks."""
    rng = np.random.default_rng(seed)
    world = _World(rng, readers, articles)
    everyone = np.arange(readers)

    lengths = rng.integers(0, history + 1, readers)
    past_reader = np.repeat(everyone, lengths)
    past_days = rng.uniform(-_HISTORY_DAYS, 0, len(past_reader))
    past_days = past_days[np.lexsort((past_days, past_reader))]
    browsed, choice = world.browse(past_reader, past_days, 3 * candidates, front_page=False)
    histories = Ragged.from_lengths(browsed[np.arange(len(choice)), choice], lengths)

    reader = np.repeat(everyone, impressions)
    days = rng.uniform(0, _DAYS, len(reader))
    shown, choice = world.browse(reader, days, candidates, front_page=True)
    log = Impressions(
        reader=reader,
        time=FIRST_DAY + (days * DAY).astype(np.int64),
        history=histories.take(reader),
        candidates=Ragged.from_lengths(shown.ravel(), np.full(len(reader), shown.shape[1])),
        clicked=(np.arange(shown.shape[1]) == choice[:, None]).ravel(),
    )
    last_day = days >= _DAYS - 1
    return Dataset(
        world.catalogue(),
        [f"synthetic-reader-{number}" for number in everyone],
        *log.take(np.flatnonzero(~last_day)).hold_out(),
        log.take(np.flatnonzero(last_day)),
    )


class _World:
    """The hidden causes of clicks. Times are days since the first impression."""

    def __init__(self, rng: np.random.Generator, readers: int, articles: int) -> None:
        self.rng = rng
        stories = -(-articles // _ARTICLES_PER_STORY)
        story = np.arange(articles) // _ARTICLES_PER_STORY
        self.broke = np.sort(rng.uniform(-_HISTORY_DAYS - 2, _DAYS, stories))[story]
        self.topic = rng.integers(len(TOPICS), size=stories)[story]
        self.buzz = rng.exponential(1.0, stories)[story]
        self.hook = rng.integers(len(_HOOKS), size=articles)
        self.tastes = rng.integers(len(TOPICS), size=(readers, 3))

    def catalogue(self) -> Articles:
        topics, hooks = list(TOPICS), list(_HOOKS)
        categories = [topics[topic] for topic in self.topic]
        titles = [
            f"Synthetic {category} {hooks[hook]}: "
            + " ".join(self.rng.choice(TOPICS[category].split(), self.rng.integers(1, 4), False))
            for category, hook in zip(categories, self.hook, strict=True)
        ]
        return Articles([f"synthetic-news-{n}" for n in range(len(titles))], titles, categories)

    def browse(
        self, readers: Indices, days: NDArray[np.float64], count: int, front_page: bool
    ) -> tuple[Indices, Indices]:
        """Shows each reader `count` recent articles, and gives them with the position clicked."""
        count = min(count, len(self.topic))
        shown = np.empty((len(readers), count), np.int32)
        choice = np.empty(len(readers), np.int64)
        for start in range(0, len(readers), _BLOCK):
            rows = slice(start, start + _BLOCK)
            shown[rows] = self._recent(days[rows], count)
            odds = self._log_odds(readers[rows], days[rows, None], shown[rows])
            if front_page:
                odds += np.array(list(_HOOKS.values()))[self.hook[shown[rows]]]
            choice[rows] = (odds + self.rng.gumbel(size=odds.shape)).argmax(1)
        return shown, choice

    def _recent(self, days: NDArray[np.float64], count: int) -> Indices:
        # One article from each of `count` equal spans of the newest sixth, so none repeats.
        span = max(1, len(self.topic) // (6 * count))
        newest = np.maximum(np.searchsorted(self.broke, days), span * count)
        back = np.arange(count) * span + self.rng.integers(span, size=(len(days), count))
        return self.rng.permuted(newest[:, None] - 1 - back, axis=1)

    def _log_odds(
        self, readers: Indices, days: NDArray[np.float64], shown: Indices
    ) -> NDArray[np.float64]:
        lasting, fading, growing = (self.topic[shown] == t[:, None] for t in self.tastes[readers].T)
        drift = np.clip((days + _HISTORY_DAYS) / (2 * _HISTORY_DAYS), 0, 1)
        interest = np.maximum(lasting, (1 - drift) * fading + drift * growing)
        age = np.maximum(days - self.broke[shown], 0)
        odds: NDArray[np.float64] = _INTEREST * interest + self.buzz[shown] * np.exp(-age)
        return odds
