import json
import subprocess
import sys

import pytest

from fedrec.data import Articles
from fedrec.data.device_clicks import Clicks, Impression
from fedrec.data.formats.clicks_file import PROBLEMS, check_clicks, read_clicks

NOON = 1_710_158_400
IDS = [str(number) for number in range(300)]
ARTICLES = Articles(IDS, IDS, IDS, published=[NOON + number - 200 for number in range(300)])


def read(folder, *rows):
    (folder / "clicks.json").write_text(json.dumps({"impressions": rows}), "utf-8-sig")
    return read_clicks(folder / "clicks.json", ARTICLES)


@pytest.mark.parametrize(
    "time",
    [
        *("2024-03-11T12:00:00Z", "2024-03-11 13:00+01:00", "2024-03-11T12", "20240311T1300+0100"),
        *(1000 * NOON, 10**6 * NOON, NOON + 0.5, 2024031112, "2024031112", "11.03.2024 12:00"),
    ],
)
def test_ordinary_rows_are_read(tmp_path, time):
    clicks = read(tmp_path, {"clicked": 3, "shown": [4], "time": time})
    rows = clicks.for_training(ARTICLES, b"")
    assert (rows.time.tolist(), rows.candidates[0].tolist()) == ([NOON], [4, 3])
    assert rows.labels(0).tolist() == [False, True]
    assert not (tmp_path / PROBLEMS).exists()


def test_with_no_shown_a_devices_secret_draws_recent_unread_rivals(tmp_path):
    clicks = read(tmp_path, {"history": list(range(150, 200)), "clicked": [200], "time": NOON})
    first, again, other = (
        clicks.for_training(ARTICLES, secret).candidates[0].tolist()
        for secret in (b"a", b"a", b"b")
    )
    assert first == again != other
    assert len(set(first) & set(range(101, 150))) == len(first) - 1 == 20
    assert clicks.for_reports(ARTICLES).article.tolist() == [200]


def test_a_keen_readers_rows_grow_no_faster_than_its_clicks():
    rows = [Impression([], [IDS[n % 50]], [], NOON + n) for n in range(1000)]
    history = Clicks(rows).of_period(0, 2 * NOON, 3).for_training(ARTICLES, b"").history
    assert len(history.values) < 3 * len(rows)
    assert [history[n].tolist() for n in (0, 2, 999)] == [[], [0, 1], [46, 47, 48]]


def test_what_is_left_out_is_listed_beside_the_file_and_fails_the_check(fedrec, tmp_path):
    (tmp_path / "articles.csv").write_text("id,title\n1,One\n")
    check = "check-clicks", tmp_path / "clicks.json", "--articles", tmp_path / "articles.csv"
    read(tmp_path, {"clicked": ["gone"]}, {"clickd": [1]}, {"clicked": [1], "time": "noon"})
    code, _, error = fedrec(*check)
    for text in (tmp_path / PROBLEMS).read_text(), " ".join(error.split()):
        assert all(
            part in text for part in ("1 rows have a time that", "1 ids are not", "neither clicked")
        )
        assert "gone" not in text
    read(tmp_path, {"clicked": [1], "time": NOON})
    assert (code, fedrec(*check)[0], (tmp_path / PROBLEMS).exists()) == (1, 0, False)


def test_unknown_fields_are_reported_beside_known_ones(tmp_path):
    content = {
        "impressions": [{"clicked": 1, "clicks": [2], "History": [3], "time": NOON}],
        "events": [{"article": 1, "viewed": True, "time": NOON}],
        "Events": [],
    }
    (path := tmp_path / "clicks.json").write_text(json.dumps(content))
    clicks, problems = check_clicks(path, ARTICLES)
    assert len(clicks.impressions) == 1
    for names, problem in zip(
        ["'Events'", "'History', 'clicks'", "'viewed'"], problems, strict=True
    ):
        assert f"ignored: {names} (known" in problem


@pytest.mark.parametrize(
    "odd",
    [
        "noon",
        "3/4/2024",
        "2024031125",
        "2024-02-30",
        45362.5,
        1e300,
        10**30,
        "1960-01-01",
        "",
        float("nan"),
        "\ud83d",
    ],
)
def test_an_odd_time_is_never_guessed_and_costs_no_other_row_its_own(tmp_path, odd):
    times = [odd, "2024-03-11 12:00", "2024-03-11T12:00Z", NOON, 2024031112]
    rows = [{"clicked": 1, "time": time} for time in times]
    (path := tmp_path / "clicks.json").write_text(json.dumps({"impressions": rows}))
    clicks, problems = check_clicks(path, ARTICLES)
    assert [row.time for row in clicks.impressions] == [None, *[NOON] * 4]
    assert "1 rows have no usable time" in problems[-1] and "has no zone" in problems[0]


def test_a_list_of_problems_that_cannot_be_written_stops_nothing(tmp_path):
    (tmp_path / PROBLEMS).mkdir()
    for click in "gone", 1:
        assert len(read(tmp_path, {"clicked": click}).impressions) == 1


def test_reading_needs_no_torch():
    code = "import sys, fedrec.data.formats.clicks_file; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
