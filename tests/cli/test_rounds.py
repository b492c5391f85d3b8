"""Whole rounds. Each command has a thread, except in the one test that starts real processes."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import secagg
from secagg._files import Reservation
from secagg.cli.app import run
from secagg.cli.loading import load_task
from secagg.cli.settings import CodecOptions, Kind
from secagg.net import Hub, Limits
from secagg.parties.keyfiles import read_roster
from tests.cli.kit import JOIN, NAMES, save_numbers
from tests.net.kit import make_certificate


def test_processes_add_files_over_tls(folder):
    make_certificate(folder)
    tables = np.random.default_rng(0).normal(size=(4, 5, 2)) * [1e-3, 1e4]
    for name, table in zip(NAMES, tables, strict=True):
        np.save(name, table)

    def start(line):
        command = [sys.executable, "-m", "secagg", *line.split(), "--bound", "1e6"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    server = start(
        "serve sum --roster roster.txt --like ann.npy --out total.npy --share --port 0 "
        "--tls-cert hub.pem --tls-key hub-key.pem --wait 100"
    )
    url = next(found[0] for line in server.stderr if (found := re.search(r"https://[\d.:]+", line)))
    lines = [JOIN.format(kind="sum", name=name, suffix=".npy", url=url) for name in NAMES]
    clients = [start(f"{line} --ca hub.pem --out {i}.npy") for i, line in enumerate(lines)]
    for process in (*clients, server):
        out, err = process.communicate()
        assert process.returncode == 0 and "sum of 4 of 4 inputs" in out, err
    np.testing.assert_allclose(np.load("total.npy"), tables.sum(0), rtol=0, atol=4e6 / 2**40)
    assert {Path(f"{i}.npy").read_bytes() for i in range(4)} == {Path("total.npy").read_bytes()}


def test_mean_of_models(play):
    for number, name in enumerate(NAMES):
        model = {"w": np.full((2, 2), number, np.float32), "steps": np.array(10 * number)}
        save_file(model, f"{name}.safetensors")
    serve = "--like ann.safetensors --out mean.safetensors --share"
    join = {"bo": "--out mine.safetensors"}
    assert play("mean", ".safetensors", "--bound 4", serve, join) == [0] * 5
    for result in map(load_file, ["mean.safetensors", "mine.safetensors"]):
        assert result["w"].dtype == np.float32 and result["w"].tolist() == [[1.5, 1.5]] * 2
        assert result["steps"].shape == () and result["steps"] == 15


def test_mean_of_integer_tables_has_fractions(play):
    save_numbers()
    terms = "--bound 1000 --threat curious"
    assert play("mean", ".npy", terms, "--like ann.npy --out mean.npy") == [0] * 5
    assert np.load("mean.npy").tolist() == [277.75, -1]


@pytest.mark.parametrize(
    ("terms", "lists", "union"),
    [
        ("--capacity 9", ["b\na", "007\n7", '"x, y"\né', ""], '007\n7\na\nb\n"x, y"\né\n'),
        ("--universe 20", ["10\n2", "2", "", "19"], "2\n10\n19\n"),
        ("--capacity 9", [""] * 4, "\n"),
    ],
)
def test_union(play, terms, lists, union):
    for name, text in zip(NAMES, lists, strict=True):
        Path(f"{name}.txt").write_text(text, "utf-8")
    assert play("union", ".txt", terms, "--out all.txt --share", {"cy": "--out my.txt"}) == [0] * 5
    assert Path("all.txt").read_text("utf-8") == Path("my.txt").read_text("utf-8") == union


def test_an_overflowing_union_writes_nothing(play, capsys):
    for name in NAMES:
        Path(f"{name}.txt").write_text(name)
    assert play("union", ".txt", "--capacity 2", "--out all.txt") == [1] * 5
    assert "capacity" in capsys.readouterr().err and not list(Path().glob("all*"))


def test_a_client_on_other_terms_stays_out_and_the_result_is_not_shared_unasked(play, capsys):
    save_numbers()
    join = {"bo": "--label other", "cy": "--out mine.npy"}
    assert play("sum", ".npy", "--dropout 0.25", "--like ann.npy --out sum.npy", join) == [
        0,
        0,
        1,
        1,
        0,
    ]
    errors = capsys.readouterr().err
    assert "bo dropped out: declined" in errors and "(the input was not sent)" in errors
    assert "did not share" in errors and not Path("mine.npy").exists()
    assert np.load("sum.npy").tolist() == [1_101, -3]
    assert not list(Path("bo.sent").iterdir())


def test_a_sum_needs_everyone_and_says_who_was_missing(play, capsys):
    save_numbers()
    assert play("sum", ".npy", "", "--like ann.npy --out sum.npy", {"bo": "--label x"}) == [1] * 5
    errors = capsys.readouterr().err
    assert "\n  bo: declined\n" in errors and "every client state --dropout," in errors
    assert errors.count("(the input was not sent)") == 4 and not list(Path().glob("sum*"))


def test_two_parties_sum_where_all_say_so(play):
    save_numbers()
    assert run(["roster", "ann.pub", "bo.pub", "--out", "two.txt"]) == 0
    terms = "--roster two.txt --min-contributors 2"
    assert play("sum", ".npy", terms, "--like ann.npy --out sum.npy", names=NAMES[:2]) == [0] * 3
    assert np.load("sum.npy").tolist() == [11, -2]


def test_join_says_what_it_clipped(play, capsys):
    save_numbers()
    terms = "--bound 100 --clip"
    assert play("mean", ".npy", terms, "--like ann.npy --out mean.npy") == [0] * 5
    assert np.load("mean.npy").tolist() == [52.75, -1]
    assert re.findall(r"clipped (\d+) of", capsys.readouterr().err) == ["1"]


def test_a_long_input_is_scaled_only_with_clip_and_the_party_hears_of_it_first(
    play, secagg_command, capsys
):
    for name in NAMES:
        Path(f"{name}.csv").write_text(",a,b\nx,300,400" if name == "ann" else ",a,b\nx,60,80")
    line = "join sum ann.csv --key ann.key --roster roster.txt --max-norm 100"
    status, _, err = secagg_command(line)
    assert status == 1 and "5 times --max-norm" in err and "--clip" in err
    with pytest.raises(AssertionError, match="went on to its round"):
        secagg_command(f"{line} --epsilon 2 --delta 1e-6")
    assert "5 times --max-norm, so every value is divided" in capsys.readouterr().err
    serve = "--like ann.csv --out sum.csv"
    assert play("sum", ".csv", "--max-norm 100", serve, {"ann": "--clip"}) == [0] * 5
    said = capsys.readouterr().err
    assert said.count("is divided") == 1 and said.index("is divided") < said.index("phase input")
    total = np.loadtxt("sum.csv", delimiter=",", skiprows=1, usecols=(1, 2))
    np.testing.assert_allclose(total, [240, 320], atol=0.2)


def test_a_server_that_cannot_write_still_shares_the_result(play, monkeypatch, capsys):
    def fill(self, data):
        if self.path.name == "sum.npy":
            raise secagg.UsageError("cannot write sum.npy: No space left on device")
        real(self, data)

    save_numbers()
    real = Reservation.fill
    monkeypatch.setattr(Reservation, "fill", fill)
    serve = "--like ann.npy --out sum.npy --share"
    assert play("sum", ".npy", "", serve, {"bo": "--out mine.npy"}) == [1, 0, 0, 0, 0]
    assert np.load("mine.npy").tolist() == [1_111, -4] and "No space" in capsys.readouterr().err


@pytest.mark.parametrize("trick", ["rerun", "subset"])
def test_join_withstands_a_dishonest_server(folder, capsys, trick):
    save_numbers()
    roster = list(read_roster("roster.txt"))
    codec = load_task(CodecOptions(Kind.sum), Path("ann.npy")).codec

    async def cheat():
        async with Hub(roster, port=0, limits=Limits(reconnect=0.01)) as hub:
            lines = [
                JOIN.format(kind="sum", name=name, suffix=".npy", url=hub.url) for name in NAMES
            ]
            joins = [
                asyncio.to_thread(run, f"{x} --out {i}.npy".split()) for i, x in enumerate(lines)
            ]
            joins = asyncio.gather(*joins)
            await hub.wait_for_clients()
            if trick == "rerun":
                await hub.run(codec, share=lambda _: b"\x80\x04K\x01.")
            with pytest.raises(secagg.TooFewClients, match="only 0"):
                await hub.run(codec, clients=roster[: 3 if trick == "subset" else 4], patience=0)
        return await joins

    assert asyncio.run(cheat()) == [1] * 4
    assert ("fixed roster" if trick == "subset" else "unusable") in capsys.readouterr().err
    assert not list(folder.glob("[0-9]*"))
