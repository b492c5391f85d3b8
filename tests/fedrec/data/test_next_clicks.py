import io
import json
import tarfile
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from typer.testing import CliRunner

from fedrec.cli import app
from fedrec.data import read_dataset, read_source
from fedrec.errors import DataError
from tests.fedrec.data.samples import content, write

START = 1_700_000_000
OSLO = ZoneInfo("Europe/Oslo")


def write_tables(folder, clicks):
    (folder / "articles.csv").write_text("id,title\n" + "".join(f"{n},T{n}\n" for n in range(10)))
    lines = (f"{reader},{article},{START + time}\n" for time, reader, article in clicks)
    (folder / "clicks.csv").write_text("reader,article,time\n" + "".join(lines))
    return folder


def write_days(folder, first, days, step):
    """One reader's click every `step` seconds, each on a new article. Members have no folder."""
    start = datetime(*first, tzinfo=OSLO)
    times = range(int(start.timestamp()), int((start + timedelta(days)).timestamp()), step)
    by_day = {}
    for time in times:
        event = json.dumps({"userId": "u", "id": str(time), "title": "T", "time": time})
        by_day.setdefault(f"{datetime.fromtimestamp(time, OSLO):%Y%m%d}", []).append(event)
    with tarfile.open(folder / "three_month.tar.gz", "w:gz") as archive:
        for day, events in by_day.items():
            member, text = tarfile.TarInfo(day), "\n".join(events).encode()
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    return folder / "three_month.tar.gz", times


@pytest.mark.parametrize("seconds", [15, 10_000])
def test_tables_split_by_time_with_histories_from_earlier_seconds(tmp_path, seconds):
    drawn = np.random.default_rng(0).integers([seconds, 10, 10], size=(200, 3))
    clicks = sorted(set(map(tuple, drawn.tolist())))
    cuts = [clicks[len(clicks) * tenths // 10][0] for tenths in (8, 9)]
    expected = [[], [], []]
    for time, reader, article in clicks:
        if history := [a for then, who, a in clicks if who == reader and then < time]:
            split = sum(time >= cut for cut in cuts)  # a tie at a cut goes to the later split
            expected[split].append((str(reader), START + time, history, [article], [True]))
    data = read_dataset(write_tables(tmp_path, clicks[::-1]), next_click=True)
    assert all(expected)
    assert content(data)[1] == expected
    assert len(data.events()) == len(clicks)


def test_a_log_of_first_clicks_is_refused(tmp_path):
    write_tables(tmp_path, [(n, n, 0) for n in range(20)])
    with pytest.raises(DataError, match="no click that follows another"):
        read_dataset(tmp_path, next_click=True)


@pytest.mark.parametrize(
    ("first", "days", "step"),
    [((2017, 1, 1), 90, 21_600), ((2017, 3, 24), 4, 1200), ((2017, 10, 27), 4, 1200)],
    ids=["ten weeks", "spring", "autumn"],
)
def test_summer_time_neither_reorders_clicks_nor_leaves_a_gap(tmp_path, first, days, step):
    path, times = write_days(tmp_path, first, days, step)
    data = read_dataset(path, next_click=True)
    train, validation, test = content(data)[1]
    targets = train + validation + test
    assert [row[2:4] for row in targets] == [(list(range(n)), [n]) for n in range(1, len(times))]
    assert set(np.diff([row[1] for row in targets])) == {step}
    assert (len(train) + 1, len(test)) == (len(times) * 8 // 10, len(times) - len(times) * 9 // 10)

    log = read_source(path)
    dates = np.array([datetime.fromtimestamp(time, OSLO).toordinal() for time in times])
    assert ((log.time >= log.train_from) == (dates >= dates[-1] - 1)).all()
    assert ((log.time >= log.test_from) == (dates == dates[-1])).all()
    clock = datetime.fromtimestamp(times[-1], OSLO).replace(tzinfo=UTC)
    assert log.time[-1] == clock.timestamp()


def test_the_data_command_gives_the_view_that_is_asked_for(tmp_path):
    def fedrec(*arguments):
        return CliRunner().invoke(app, ["data", *map(str, arguments)], catch_exceptions=False)

    write_tables(tmp_path, [(n, n % 2, n % 7) for n in range(40)])
    splits = json.loads(fedrec(tmp_path, "--next-click", "--json").stdout)["splits"]
    assert [split["targets"] for split in splits.values()] == [30, 4, 4]
    printed = fedrec(tmp_path).stdout
    assert "Article vectors in the data: none" in printed
    assert "targets" not in printed
    with pytest.raises(DataError, match="MIND holds impressions"):
        fedrec(write(tmp_path / "mind"), "--next-click")
