import csv
import io

import numpy as np
import pytest

from fedrec.data import read_dataset, write_mind
from fedrec.data.synthetic import generate
from fedrec.errors import DataError

TITLES = ['"Opens with a quote', 'An odd " one', '"Whole title"', "Blåbær\u2028og fløte"]
NEWS = "".join(f"N{n}\tsport\t\t{title}\t\t\t[]\t[]\n" for n, title in enumerate(TITLES))
BEHAVIORS = (
    "1\tU1\t11/13/2019 12:05:00 AM\tN0 N1 N2\tN3-1 N0-0\n"
    "2\tU2\t11/9/2019 6:42:51 PM\t\tN1-0 N2-1\n"
    "3\tU1\t11/12/2019 11:59:59 PM\tN0 N1 N2\tN2-0 N3-1\n"
)


def write(folder, news=NEWS, behaviors=BEHAVIORS, splits=("train", "dev"), encoding="utf-8"):
    for split in splits:
        (folder / split).mkdir(parents=True)
        (folder / split / "news.tsv").write_bytes(news.encode(encoding))
        (folder / split / "behaviors.tsv").write_bytes(behaviors.encode(encoding))
    return folder


def rows(data, split):
    return [
        (
            data.readers[split.reader[row]],
            split.time[row],
            *(column[row].tolist() for column in (split.history, split.candidates)),
            split.labels(row).tolist(),
        )
        for row in range(len(split))
    ]


def content(data):
    return data.articles, [rows(data, split) for split in (data.train, data.validation, data.test)]


def through_csv(text):
    saved = io.StringIO()
    csv.writer(saved, delimiter="\t").writerows(row.split("\t") for row in text[:-1].split("\n"))
    return saved.getvalue()


def test_the_last_training_day_validates(tmp_path):
    data = read_dataset(write(tmp_path))
    assert data.articles.titles == TITLES
    assert rows(data, data.validation) == [("U1", 1573603500, [0, 1, 2], [3, 0], [True, False])]
    assert (len(data.train), len(data.test), data.test_name) == (2, 3, "dev")


def test_truncation_keeps_the_newest_clicks_and_pads_on_the_left(tmp_path):
    history = read_dataset(write(tmp_path)).train.history
    assert history.last(2).tolist() == [[-1, -1], [1, 2]]
    assert history.last(4)[1].tolist() == [-1, 0, 1, 2]


@pytest.mark.parametrize(
    "resave",
    [
        through_csv,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n\t\t\t\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace("11/9/2019 6:42:51 PM", "2019-11-09 18:42:51"),
    ],
)
def test_a_resaved_file_reads_the_same(tmp_path, resave):
    resaved = read_dataset(write(tmp_path / "b", resave(NEWS), resave(BEHAVIORS)))
    assert content(resaved) == content(read_dataset(write(tmp_path / "a")))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"behaviors": BEHAVIORS.replace("\t", ",")}, "line 1: expected 5 .* tabs"),
        ({"behaviors": BEHAVIORS.replace("N1-0", "N9-0")}, "line 2: article 'N9' is not in"),
        ({"behaviors": BEHAVIORS.replace("N1-0", "N1")}, "line 2: candidate 'N1' lacks a label"),
        ({"behaviors": BEHAVIORS.replace("11/13", "13/11")}, "line 1: time '13/11"),
        ({"behaviors": BEHAVIORS.replace("11/9/2019 6:42:51 PM", "")}, "line 2: .* time"),
        ({"behaviors": "id\tuser\ttime\thistory\tshown\n" + BEHAVIORS}, "line 1: .*no header"),
        ({"behaviors": ""}, "has no impressions"),
        ({"news": NEWS + "N1\t\t\tAnother\n"}, "line 5: N1 already has another title"),
        ({"news": "Export\t\t\t\n" + NEWS}, "line 1: .*no title in column 4"),
        ({"encoding": "utf-16"}, "not UTF-8"),
        ({"splits": ["train"]}, "no dev/ folder"),
        ({"splits": ["train", "MINDsmall_train", "dev"]}, "holds both"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, changes, message):
    with pytest.raises(DataError, match=message):
        read_dataset(write(tmp_path, **changes))


def test_two_releases_are_not_joined(tmp_path):
    write(tmp_path, splits=["train"])
    write(tmp_path, news=NEWS.replace("sport\t\t", "sport\t\tOther "), splits=["dev"])
    with pytest.raises(DataError, match="releases"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(("last", "name"), [("N1 N2", "dev"), ("N1-1 N2-0", "test")])
def test_a_test_split_is_used_only_with_labels(tmp_path, last, name):
    write(tmp_path, splits=["MINDlarge_train", "MINDlarge_dev"])
    write(tmp_path, behaviors=f"1\tU7\t\tN0\t{last}\n", splits=["MINDlarge_test"])
    assert read_dataset(tmp_path).test_name == name


def test_without_times_every_tenth_row_validates(tmp_path):
    behaviors = "".join(f"{n}\tU{n}\t\tN0\tN1-1 N2-0\n" for n in range(25))
    assert read_dataset(write(tmp_path, behaviors=behaviors)).validation.reader.tolist() == [9, 19]


def test_generated_data_is_labelled_and_survives_minds_format(tmp_path, data):
    assert all("synthetic" in text.lower() for text in data.articles.titles + data.readers)
    write_mind(data, tmp_path)
    assert content(read_dataset(tmp_path)) == content(data)


def test_generated_hooks_draw_clicks_but_leave_no_trace_in_histories():
    data = generate(readers=1500, articles=2000)
    draws = np.array(["exclusive" in title for title in data.articles.titles])
    shown = data.train.candidates.values
    assert draws[shown[data.train.clicked]].mean() > 1.7 * draws[shown].mean()
    assert draws[data.train.history.values].mean() == pytest.approx(draws.mean(), abs=0.04)
