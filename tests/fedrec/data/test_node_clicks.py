import json

import pytest

from fedrec.data import Articles
from fedrec.data.node_clicks import PROBLEMS, Clicks
from fedrec.flower.folders import TERMS, StoredTerms
from fedrec.recipes import Recipe
from fedrec.runs.storage import write_json

NOON = 1_710_158_400
IDS = [str(number) for number in range(300)]
ARTICLES = Articles(IDS, IDS, IDS, published=[NOON + number - 200 for number in range(300)])
STORED = StoredTerms(Recipe(), ARTICLES)


def read(folder, *rows):
    (folder / "clicks.json").write_text(json.dumps({"impressions": rows, "app": 2}), "utf-8-sig")
    return Clicks.read(folder / "clicks.json", ARTICLES, timed=False)


@pytest.mark.parametrize(
    "time", ["2024-03-11T12:00:00Z", "2024-03-11 13:00+01:00", "2024-03-11T12:00", 1000 * NOON]
)
def test_ordinary_rows_are_read(tmp_path, time):
    clicks = read(tmp_path, {"clicked": 3, "shown": [4], "time": time, "dwell": 9})
    rows = clicks.for_training(ARTICLES, 0, next_click=False)
    assert (rows.time.tolist(), rows.candidates[0].tolist()) == ([NOON], [4, 3])
    assert rows.labels(0).tolist() == [False, True]
    assert not (tmp_path / PROBLEMS).exists()


def test_with_no_shown_a_nodes_secret_draws_recent_unread_rivals(tmp_path):
    clicks = read(tmp_path, {"history": list(range(150, 200)), "clicked": [200], "time": NOON})
    first, again, other = (
        clicks.for_training(ARTICLES, 0, False, secret).candidates[0].tolist()
        for secret in (b"a", b"a", b"b")
    )
    assert first == again != other
    assert len(set(first) & set(range(101, 150))) == len(first) - 1 == 20
    assert clicks.for_reports(ARTICLES, 0, views=True).article.tolist() == [200]


def test_what_is_left_out_is_listed_beside_the_file_and_fails_the_check(fedrec, tmp_path):
    write_json(tmp_path / TERMS, STORED)
    check = "check-clicks", tmp_path / "clicks.json", "--public", tmp_path
    read(tmp_path, {"clicked": ["gone"]}, {"clickd": [1]}, {"clicked": [1], "time": "noon"})
    code, _, error = fedrec(*check)
    for text in (tmp_path / PROBLEMS).read_text(), " ".join(error.split()):
        assert all(part in text for part in ("first number 3", "1 ids are not", "neither clicked"))
        assert "gone" not in text
    read(tmp_path, {"clicked": [1]})
    assert (code, fedrec(*check)[0], (tmp_path / PROBLEMS).exists()) == (1, 0, False)
