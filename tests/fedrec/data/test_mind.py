import csv
import io
import shutil
import zipfile

import numpy as np
import pytest

from fedrec.data import read_dataset, write_mind
from fedrec.data.formats import files
from fedrec.data.formats.mind import read_to_rank
from fedrec.data.formats.mind_ranks import write_predictions
from fedrec.errors import DataError, FedRecError
from tests.fedrec.data.samples import BEHAVIORS, NEWS, TITLES, content, rows, write


def through_csv(text, separator="\t", **options):
    saved = io.StringIO()
    table = (row.split("\t") for row in text[:-1].split("\n"))
    csv.writer(saved, delimiter=separator, **options).writerows(table)
    return saved.getvalue()


def with_header(text):
    names = "id\tcategory\tsubcategory\tTitle" if text is NEWS else "id\tuser\ttime\thistory\tshown"
    return f"{names}\n{text}"


def zipped(folder, inner=False):
    for split in list(folder.iterdir()):
        shutil.make_archive(split, "zip", *((folder, split.name) if inner else (split,)))
        shutil.rmtree(split)
    return folder


@pytest.fixture
def clean(tmp_path):
    return read_dataset(write(tmp_path / "clean"))


def test_the_last_training_day_validates(clean):
    assert rows(clean, clean.validation) == [("U1", 1573603500, [0, 1, 2], [3, 0], [True, False])]
    assert (len(clean.train), len(clean.test), clean.test_name) == (2, 3, "dev")


def test_articles_keep_every_field(clean):
    articles = clean.articles
    assert articles.titles == TITLES
    assert (articles.categories[1], articles.subcategories[1]) == ("sport", "golf")
    assert (articles.abstracts[1], articles.published[1]) == ("About 1, briefly", -1)


@pytest.mark.parametrize(
    "resave",
    [
        through_csv,
        lambda text: through_csv(text, quoting=csv.QUOTE_ALL),
        lambda text: through_csv(text, ","),
        lambda text: through_csv(text, ";"),
        with_header,
        lambda text: "Export of 2020\t\t\n\n" + with_header(text),
        lambda text: "0\t1\t2\t3\t4\n" + text,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n\t\t\t\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace("11/9/2019 6:42:51 PM", "2019-11-09 18:42:51"),
    ],
)
def test_a_resaved_file_reads_the_same(tmp_path, clean, resave):
    resaved = read_dataset(write(tmp_path / "b", resave(NEWS), resave(BEHAVIORS)))
    assert content(resaved) == content(clean)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"behaviors": BEHAVIORS.replace("\t", " ")}, "line 1: expected 5 .* tabs"),
        ({"behaviors": BEHAVIORS.replace("N1-0", "N9-0")}, "line 2: article 'N9' .* 1 of 6"),
        ({"behaviors": BEHAVIORS.replace("N1-0", "N1")}, "line 2: candidate 'N1' lacks a label"),
        ({"behaviors": BEHAVIORS.replace("11/9", "13/13")}, "behaviors.tsv, line 2: time '13/13"),
        ({"behaviors": BEHAVIORS.replace("11/9/2019 6:42:51 PM", "")}, "line 2: .* time"),
        ({"behaviors": BEHAVIORS.replace("U2", "")}, "line 2: the reader's id is empty"),
        ({"behaviors": BEHAVIORS + "4\tU1\t11/1"}, "line 4: expected 5"),
        ({"behaviors": ""}, "has no impressions"),
        ({"news": ""}, "has no articles"),
        ({"news": NEWS + "N1\t\t\tAnother\n"}, "news.tsv, line 5: N1 already has another title"),
        ({"news": NEWS + "N7\tsport\t\t\n"}, "line 5: .*no title in column 4"),
        ({"news": NEWS + "x" * 2**20 + "\n"}, "line 5: over the limit"),
        ({"encoding": "utf-16"}, "line 1: .*not UTF-8"),
        ({"news": NEWS.replace("\u2028", " "), "encoding": "cp1252"}, "line 4: .*not UTF-8"),
        ({"splits": ["train"]}, "no dev/ folder"),
        ({"splits": ["train", "MINDsmall_train", "dev"]}, "holds both"),
        ({"splits": ["MINDsmall_train", "MINDlarge_dev"]}, "different releases"),
        ({"splits": ["."]}, "one split of MIND"),
        ({"splits": ["other"]}, "holds none of these"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, changes, message):
    with pytest.raises(DataError, match=message):
        read_dataset(write(tmp_path / "mind", **changes))


@pytest.mark.parametrize(("limit", "value"), [("BYTES", 99), ("ROWS", 2), ("ARTICLES", 3)])
def test_limits_hold(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(files, f"MOST_{limit}", value)
    with pytest.raises(DataError, match=f"more than {value} .*limit"):
        read_dataset(zipped(write(tmp_path)))


def test_a_few_unknown_articles_are_skipped_and_counted(tmp_path):
    behaviors = BEHAVIORS * 10 + "4\tU3\t11/9/2019 1:00:00 PM\tN8 N1\tN9-0 N2-1 N0-0\n"
    data = read_dataset(write(tmp_path, behaviors=behaviors))
    assert rows(data, data.test)[-1][2:] == ([1], [2, 0], [True, False])
    assert list(data.skipped.values()) == [2, 2]


@pytest.mark.parametrize("inner", [False, True])
def test_zips_read_as_downloaded(tmp_path, clean, inner):
    folder = zipped(write(tmp_path / "b", splits=["MINDsmall_train", "MINDsmall_dev"]), inner)
    assert content(read_dataset(folder)) == content(clean)
    write(folder, splits=["MINDsmall_dev"])  # unpacked beside its zip
    assert content(read_dataset(folder)) == content(clean)


def test_one_zip_may_hold_both_splits(tmp_path, clean):
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "clean")
    assert content(read_dataset(archive)) == content(clean)


def test_a_damaged_zip_is_named(tmp_path):
    path = zipped(write(tmp_path)) / "dev.zip"
    whole = path.read_bytes()
    for damaged in whole[: len(whole) // 2], whole[:60] + bytes(9) + whole[69:]:
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=r"dev\.zip"):
            read_dataset(tmp_path)


def test_two_releases_are_not_joined(tmp_path):
    write(tmp_path, splits=["train"])
    write(tmp_path, news=NEWS.replace("golf\t", "golf\tOther "), splits=["dev"])
    with pytest.raises(DataError, match="releases"):
        read_dataset(tmp_path)


def test_a_test_split_with_labels_is_the_one_reported(tmp_path):
    write(tmp_path, splits=["MINDlarge_train", "MINDlarge_dev"])
    write(tmp_path, behaviors="1\tU7\t\tN0\tN1-1 N2-0\n", splits=["MINDlarge_test"])
    data = read_dataset(tmp_path)
    assert (data.test_name, len(data.test)) == ("test", 1)


def test_without_times_every_tenth_row_validates(tmp_path):
    behaviors = "".join(f"{n}\tU{n}\t\tN0\tN1-1 N2-0\n" for n in range(25))
    assert read_dataset(write(tmp_path, behaviors=behaviors)).validation.reader.tolist() == [9, 19]


def test_generated_data_is_labelled_and_survives_minds_format(tmp_path, data):
    assert all("synthetic" in text.lower() for text in data.articles.titles + data.readers)
    write_mind(data, tmp_path)
    assert content(read_dataset(tmp_path)) == content(data)


def test_no_candidate_to_rank_is_skipped(tmp_path):
    behaviors = "1\tU7\t\tN0\tN1 N2\n" * 30 + "2\tU7\t\tN0\tN1 N9\n"
    with pytest.raises(DataError, match="line 31: article 'N9'"):
        read_to_rank(write(tmp_path, behaviors=behaviors, splits=["test"]))


def test_predictions_give_each_candidates_rank(tmp_path):
    path = tmp_path / "prediction.zip"
    write_predictions(["7", "9"], [np.array([0.2, 0.1, 0.9, 0.5]), np.zeros(2)], path)
    with pytest.raises(FileExistsError):
        write_predictions([], [], path)
    assert zipfile.Path(path, "prediction.txt").read_text() == "7 [3,4,1,2]\n9 [1,2]\n"


def test_failed_predictions_leave_no_file(tmp_path):
    with pytest.raises(FedRecError, match="impression 9"):
        write_predictions(["7", "9"], [np.ones(2), np.array([1, np.nan])], tmp_path / "p.zip")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"news": NEWS.replace("An odd", "An\todd")}, "line 2: a field holds a tab"),
        ({"news": NEWS.replace("Whole title", "Whole\ntitle")}, "line 3: a field holds a line"),
        ({"behaviors": BEHAVIORS.replace("N3-1 N0", "N3-1\tN0")}, "line 1: a field holds a tab"),
    ],
)
def test_a_tab_or_a_line_break_in_a_field_is_named(tmp_path, changed, cause):
    with pytest.raises(DataError, match=cause):
        read_dataset(write(tmp_path, **changed))
