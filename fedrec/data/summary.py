"""The figures that describe a data set."""

import msgspec
import numpy as np

from fedrec.data.dataset import NO_TIME, Dataset, Impressions


class SplitSummary(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The figures of one split. Each optional one applies only to impressions or next clicks."""

    impressions: int | None = None
    targets: int | None = None
    readers: int
    articles: int | None = None  # that are some row's target
    clicks: int | None = None
    candidates: int | None = None
    mean_history: float
    no_history: int
    one_class: int | None = None  # impressions that no metric can score
    first: str | None
    last: str | None


class Summary(msgspec.Struct):
    format: str
    readers: int
    articles: int
    articles_with: dict[str, int]
    vector_size: int | None  # of the article vectors that the data brings
    next_click: bool
    splits: dict[str, SplitSummary]
    skipped: dict[str, int]
    early_clicks: int  # dated before their article's publication
    notes: list[str]


def summarise(data: Dataset) -> Summary:
    articles = data.articles
    filled = {
        "title": sum(map(bool, articles.titles)),
        "category": sum(map(bool, articles.categories)),
        "subcategory": sum(map(bool, articles.subcategories)),
        "abstract": sum(map(bool, articles.abstracts)),
        "publication time": sum(time != NO_TIME for time in articles.published),
    }
    splits = {"training": data.train, "validation": data.validation, data.test_name: data.test}
    return Summary(
        format=data.format,
        readers=len(data.readers),
        articles=len(articles),
        articles_with=filled,
        vector_size=None if data.vectors is None else data.vectors.shape[1],
        next_click=data.train.next_click,
        splits={name: _summarise_split(split) for name, split in splits.items()},
        skipped=data.skipped,
        early_clicks=data.early_clicks()[0] if filled["publication time"] else 0,
        notes=data.notes,
    )


def _summarise_split(split: Impressions) -> SplitSummary:
    history = split.history.ends - split.history.starts
    times = split.time[split.time != NO_TIME]
    return SplitSummary(
        **(_count_targets(split) if split.next_click else _count_impressions(split)),
        readers=int(np.count_nonzero(np.bincount(split.reader))),
        mean_history=round(int(history.sum()) / max(len(split), 1), 1),
        no_history=int((history == 0).sum()),
        first=_spell(int(times.min())) if len(times) else None,
        last=_spell(int(times.max())) if len(times) else None,
    )


def _count_targets(split: Impressions) -> dict[str, int]:
    return {"targets": len(split), "articles": int(np.count_nonzero(np.bincount(split.targets)))}


def _count_impressions(split: Impressions) -> dict[str, int]:
    starts, ends = split.candidates.starts, split.candidates.ends
    positives = np.flatnonzero(split.clicked)
    clicks = np.searchsorted(positives, ends) - np.searchsorted(positives, starts)
    return {
        "impressions": len(split),
        "clicks": int(clicks.sum()),
        "candidates": int((ends - starts).sum()),
        "one_class": int(((clicks == 0) | (clicks == ends - starts)).sum()),
    }


def _spell(seconds: int) -> str:
    return str(np.datetime64(seconds, "s")).replace("T", " ")
