"""The figures that describe a data set."""

from datetime import datetime, timedelta

import msgspec
import numpy as np

from fedrec.data.dataset import NO_TIME, Dataset, Impressions


class SplitSummary(msgspec.Struct):
    impressions: int
    readers: int
    clicks: int
    candidates: int
    mean_history: float
    no_history: int
    one_class: int  # impressions that no metric can score
    first: str | None
    last: str | None


class Summary(msgspec.Struct):
    format: str
    readers: int
    articles: int
    articles_with: dict[str, int]
    splits: dict[str, SplitSummary]
    skipped: dict[str, int]


def summarise(data: Dataset) -> Summary:
    articles = data.articles
    filled = {
        "category": sum(map(bool, articles.categories)),
        "subcategory": sum(map(bool, articles.subcategories)),
        "abstract": sum(map(bool, articles.abstracts)),
        "publication time": sum(time != NO_TIME for time in articles.published),
    }
    splits = {"training": data.train, "validation": data.validation, data.test_name: data.test}
    described = {name: _summarise_split(split) for name, split in splits.items()}
    return Summary(data.format, len(data.readers), len(articles), filled, described, data.skipped)


def _summarise_split(split: Impressions) -> SplitSummary:
    starts, ends = split.candidates.starts, split.candidates.ends
    positives = np.flatnonzero(split.clicked)
    clicks = np.searchsorted(positives, ends) - np.searchsorted(positives, starts)
    history = split.history.ends - split.history.starts
    times = split.time[split.time != NO_TIME]
    return SplitSummary(
        impressions=len(split),
        readers=int(np.count_nonzero(np.bincount(split.reader))),
        clicks=int(clicks.sum()),
        candidates=int((ends - starts).sum()),
        mean_history=round(int(history.sum()) / max(len(split), 1), 1),
        no_history=int((history == 0).sum()),
        one_class=int(((clicks == 0) | (clicks == ends - starts)).sum()),
        first=_spell(int(times.min())) if len(times) else None,
        last=_spell(int(times.max())) if len(times) else None,
    )


def _spell(seconds: int) -> str:
    return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat(" ")
