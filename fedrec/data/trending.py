"""A generated log of clicks in which both trends and personal taste decide what is read next.

Articles appear around the clock, each with its own appeal, which fades within hours. A reader has
two favourite topics, and never reads an article twice. Every id and title says that it is made up.
"""

import pickle
from pathlib import Path

import numpy as np
import polars as pl

from fedrec.data.clicklog import ClickLog, impression_cuts
from fedrec.data.dataset import DAY, Articles, Indices
from fedrec.data.synthetic import FIRST_DAY, TOPICS

_LIFE = 3 * 3600  # in which an article's appeal falls by a factor of e
_LIVE = 64  # the newest articles, among which a reader chooses
_INTEREST = 3.0, 1.5  # what each favourite topic adds to an article's log odds
_LONGEST_SESSION = 6
_PAUSE = 30, 300  # between the clicks of a session
_WIDTH = 256
_TOPIC_SHARE = 0.3  # of the square of an article's vector; the rest is its own
_BLOCK = 16_384


def generate_log(
    readers: int = 2000,
    articles: int = 600,
    *,
    sessions: int = 4,
    days: int = 4,
    spread: float = 1.7,
    seed: int = 0,
) -> ClickLog:
    """`sessions` is per reader. Each has two clicks or more, unless it runs out of articles.

    `spread` is the deviation of the articles' log appeal: the higher, the more trends count against
    taste. The default is the deviation of the log of an article's clicks on Globo.
    """
    rng = np.random.default_rng(seed)
    published = np.sort(rng.integers(-2 * _LIFE, days * DAY, articles))
    published[0] = -2 * _LIFE
    topic, appeal = rng.integers(len(TOPICS), size=articles), rng.normal(0, spread, articles)
    tastes = rng.integers(len(TOPICS), size=(readers, len(_INTEREST)))
    starts = np.sort(rng.integers(days * DAY, size=(readers, sessions)), axis=1)
    lengths = rng.integers(2, _LONGEST_SESSION + 1, starts.shape)

    def choose(who: Indices, time: Indices, read: Indices) -> Indices:
        live = np.searchsorted(published, time)[:, None] - 1 - np.arange(_LIVE)
        live = np.maximum(live, -1)  # as in the empty places of `read`
        odds = appeal[live] - (time[:, None] - published[live]) / _LIFE
        for favourite, interest in zip(tastes[who].T, _INTEREST, strict=True):
            odds += interest * (topic[live] == favourite[:, None])
        odds[(live[:, :, None] == read[:, None]).any(2)] = -np.inf
        odds += rng.gumbel(size=odds.shape)
        return np.where(np.isfinite(odds.max(1)), live[np.arange(len(who)), odds.argmax(1)], -1)

    read = np.full((readers, sessions * _LONGEST_SESSION), -1, np.int32)
    times, clock = np.zeros(read.shape, np.int64), np.zeros(readers, np.int64)
    for turn in range(read.shape[1]):
        session, step = divmod(turn, _LONGEST_SESSION)
        clock = times[:, turn] = np.maximum(
            clock + rng.integers(*_PAUSE, readers), starts[:, session]
        )
        reading = np.flatnonzero(step < lengths[:, session])
        for who in np.split(reading, range(_BLOCK, len(reading), _BLOCK)):
            read[who, turn] = choose(who, clock[who], read[who, : turn + 1])

    reader, click = np.nonzero(read >= 0)
    order = ClickLog.order(reader, read[reader, click], times[reader, click])
    reader, click = reader[order], click[order]
    time = FIRST_DAY + times[reader, click]
    names = list(TOPICS)
    catalogue = Articles(
        [f"synthetic-news-{number}" for number in range(articles)],
        [
            f"Synthetic {names[each]}: "
            + " ".join(rng.choice(TOPICS[names[each]].split(), 3, False))
            for each in topic
        ],
        [names[each] for each in topic],
        published=(FIRST_DAY + published).tolist(),
    )
    centres, own = rng.normal(size=(len(TOPICS), _WIDTH)), rng.normal(size=(articles, _WIDTH))
    return ClickLog(
        catalogue,
        [f"synthetic-reader-{number}" for number in range(readers)],
        reader.astype(np.int32),
        read[reader, click],
        time,
        *impression_cuts(time),
        format="generated",
        skipped={},
        opens_session=click % _LONGEST_SESSION == 0,
        vectors=np.float32(_TOPIC_SHARE**0.5 * centres[topic] + (1 - _TOPIC_SHARE) ** 0.5 * own),  # type: ignore[arg-type]
    )


def write_tables(log: ClickLog, folder: Path) -> None:
    """Saves the log as a publisher's tables, which have titles but no sessions or vectors."""
    articles = log.articles
    folder.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(
        {
            "article": articles.ids,
            "title": articles.titles,
            "category": articles.categories,
            "published": articles.published,
        }
    ).write_csv(folder / "articles.csv")
    pl.DataFrame(
        {
            "reader": pl.Series(log.readers)[log.reader],
            "article": pl.Series(articles.ids)[log.article],
            "time": log.time,
        }
    ).write_csv(folder / "clicks.csv")


def write_globo(log: ClickLog, folder: Path) -> None:
    """Saves the log in Globo's layout, which has sessions and vectors but no titles."""
    (folder / "clicks").mkdir(parents=True, exist_ok=True)
    clicks = pl.DataFrame({"user_id": log.reader, "opens": log.opens_session})
    session = pl.col("opens").cum_sum().over("user_id") + pl.col("user_id").cast(pl.Int64) * 10**6
    clicks.select(
        "user_id", session_id=session, click_article_id=log.article, click_timestamp=1000 * log.time
    ).write_csv(folder / "clicks" / "clicks_hour_000.csv")
    pl.DataFrame(
        {
            "article_id": np.arange(len(log.articles)),
            "category_id": np.unique(log.articles.categories, return_inverse=True)[1],
            "created_at_ts": 1000 * np.array(log.articles.published),
        }
    ).write_csv(folder / "articles_metadata.csv")
    (folder / "articles_embeddings.pickle").write_bytes(pickle.dumps(log.vectors))
