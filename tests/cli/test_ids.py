"""Ids in tables and lists, as spreadsheets and exports spoil them."""

import pytest

import secagg
from secagg.cli.ids import IdList


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("Export\nsite;user\nA;007\nB;\nC;x, y\n", {"007", "x, y"}),
        ("User,,\nname,user,x\nAl Bo,7,1\nCy Di,8,2\n", {"7", "8"}),
        ("User\nMay 2024\n\nname;user\nAl Bo;7\n", {"7"}),
        (",User,\nx,name,user\n1,Al Bo,7\n", {"7"}),
        (",user\n0,7\n1,8\n", {"7", "8"}),
        ("user,role\n7,user\n8,user\n", {"7", "8"}),
        ("user\n1.100.200.255\nNA\n", {"1.100.200.255", "NA"}),
        ("name,user,n\nAl,7,1\nTotal,,1\n", {"7"}),
        ("user\nauth|7\nauth|8\n", {"auth|7", "auth|8"}),
        ('user\n"Bo, Al"\n', {"Bo, Al"}),
        ("user\n250.0\n250.1\n1e10\n", {"250.0", "250.1", "1e10"}),
        ('user\tnote\n7\t"two\nlines"\n8\t5" wide\n', {"7", "8"}),
        ('user,address\n7,"1 High St\nRome, Italy"\n8,x\n', {"7", "8"}),
    ],
)
def test_a_column_of_ids(text, ids):
    assert IdList(text, "user").texts(64) == ids


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2", "no column"),
        ("user,user", "more than one"),
        ("user,x\n1,2\nuser,x", "line 3 repeats the headings"),
        ("User,,\nname,number,x\nAl,987,1", "line 1 looks like a title"),
        ("User\nname,number\nAl,987", "line 1 looks like a title"),
        ("User,May,\nname,number,x\nAl,987,1", "line 1 may be a title"),
        ("User,May\nname,user\nAl,987", "lines 1 and 2 both hold"),
        ("user,x\n987.0,1\n,2", "line 2 looks like a whole number saved with decimals"),
        ("user;x\n987,00;1", "saved with decimals"),
        ('user\n"9,876"\n7', "thousands marks"),
        ("user\n7\n9.876.543.210", "line 3 .* thousands marks"),
        ("user,mass\n-,kg\n987,1", "line 2 has a placeholder"),
        ("user\n987\n#N/A", "line 3 has a placeholder"),
        ("name,user\nAl,987\nTotal,987", "line 3 looks like a row of totals"),
        ("user\n9.87E+15", "rounded"),
        ("user\n9.87e15", "rounded"),
        ("user\n9E+15", "rounded"),
        ('user\tcity\nA\tRome\nB\t"\nC\t"\nD\tOslo', "line 3 has a lone quotation mark"),
        ('user,city\nA,Rome\nB,"\nC,"\nD,Oslo', "line 3 has a lone quotation mark"),
        ('user\tsize\nA\t"wide\nB\t987"\n', "line 2 has a lone quotation mark"),
        ('a\tb\tuser\tc\td\n"\t"\tA\t987\t1', "line 2 has a lone quotation mark"),
        ('user\tcity\nA\t"\nB\tOslo', "line 2 is not CSV, so check its quotes"),
    ],
)
def test_a_doubtful_column_is_refused_without_quoting_an_id(text, cause):
    with pytest.raises(secagg.UsageError, match=cause) as error:
        IdList(text, "user").texts(64)
    assert "987" not in str(error.value)


@pytest.mark.parametrize(
    ("first", "cause"),
    [("4.40012E+15", "rounded"), ("10023.0", "decimals"), ("Kunde", "heading")],
)
def test_a_doubtful_id_in_a_list_needs_quotes(first, cause):
    with pytest.raises(secagg.UsageError, match=cause):
        IdList(f"{first}\n7\n").texts(64)
    assert IdList(f'"{first}"\n7\n').texts(64) == {first, "7"}


@pytest.mark.parametrize(
    "lines",
    ["Column1 A1 A2 B3", "V1 10023 7 8", "Kuerzel DE FR IT", "md5" + f" {'a1' * 16}" * 3],
)
def test_an_unusual_heading_is_the_only_line_of_its_kind(lines):
    first, *rest = lines.split()
    with pytest.raises(secagg.UsageError, match="line 1 looks like a heading"):
        IdList("\n".join([first, *rest])).texts(64)
    assert IdList("\n".join([first, *rest]), first).texts(64) == set(rest)


@pytest.mark.parametrize("lines", ["u9 u10 u11 u12", "A1 7 B2 8", "Adams Brown Clark Dane"])
def test_a_first_id_that_is_like_the_others_is_no_heading(lines):
    assert IdList(lines.replace(" ", "\n")).texts(64) == set(lines.split())


def test_in_a_universe_a_whole_number_with_decimals_is_that_number():
    assert IdList("user,x\n10023.0,1\n,2\n7,3", "user").numbers(20_000) == {7, 10023}
