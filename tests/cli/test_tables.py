import csv
from pathlib import Path

import numpy as np
import pytest

import secagg
from secagg.cli.loading import load_task
from secagg.cli.settings import CodecOptions, Kind, Mark
from secagg.cli.tables import read_table
from secagg.cli.tasks import Reading
from tests.cli.kit import NAMES


@pytest.mark.parametrize(
    "text",
    [
        ",a,b\nx,1234.5,-2\ny,0,7\n",
        'Title,,\n\n"",b,a,\n y ,7.0,0,\n,,,\nx,\u22122,"1,234.50",\n',
        "sep=;\nname;a;b\nx;1.234,5;-2\ny;0;7\n",
        "name, in full;a;b\nx;1\xa0234,5;-2\ny;0,0;+7\n",
        "|a|b\nx|1.2345E3|-2\ny|0|7",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    table = read_table(text)
    assert table.labels == (["x", "y"], ["a", "b"])
    assert table.values(None).tolist() == [[1234.5, -2], [0, 7]]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("x;1.987;2", "line 2, column 'a' is ambiguous"),
        ("x;1,987;2", "--decimal"),
        ("x;987;", "column 'b' is empty"),
        ("x;987", "column 'b' is empty"),
        ("x;987%;2", "not a plain number"),
        ("x;98.7;9,87", "another decimal mark"),
        ("x;9870000000000000001;2", "too large"),
        ("x;987;2\nx;1;2", "line 3 repeats the label of line 2"),
        ("x;987;2\n;1;2", "line 3 has no label"),
        ("x;987;2;3", "more cells than the headings"),
        ('x;"987;2', "quotes"),
        ("", "needs headings"),
    ],
)
def test_a_doubtful_table_is_refused_without_quoting_a_value(rows, cause):
    with pytest.raises(secagg.UsageError, match=cause) as error:
        read_table(f"name;a;b\n{rows}\n").values(None)
    assert "987" not in str(error.value)


def test_a_stated_mark_settles_it_and_a_result_reads_back():
    table = read_table('@n;-a\n"+x"",y";1.234\n')
    assert [table.values(mark).item() for mark in Mark] == [1.234, 1234]
    text = table.text(table.values(Mark.point))
    assert text == '"\'@n","\'-a"\n"\'+x"",y",1.2340\n'
    assert read_table(text).labels == table.labels


@pytest.mark.parametrize("number", [1.234e-5, 1.234e-7, -1.234e20, 0.125, 123.456, -0.0, 1 / 3])
def test_a_written_number_reads_back_with_no_stated_mark(number):
    text = read_table(",a\nx,0").text(np.array([[number]]))
    assert float(text.split(",")[-1]) == read_table(text).values(None).item() == number


def test_every_label_of_a_result_stays_text_in_a_spreadsheet():
    table = read_table('a,@b,-n\n=x,+y,1\nz,"w;=v",-2\n')
    text = table.text(table.values(None))
    assert text.split() == ['"a","\'@b","\'-n"', '"\'=x","\'+y",1', '"z","w;\'=v",-2']
    assert table.read_result(text).tolist() == [[1], [-2]]


@pytest.mark.parametrize(
    ("text", "options", "keys"),
    [
        ("r,age,n\nN,0-17,1\nN,18+,2", {}, "r,age"),
        ("r,age,n\nN,0,1\nN,85+,2", {}, "r,age"),
        ("r,Year,n\nN,2024,1\nS,2024,2", {}, "r,Year"),
        ("year,MMWR week,r,n\n2024,1,N,1\n2024,1,S,2", {}, "year,MMWR week,r"),
        ("r,siteId,n\nN,7,1\nN,8,2", {}, "r,siteId"),
        ("day,county,fips,n\nMon,Dane,55025,1\nMon,Eau,55035,2", {}, "day,county,fips"),
        ("r,age_group,n\nN,<15yr,1\nS,>80yr,2", {}, "r,age_group"),
        ("r,Kreisschlüssel,n\nN,12060,1\nS,16051,2", {}, "r,Kreisschlüssel"),
        (",r,n\n0,N,1\n1,S,2", {}, "r"),
        ("r,cases per week\nN,1\nS,2", {}, "r"),
        ("r,age\nN,1\nS,2", {"columns": ["r"]}, "r"),
        ("n,Name\n1,x\n2,y", {"columns": ["name"]}, "Name"),
        ("n,v,r\n1,5,N\n2,6,N", {"columns": ["r", "v"]}, "v,r"),
        ("r,v,n\nN,,1\nN,x,2", {"columns": ["r", "v"]}, "r,v"),
        ("who,r,n,rate\nAl,N,1,5%\nBo,S,2,", {"ignore": ["who", "Rate"]}, "r"),
        ("Region,,\nx,region,n\n5,N,1\n6,S,2", {"columns": ["region"], "ignore": ["x"]}, "region"),
    ],
)
def test_the_columns_of_labels(text, options, keys):
    table = read_table(text, **options)
    assert table.values(None).tolist() == [[1], [2]]
    assert next(csv.reader([table.text(table.values(None)).split("\n")[0]]))[:-1] == keys.split(",")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("r,age,n\nN,30,1\nS,40,2", "'age' may hold labels"),
        ("r,n,year\nN,1,2024\nS,2,2024", "'year' may hold labels"),
        ("r,vuosi,n\nN,2023,1\nS,2024,2\nW,2024,3", "'vuosi' may hold labels"),
        ("r,county,n\nN,01001,1\nS,10003,2", "'county' may hold labels"),
        ("r,wave,n\nN,3,1\nS,3,2", "'wave' may hold labels"),
        ("r,Lat,Long,n\nN,41.25,8.5,1\nS,40.75,9.5,2", "'Lat' may hold labels"),
        ("r,aalto,n\nN,1,1\nN,2,2", "line 3 repeats the label of line 2.*--column"),
        ("r,price,n\nN,$5,1\nS,$6,2", "'price' is not a plain number"),
        ("r,cases,n\nN,<5,1\nS,6,2", "'cases' is not a plain number"),
        ("r,n,note\nN,1,late\nS,2,fine", "'note' is not a plain number.*--ignore"),
        ("r,age,n\nN,0-17,1\n,18+,2", "line 3 has no label in column 'r'"),
        ('r\tsex\tn\nN\t"\t1\nS\t"\t2', "line 2 has a lone quotation mark"),
        ("Report,May,draft\nr,a,b\nN,1,2", "line 2, column 'May' is not a plain number"),
    ],
)
def test_doubtful_columns_are_neither_added_nor_taken_for_labels(text, cause):
    with pytest.raises(secagg.UsageError, match=cause):
        read_table(text).values(None)


def five_rows(numbers):
    return "r,kunta,n\n" + "".join(f"{r},{x},1\n" for r, x in zip("ABCDE", numbers, strict=True))


@pytest.mark.parametrize("codes", [[3] * 5, range(1, 6), [5001, 5003, 5009, 5019, 5033]], ids=str)
def test_codes_under_an_unknown_heading_are_added_only_if_the_party_says_so(codes):
    with pytest.raises(secagg.UsageError, match="'kunta' may hold labels"):
        read_table(five_rows(codes))
    assert read_table(five_rows(codes), ["r"]).values(None)[:, 0].tolist() == list(codes)


@pytest.mark.parametrize(
    "amounts", [[0] * 5, [1, 8, 40, 900, 7000], [5003, 5001, 7200, 6150, 9033]], ids=str
)
def test_ordinary_amounts_need_no_option(amounts):
    assert read_table(five_rows(amounts)).values(None)[:, 0].tolist() == amounts


def test_rows_match_by_all_their_labels_and_the_result_keeps_them(play, capsys):
    tables = {
        "like": "region,age,week,cases\nNorth,0-17,1,\nNorth,0-17,2,\nSouth,18+,1,\n",
        "ann": "region,age,week,cases\nNorth,0-17,1,1\nNorth,0-17,2,2\nSouth,18+,1,3\n",
        "bo": "Age;Week;Region;cases\n18+;1.0;South;30\n0-17;2.0;North;20\n0-17;1.0;North;10\n",
        "cy": "region,age,week,cases,by\nNorth,0-17,2,200,Al\nNorth,0-17,1,100,\nSouth,18+,1,300,",
        "di": "cases,week,age,region\n1000,1,0-17,North\n3000,1,18+,South\n2000,2,0-17,North\n",
    }
    for name, text in tables.items():
        Path(f"{name}.csv").write_text(text)
    own = {"bo": "--out bo-sum.csv", "cy": "--ignore by"}
    own["di"] = "--column region --column age --column week"
    assert play("sum", ".csv", "", "--like like.csv --out sum.csv --share", own) == [0] * 5
    assert Path("sum.csv").read_text().replace('"', "").split() == [
        "region,age,week,cases",
        "North,0-17,1,1111",
        "North,0-17,2,2222",
        "South,18+,1,3333",
    ]
    assert Path("bo-sum.csv").read_text().split()[1] == '"18+","1","South",3333'
    said = capsys.readouterr().err
    assert said.index("left out: 'by'") < said.index("phase input")
    assert "labelled by 'Age', 'Week', 'Region': '18+ / 1 / South', '0-17 / 2 / North'" in said
    assert said.count("numbers are from 'cases'") == 5


def test_a_table_of_many_batches_keeps_each_number_by_its_label():
    numbers = np.arange(80_000).reshape(-1, 4)
    rows = [f"r{i:05},{a},{b},{c},{d}\n,,, ,\n" for i, (a, b, c, d) in enumerate(numbers)]
    assert (read_table("".join([",a,b,c,d\n", *reversed(rows)])).values(None) == numbers).all()


def test_a_weighted_mean_keeps_whole_numbers_and_short_decimals(play):
    for name, number in zip(NAMES, (0.1, 0.2, 0.3, 1), strict=True):
        Path(f"{name}.csv").write_text(f",share,count\nx,{number},123456\n")
    weights = {name: f"--weight {x}" for name, x in zip(NAMES, (1, 1, 1, 7), strict=True)}
    terms = "--bound 1e6 --max-weight 10"
    assert play("mean", ".csv", terms, "--like ann.csv --out mean.csv", weights) == [0] * 5
    assert Path("mean.csv").read_text().split()[1] == '"x",0.76,123456'


def test_a_table_with_other_labels_stays_out(play, capsys):
    for name in NAMES:
        Path(f"{name}.csv").write_text(f",a\n{'y' if name == 'bo' else 'x'},1\n")
    assert play("sum", ".csv", "", "--like ann.csv --out sum.csv") == [1] * 5
    assert "options, labels" in capsys.readouterr().err


def test_the_same_values_are_the_same_in_any_file(tmp_path):
    np.save(tmp_path / "x", [[4, 3], [2, 1]])
    (tmp_path / "x.csv").write_text(",b,a\ny,4,3.0\nx,2,1\n")
    tasks = [load_task(CodecOptions(Kind.sum), path, Reading()) for path in tmp_path.iterdir()]
    assert list(tasks[0].content()) == list(tasks[1].content())
