import numpy as np
import pytest

from fedrec.data import Articles, ClickLog, read_dataset
from fedrec.data.clicklog import to_impressions
from fedrec.data.dataset import DAY
from fedrec.errors import DataError
from tests.fedrec.data.samples import content, rows


def make_log(clicks=600, readers=200, articles=300, span=2 * DAY):
    rng = np.random.default_rng(0)
    time = np.sort(rng.integers(span, size=clicks))
    names = [str(n) for n in range(max(articles, readers))]
    return ClickLog(
        Articles(*[names[:articles]] * 3),
        names[:readers],
        rng.integers(readers, size=clicks),
        rng.integers(articles, size=clicks),
        time,
        train_from=int(time[clicks // 2]),
        test_from=int(time[clicks * 4 // 5]),
        format="test",
        skipped={},
    )


def impressions(data):
    for split in data.train, data.validation, data.test:
        for reader, time, history, shown, labels in rows(data, split):
            assert sum(labels) == 1
            negatives = [a for a, label in zip(shown, labels, strict=True) if not label]
            assert len(set(negatives)) == len(negatives)
            yield int(reader), time, history, set(negatives)


@pytest.mark.parametrize("negatives", ["uniform", "recent"])
def test_the_seed_moves_the_negatives_and_nothing_else(negatives):
    first, again, other = (to_impressions(make_log(), negatives, seed) for seed in (1, 1, 2))
    assert content(first) == content(again) != content(other)
    assert [row[:3] for row in impressions(first)] == [row[:3] for row in impressions(other)]


def test_a_history_ends_before_the_day_or_the_split():
    log = make_log(readers=20)
    for reader, time, history, _ in impressions(to_impressions(log, "uniform", 0)):
        end = max(edge for edge in (0, DAY, log.train_from, log.test_from) if edge <= time)
        assert history == log.article[(log.reader == reader) & (log.time < end)].tolist()


def test_uniform_negatives_are_uniform():
    data = to_impressions(make_log(4000, 4000, 50), "uniform", 0)
    counts = np.bincount(data.train.candidates.values[~data.train.clicked])
    assert np.abs(counts - 800).max() < 4 * np.sqrt(2000 * 0.4 * 0.6)


def test_recent_negatives_were_clicked_in_the_hours_before():
    log = make_log(1500, 500, 2000)
    ages = []
    for reader, time, _, negatives in impressions(to_impressions(log, "recent", 0)):
        window = (log.time >= (time // 3600 - 6) * 3600) & (log.time < time)
        allowed = set(log.article[window]) - set(log.article[log.reader == reader])
        assert len(negatives) == 20
        assert negatives <= allowed
        ages.append(time - log.time[window & np.isin(log.article, list(negatives))].max())
    assert min(ages) < 60  # an article can be drawn right after its first click


def test_a_quiet_log_reaches_further_back_but_never_ahead():
    log = make_log(span=300 * DAY)
    for _, time, _, negatives in impressions(to_impressions(log, "recent", 0)):
        assert len(negatives) == 20
        assert negatives <= set(log.article[log.time < time])


def test_a_small_catalogue_gives_all_that_the_reader_never_clicked():
    log = make_log(100, 5, 12)
    for reader, _, _, negatives in impressions(to_impressions(log, "uniform", 0)):
        assert negatives == set(log.article) - set(log.article[log.reader == reader])


def test_clicks_of_one_moment_cannot_be_split():
    with pytest.raises(DataError, match="none is left to train on"):
        to_impressions(make_log(span=1), "uniform", 0)


def test_a_mistyped_choice_is_refused(tmp_path):
    with pytest.raises(DataError, match="uniform or recent"):
        read_dataset(tmp_path, negatives="Recent")
