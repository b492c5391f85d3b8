"""The default against an exact most-read list on Caixin: `make week CAIXIN=FOLDER`.

Every row has the same clock. For the week all counts are renewed with each report, and for the
top tens every list is made at midnight. A number N after the folder scores every Nth click.
"""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import fedrec
from fedrec.data import ClickLog, Ragged, read_source, view
from fedrec.data.dataset import DAY, PADDING, Indices
from fedrec.data.negatives import draw_negatives
from fedrec.evaluation.scorer import Scorer
from fedrec.model import building, titles
from fedrec.recipes import load_recipe
from fedrec.runs.recommender import Recommender
from fedrec.trends.ranking import read_last

MARCH = int(np.datetime64("2014-02-28", "D").astype(int))  # plus the day of the month
WEEK, OTHER_DAYS = range(MARCH + 9, MARCH + 16), range(MARCH + 24, MARCH + 31)
PERIOD = load_recipe("counts").trends.report_period
SEEDS, TOP = 3, 10
RUNS: dict[str, dict[str, Any]] = {
    "default": {},
    "online only while reading": {"online": "reading"},
    "noise alone": {"noise_only": True},
}

# From histories, a time, and a row of candidates for each history.
Ranker = Callable[[Ragged, int, Indices], Any]


@dataclass
class Judge:
    """It scores first reads, since nobody needs an article recommended twice."""

    log: ClickLog
    every: int

    def histories(self, readers: Indices, times: Indices) -> Ragged:
        own, keys = self._by_reader
        ends = np.searchsorted(keys, readers.astype(np.int64) * 2**32 + times)
        return Ragged(self.log.article[own.values], own.starts[readers], ends)

    def first_reads(self, start: int, end: int) -> Indices:
        rows = self._first_reads
        return rows[slice(*np.searchsorted(self.log.time[rows], [start, end]))]

    def offered(self, time: int) -> Indices:
        """Of 14 days. A date has no hour, so an article is out once someone has clicked it."""
        out = np.unique(self.log.article[: np.searchsorted(self.log.time, time)])
        age = time - self._published[out]
        return out[(age >= 0) & (age < 14 * DAY)]

    def most_read(self, histories: Ragged, time: int, offered: Indices) -> Any:
        """Exact clicks of the 24 hours up to the last report, with what was read last."""
        end = time // PERIOD * PERIOD
        recent = self.log.article[slice(*np.searchsorted(self.log.time, [end - DAY, end]))]
        counts = np.bincount(recent, minlength=len(self._published)).astype(np.float32)
        return read_last(np.log1p(counts)[offered], histories, offered)

    def week(self, ranker: Ranker) -> dict[str, float]:
        """AUC against recent negatives, and HR@10. Ties get their expected value."""
        log, aucs, hits = self.log, [], []
        rows = self.first_reads(WEEK.start * DAY, WEEK.stop * DAY)[:: self.every]
        for part in np.split(rows, np.flatnonzero(np.diff(log.time[rows] // PERIOD)) + 1):
            time, clicks = int(log.time[part[0]]), log.article[part, None]
            pool = np.tile(self.offered(time), (len(part), 1))
            drawn = self._negatives[part]
            offered = np.hstack([clicks, drawn, pool])
            scores = ranker(self.histories(log.reader[part], log.time[part]), time, offered)
            rivals = (offered != PADDING) & (offered != clicks)
            above, level = (scores > scores[:, :1]) & rivals, (scores == scores[:, :1]) & rivals
            few = 1 + drawn.shape[1]
            aucs.append(1 - (above + level / 2)[:, :few].sum(1) / rivals[:, :few].sum(1))
            inside = (TOP - above[:, few:].sum(1)) / (1 + level[:, few:].sum(1))
            recent = time - self._published[clicks[:, 0]] < 14 * DAY
            hits.append(inside.clip(0, 1) * recent)
        return {"AUC": np.concatenate(aucs).mean(), "HR@10": np.concatenate(hits).mean()}

    def midnights(self, top: Callable[[Indices, int, Indices], Indices]) -> dict[str, float]:
        """The share of returning readers whose top ten holds one of that day's first reads."""
        log, hits = self.log, []
        for midnight in (day * DAY for day in OTHER_DAYS):
            rows, pool = self.first_reads(midnight, midnight + DAY), self.offered(midnight)
            readers = np.unique(log.reader[rows])
            histories = self.histories(readers, np.full(len(readers), midnight))
            for n, reader in enumerate(readers):
                if len(histories[n]):
                    read = log.article[rows[log.reader[rows] == reader]]
                    hits.append(np.isin(top(histories[n], midnight, pool), read).any())
        return {"top ten at midnight": float(np.mean(hits)), "readers": len(hits)}

    def most_read_top(self, history: Indices, time: int, pool: Indices) -> Indices:
        own = Ragged.from_lengths(history, np.array([len(history)]))
        return pool[np.argsort(-self.most_read(own, time, pool[None])[0], kind="stable")[:TOP]]

    def figures(self, run: Recommender) -> dict[str, float]:
        scorer, ids = Scorer(run.ranker, run.recipe.model), np.array(run.articles.ids)

        def ranker(histories: Ragged, time: int, offered: Indices) -> Any:
            personal = np.zeros((len(offered), run.ranker.user.personal_width), np.float32)
            readers = scorer.readers(histories, np.full(len(offered), time), personal)
            return scorer.scores(readers, offered)

        def top(history: Indices, time: int, pool: Indices) -> Indices:
            best = run.recommend(ids[history].tolist(), TOP, pool=ids[pool].tolist(), time=time)
            return run.catalogue.look_up([each.id for each in best])

        return self.week(ranker) | self.midnights(top)

    @cached_property
    def _published(self) -> Indices:
        return np.array(self.log.articles.published)

    @cached_property
    def _by_reader(self) -> tuple[Ragged, Indices]:
        own = Ragged.grouping(self.log.reader)
        return own, (self.log.reader.astype(np.int64) * 2**32 + self.log.time)[own.values]

    @cached_property
    def _first_reads(self) -> Indices:
        pairs = self.log.reader.astype(np.int64) * len(self._published) + self.log.article
        return np.sort(np.unique(pairs, return_index=True)[1])

    @cached_property
    def _negatives(self) -> Indices:
        return draw_negatives(self.log.reader, self.log.article, self.log.time, 0, "recent", 0)


def load_the_encoder_once() -> None:
    """It is frozen, and to load and hash it for every run would take most of the time."""
    tokenizers = titles.quiet_transformers().AutoTokenizer
    tokenizers.from_pretrained = cache(tokenizers.from_pretrained)
    vars(building).update(load_language_model=cache(titles.load_language_model))
    titles.fingerprint = cache(titles.fingerprint)


def main(source: Path, out: Path, every: int = 1) -> None:
    log = read_source(source, {"published": "published_date"})
    assert isinstance(log, ClickLog)
    judge, rows = Judge(log, every), []

    def note(name: str, figures: dict[str, float]) -> None:
        rows.append({"row": name, **figures})
        print(name, {key: round(float(value), 4) for key, value in figures.items()}, flush=True)

    note("exact popularity", judge.week(judge.most_read) | judge.midnights(judge.most_read_top))
    # No list depends on a later click, so one run of the month gives the lists of every moment.
    data = view(log, "recent", 0, next_click=False, hold_out=False)
    for seed in range(SEEDS):
        for name, keys in RUNS.items():
            fedrec.train(data, folder := out / f"{name} {seed}", seed=seed, **keys)
            note(name, judge.figures(fedrec.load(folder)))
        if not seed:
            run = fedrec.load(out / "default 0")
            trends: Any = run.ranker.trends
            run.ranker.trends = replace(trends, rate=np.zeros_like(trends.rate))
            note("round 0: age and likeness", judge.figures(run))
    by_row = pl.DataFrame(rows).drop("readers").group_by("row", maintain_order=True)
    print("Mean", by_row.mean(), "Deviation", by_row.agg(pl.all().std()), sep="\n")


if __name__ == "__main__":
    load_the_encoder_once()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch), *map(int, sys.argv[2:]))
