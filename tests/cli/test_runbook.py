"""Follows docs/runbook.md as its operators would, and checks the messages that it quotes."""

import ast
import asyncio
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import secagg
from secagg.cli.app import run
from secagg.net import serve_as_member
from tests.net.kit import on_loopback
from tests.pages import DOCS, ROOT, blocks

PAGE = "runbook.md"
TABLE = "region,cases\nNorth,1\nSouth,2\n"
PLAIN_SUM = [
    "serve sum --roster roster.txt --like blank.csv --out total.csv",
    "join sum ann.csv --roster roster.txt --key ann.key",
]


def commands(word):
    """The lines of the page's one block that holds `word`, each without the program's name."""
    [block] = [block for block in blocks(PAGE, "sh") if word in block]
    lines = block.replace("\\\n", "").splitlines()
    return [" ".join(shlex.split(line, comments=True)[1:]) for line in lines]


def follow(*lines):
    for line in lines:
        assert run(line.split()) == 0, line


def play(serve, join, names, port=None):
    """Run the server's line, and Ann's for each of `names`. Return the set of exit statuses."""
    port = port or on_loopback("8765")
    lines = [f"{serve} --port {port} --wait 100"]
    lines += [f"{join.replace('ann', name)} --server http://127.0.0.1:{port}" for name in names]
    with ThreadPoolExecutor(len(lines)) as pool:
        return set(pool.map(run, [line.split() for line in lines]))


@pytest.fixture
def group(folder):
    """The roster that the page starts from, and a table for every party that it names."""
    Path("roster.txt").unlink()
    for name in "di.key", "di.pub":
        Path(name).unlink()
    follow("keygen chair", "roster ann.pub bo.pub cy.pub --out roster.txt --sign chair.key")
    for name in "blank", "ann", "bo", "cy", "cy2", "di":
        Path(f"{name}.csv").write_text(TABLE)


def test_parties_and_keys_change_and_the_budget_is_raised(group, capsys):
    assert play(*PLAIN_SUM, ["ann", "bo", "cy"]) == {0}
    follow(*commands("keygen di"))
    serve, join = commands("june")
    unlabelled = (line.removesuffix(" --label june") for line in (serve, join))
    assert play(*unlabelled, ["ann", "bo", "cy", "di"]) == {1}
    assert "the roster has changed, but" in capsys.readouterr().err
    assert play(serve, join, ["ann", "bo", "cy", "di"]) == {0}
    assert Path("june.csv").read_text().split()[1:] == ['"North",4', '"South",8']

    follow(*commands("remove roster.txt bo"), *commands("keygen cy2"), *commands("keygen chair2"))
    names = ["ann", "cy2", "di"]
    for roster in "roster.txt", "roster2.txt":
        assert sorted(secagg.read_roster(roster).values()) == names
    with pytest.raises(secagg.Refusal, match="of another authority or consortium"):
        secagg.OwnRoster("roster.txt", "ann.sent").current(Path("roster2.txt").read_text())

    serve, join = commands("--epsilon 4")
    first = [re.sub("4(.*) --rounds 2", r"2\1", line) for line in (serve, join)]
    assert play(first[0].replace("more", "first"), first[1], names) == {0}
    assert run(first[1].split()) == 1
    assert "the round does not fit the budget: spent epsilon 2 of 2" in capsys.readouterr().err
    assert play(serve, join, names) == {0}
    assert run(join.split()) == 1, "the raised budget must still count the first sum"


def test_a_round_whose_committee_member_lost_its_key_is_abandoned(group, capsys, caplog):
    follow("keygen dee", "keygen eli", "roster dee.pub eli.pub --out committee.txt")
    port = on_loopback("8765")
    url, terms = f"http://127.0.0.1:{port}", "--committee committee.txt --min-senders 3"
    serve = f"{PLAIN_SUM[0]} {terms} --port {port}"

    def command(line):
        return asyncio.create_task(asyncio.to_thread(run, line.split()))

    def send(name):
        return command(f"join sum {name}.csv --key {name}.key {terms} --server {url}")

    def committee_member(name):
        identity, roster = secagg.read_identity(f"{name}.key"), secagg.read_roster("roster.txt")
        serving = serve_as_member(url, identity, roster, state=f"{name}.state", ledger="ledger")
        return asyncio.create_task(serving)

    async def lose_a_key():
        server, members = command(serve), [committee_member(name) for name in ("dee", "eli")]
        assert [await send("ann"), await send("bo")] == [0, 0]
        shutil.rmtree("dee.state")
        assert [await send("cy"), await server] == [0, 1]
        for member in members:
            member.cancel()

    asyncio.run(lose_a_key())
    assert re.search("only 1 of the committee's 2 .*still stored", capsys.readouterr().err, re.S)
    assert "has lost its key" in caplog.text
    follow(*commands("status"))
    assert "has declined" in capsys.readouterr().out
    assert run([*serve.split(), "--label", "next"]) == 1
    assert "an unfinished round with other terms" in capsys.readouterr().err
    follow(*commands("abandon"), *commands("status"))
    assert "aborted" in capsys.readouterr().out


def test_every_quoted_message_is_in_the_source():
    """A quotation marks with `…` each place where a message holds a name or a number."""
    strings = "\n".join(
        node.value
        for package in ("secagg", "fedrec/deployment")
        for file in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    quoted = re.findall('"(.*?)"', " ".join((DOCS / PAGE).read_text("utf-8").split()))
    pieces = [piece.strip() for message in quoted for piece in message.split("…")]
    assert pieces and [piece for piece in pieces if piece not in strings] == []
