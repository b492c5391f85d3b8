"""Tables in the forms that publishers export."""

import gzip
import json
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from fedrec.data import read_dataset, read_source
from fedrec.data.formats import tables
from fedrec.data.titles import plain_text
from fedrec.errors import DataError
from fedrec.runs.folder import RunFolder
from tests.fedrec.data.test_tables import ARTICLES, CLICKS, START, as_csv, parse, seconds, write

EXPORTS = Path(__file__).parents[4] / "shared/data/exports"
HEADER, ROWS = CLICKS[0], CLICKS[1:]
EXPECTED = sorted((reader, str(article), seconds(time)) for reader, article, time in ROWS)


def clicks_of(folder, columns=None):
    log = read_source(folder, columns)
    rows = zip(log.reader, log.article, log.time, strict=True)
    return sorted((log.readers[r], log.articles.ids[a], time) for r, a, time in rows)


def events(heading, click, *others):
    passed = [(r, (a + 1) % 30, t, other) for r, a, t in ROWS for other in others]
    return as_csv([(*HEADER, heading), *((*row, click) for row in ROWS), *passed])


def timed(headings, *spellings):
    rows = ((r, a, *(f"{time:{each}}" for each in spellings)) for r, a, time in ROWS)
    return as_csv([("reader", "article", *headings.split()), *rows])


@pytest.mark.skipif(not EXPORTS.is_dir(), reason=f"needs {EXPORTS}")
@pytest.mark.parametrize(
    ("case", "said"),
    {
        **dict.fromkeys(["event-type", "clicked-flag"], "30 rows say what was shown"),
        **dict.fromkeys(["not-set", "no-reader"], "3 rows with no reader"),
        **dict.fromkeys(
            ["two-files", "dated-files", "gzip", "thai", "title-on-two-lines"], "Nothing is skipped"
        ),
        **dict.fromkeys(["date-hour", "date-beside-full-time", "date-and-time"], "Nothing is"),
        "edited-title": "1 later titles",
        "zero-date": "1 publication times that are zero",
        "publish-date": "Nothing is skipped",
        "other-headings": "--columns reader=HEADING",
        "one-table-zoned": "have a zone",
    }.items(),
)
def test_the_shared_cases(fedrec, case, said):
    code, *printed = fedrec("data", EXPORTS / case)
    assert said in " ".join("".join(printed).split())
    assert bool(code) == (case in ("other-headings", "one-table-zoned"))
    names = {"reader": "user_pseudo_id", "time": "event_timestamp"} if code else None
    if case != "one-table-zoned":
        assert clicks_of(EXPORTS / case, names) == clicks_of(EXPORTS / "clean")


@pytest.mark.parametrize(
    "clicks",
    [
        events("Event Type", "Click", "view", "impression"),
        events("is_click", "TRUE", "FALSE"),
        events("was_clicked", "1.0", "0.0"),
        events("kind", "click", "impression"),
        events("event", "page_view"),
        events("type", "article"),
        events("device_type", "mobile"),
        timed("date ts", "%Y-%m-%d", "%Y-%m-%dT%H:%M:%S"),
        timed("date at", "%Y%m%d", "%I:%M %p"),
        timed("time day", "%H:%M:%S", "%d.%m.%Y"),
        timed("time", "%Y%m%d%H%M"),
        timed("time", "%Y%m%dT%H%M%S"),
    ],
    ids=lambda text: text.split("\n")[1],
)
def test_other_forms_give_the_same_clicks(tmp_path, clicks):
    assert clicks_of(write(tmp_path, clicks=clicks)) == EXPECTED


def test_an_hour_is_not_read_as_seconds_or_lost(tmp_path):
    assert parse("2024013118") == parse("20240131T180000Z") == parse("2024-01-31 18:00")
    hours = clicks_of(write(tmp_path, clicks=timed("date hour", "%Y-%m-%d", "%H")))
    assert hours == [(reader, article, time // 3600 * 3600) for reader, article, time in EXPECTED]


@pytest.mark.parametrize(
    ("clicks", "message", "columns"),
    [
        (events("event", "read", "scroll"), "read, scroll clicks", {"click": "read"}),
        (events("label", "a", "b"), "--columns event=", {"click": "a", "shown": "b"}),
        (events("type", "open", "teaser_seen"), "type is open, teaser_seen", {"click": "open"}),
        (events("Kind", "a", "b"), "Kind is a, b clicks", {"click": "a"}),
        (events("type", 0, 1), "type is 0, 1 clicks", {"click": "0"}),
        (events("what", "story_opened", "x"), "what is story_opened", {"click": "story_opened"}),
        (timed("date a b", "%F", "%F %T", "%T"), "a or b; choose with", {"time": "a"}),
        (timed("time on", "%T", "%F"), "--columns date=", {"date": "on"}),
        (timed("when", "%F %T"), "--columns time=", {"time": "When"}),
    ],
    ids=range(9),
)
def test_what_is_ambiguous_stops_and_names_the_option(tmp_path, clicks, message, columns):
    with pytest.raises(DataError, match=message):
        read_source(write(tmp_path, clicks=clicks))
    assert clicks_of(tmp_path, columns) == EXPECTED


def test_a_wrong_name_or_heading_is_refused(tmp_path, folder):
    for path, columns, message in [
        (write(tmp_path), {"user": "x"}, "no name 'user'"),
        (tmp_path, {"published": "x"}, "no column 'x'"),
        (tmp_path, {"click": "open"}, "no column of events"),
        (tmp_path, {"zone": "Berlin"}, "'Berlin' is no time zone"),
        (folder, {"reader": "x"}, "holds MIND"),
    ]:
        with pytest.raises(DataError, match=message):
            read_source(path, columns)


def test_parts_are_joined_and_other_files_listed(tmp_path):
    write(tmp_path, clicks=as_csv(CLICKS[:20]))
    (tmp_path / "2024-03_Clicks.csv.gz").write_bytes(
        gzip.compress(as_csv([HEADER, *ROWS[19:40]]).encode())
    )
    (tmp_path / "clicks (2).csv").write_text(as_csv([HEADER]))
    (tmp_path / "clicks.xlsx").touch()
    part = tmp_path / "clicks.parquet/day=3/part-0.parquet"
    part.parent.mkdir(parents=True)
    pl.DataFrame(ROWS[40:], HEADER, orient="row").with_columns(tags=[1]).write_parquet(part)
    assert clicks_of(tmp_path) == EXPECTED
    notes = ["Files not read: clicks.xlsx.", "Columns of the clicks not used: tags."]
    assert read_source(tmp_path).notes == notes


def test_rows_that_lack_something_are_counted(tmp_path):
    clicks = as_csv(CLICKS) + "Anonymous,3,2024-03-12\n,3,2024-03-12\nr1,,2024-03-12\nr1,3\n"
    articles = as_csv(ARTICLES) + '3,Edited\n31,\n32,"A\nb,c &amp; <b>d</b>",,,,0000-00-00\n'
    assert clicks_of(write(tmp_path, articles, clicks + "r1,3,1970-01-01 00:00:00\n")) == EXPECTED
    log = read_source(tmp_path)
    assert log.articles.titles[log.articles.ids.index("32")] == "A b,c & d"
    assert log.skipped == {
        "rows with no reader": 2,
        "rows with no article": 1,
        "rows with no time": 2,
        "later titles of an article": 1,
        "articles with no title": 1,
        "publication times that are zero": 1,
    }


def test_a_zone_in_one_table_only_needs_the_others_name(tmp_path):
    with pytest.raises(DataError, match=r"clicks\.csv have a zone, and those of published.*zone="):
        read_source(write(tmp_path, clicks=timed("time", "%F %TZ")))
    berlin = {"zone": "Europe/Berlin"}
    assert clicks_of(tmp_path, berlin) == EXPECTED
    assert read_source(tmp_path, berlin).articles.published[0] == seconds(START) - 3600
    write(tmp_path, "id,title,published\n1,A,2024-01-01T00:00Z", timed("time", "%Y%m%d%H%M"))
    with pytest.raises(DataError, match="zone="):
        read_source(tmp_path)


def test_a_named_zone_follows_its_summer_time():
    local = parse("2024-07-01 12:00", "2024-10-27 02:30", "1706726520", zone="Europe/Berlin")
    assert local == parse("2024-07-01 10:00", "2024-10-27 00:30", "1706726520")
    with pytest.raises(DataError, match="clocks skipped it"):
        parse("2024-03-31 02:30", zone="Europe/Berlin")


@pytest.mark.parametrize("heading", ["published_date", "pubDate", "datePublished", "Posted At"])
def test_headings_of_the_time_of_publication(tmp_path, heading):
    write(tmp_path, as_csv(ARTICLES).replace("published", heading))
    assert set(read_source(tmp_path).articles.published) == {seconds(START)}
    released = read_dataset(tmp_path, columns={"published": ""}).articles
    data = read_dataset(tmp_path)
    (run := RunFolder(tmp_path / "run")).save_catalogue(released)
    assert run.as_trained(data).articles == released


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("first", [2**53, -(2**53) - 20, 10**18])
def test_ids_that_a_float_cannot_hold_are_refused(tmp_path, form, first):
    def save(first, kind):
        rows = [(first + int(reader[1:]), article, str(time)) for reader, article, time in ROWS]
        table = pl.DataFrame(rows, HEADER, orient="row").cast({"reader": kind})
        getattr(table, f"write_{form.replace('jsonl', 'ndjson')}")(tmp_path / f"clicks.{form}")
        return read_source(tmp_path).readers

    (write(tmp_path) / "clicks.csv").unlink()
    assert len(save(first, pl.Int64)) == len(save(10**12, pl.Float64)) == 11
    with pytest.raises(DataError, match="reader id was rounded"):
        save(first, pl.Float64)
    if form == "parquet":
        with pytest.raises(DataError, match="reader id was rounded"):
            save(2**24, pl.Float32)


@pytest.mark.parametrize("totals", [",,,60,Grand total", "Totals,,,60", ",,Total,60", ",,,60"])
def test_an_export_of_google_analytics(tmp_path, totals):
    above = "# ----------\n# Free form 1\n# 20240311-20240315\n# ----------\n\n"
    header = "User ID,Article ID,Date + hour (YYYYMMDDHH),Event count\n"
    rows = as_csv((reader, article, f"{time:%Y%m%d%H}", 1) for reader, article, time in ROWS)
    write(tmp_path, clicks=f"{above}{header}{totals}\n{rows}{totals}\n")
    assert clicks_of(tmp_path) == [(r, a, time // 3600 * 3600) for r, a, time in EXPECTED]
    assert read_source(tmp_path).skipped == {"rows of totals": 2}


def test_json_lines_may_nest_and_differ_in_their_fields(tmp_path):
    rows = [{"user": {"id": r}, "article": a, "time": seconds(t)} for r, a, t in ROWS]
    rows[-1] |= {"article": str(rows[-1]["article"]), "tags": ["a"], "page": None}
    text = "\n".join(map(json.dumps, rows)) + "\n\n"
    (write(tmp_path) / "clicks.csv").unlink()
    (tmp_path / "clicks.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    assert clicks_of(tmp_path) == EXPECTED
    assert read_source(tmp_path).notes == ["Columns of the clicks not used: tags, page."]
    (tmp_path / "clicks-2.ndjson").write_text(text + '{"user": "cut')
    with pytest.raises(DataError, match="ndjson, line 62: each line must be one JSON object"):
        read_source(tmp_path)


def test_a_click_is_ranked_against_what_its_reader_passed_over(tmp_path):
    reader, click, time = ROWS[20]
    read = {article for who, article, _ in ROWS if who == reader}
    a, b, old, later, theirs = sorted(set(range(30)) - read)[:5]
    hours = [(a, 0), (a, -1), (b, -2), (click, 0), (old, -25), (later, 1)]
    shown = [(reader, article, time + timedelta(hours=h), 0) for article, h in hours]
    text = events("clicked", 1) + as_csv([*shown, ("r0", theirs, time, 0), ("new", a, START, 0)])
    data = read_dataset(write(tmp_path, clicks=text))
    row = data.train.time.tolist().index(seconds(time))
    assert {int(data.articles.ids[n]) for n in data.train.candidates[row]} == {a, b, click}
    assert sorted(data.train.labels(row)) == [False, False, True]


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("Q&amp;amp;A:&nbsp;it&#8217;s<br/>&lt;em&gt;on&lt;/em&gt;", "Q&A: it\u2019s on"),
        ("Cafe\u0301", "Caf\u00e9"),
        ('<a href="x">CO<sub>2</sub></a>', "CO2"),
        ("R&D&notes: 1 < 2 > 0 in <A Star Is Born>", None),
    ],
)
def test_titles_lose_markup_and_nothing_else(text, plain):
    assert plain_text(text) == (plain or text)


def test_a_run_that_trained_on_markup_goes_on_as_it_did(fedrec, small, tmp_path, monkeypatch):
    rows = [(n, f"<b>{['goal', 'league', 'senate'][n % 3]}</b> bank &amp;") for n in range(30)]
    clicks = timed("when", "%F %T")
    data = write(tmp_path / "data", as_csv([("id", "title"), *rows]), clicks), "--columns=time=when"
    monkeypatch.setattr("fedrec.model.legibility._MOST_UNKNOWN", 1)
    settings = [f"--set={key}={value}" for key, value in small.items()]
    train, run = (
        ("train", *data, "--central", "--hold-out", "--out", tmp_path / "run"),
        tmp_path / "run",
    )
    with monkeypatch.context() as released:
        released.setattr(tables, "plain_text", lambda text: text)
        assert not fedrec(*train, "--rounds=1", "--recipe=default", *settings)[0]
        before = json.loads(fedrec("evaluate", run, *data, "--json")[1])
    assert json.loads(fedrec("evaluate", run, *data, "--json")[1]) == before
    assert "Saved 2 rounds" in fedrec(*train, "--resume", "--rounds=2")[1]
