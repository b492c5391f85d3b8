"""What `join` remembers, and what a server that compares rounds can learn."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import secagg
from secagg.cli.app import run
from secagg.cli.loading import load_task
from secagg.cli.settings import CodecOptions, Kind
from secagg.net import Hub, Limits
from secagg.parties.keyfiles import read_roster
from tests.cli.kit import JOIN, NAMES, save_numbers
from tests.recording import solvable

DROPOUT = "--dropout 0.25"
AS_ANN = f"--key ann.key --roster roster.txt {DROPOUT}"


@pytest.fixture
def add(play):
    save_numbers()
    outs = (f"--like ann.npy --out sum{number}.npy" for number in range(9))
    return lambda terms, own="": play("sum", ".npy", terms, next(outs), dict.fromkeys(NAMES, own))


def test_with_everyone_needed_the_record_is_kept_and_never_blocks(add, secagg_command):
    assert add("--label q1") == add("--label q1") == add("") == [0] * 5
    assert "sent before" in secagg_command(f"join sum ann.npy {AS_ANN}")[2]


def test_a_label_is_the_task(add, secagg_command):
    assert add(f"{DROPOUT} --label q1") == [0] * 5
    np.save("other", [5, 5])
    status, _, err = secagg_command(f"join sum other.npy {AS_ANN} --label q1")
    assert status == 1 and "under this --label" in err
    assert add(f"{DROPOUT} --label q2") == add(f"{DROPOUT} --label q1", "--again") == [0] * 5


def test_with_no_label_the_values_are_the_task(add, secagg_command):
    assert add(DROPOUT) == [0] * 5
    np.save("copy", np.load("ann.npy").astype(">f4"))
    save_file({"w": np.load("ann.npy").astype(np.float16)}, "copy.safetensors")
    for name in ("copy.npy", "copy.safetensors"):
        status, _, err = secagg_command(f"join mean {name} --bound 9 {AS_ANN}")
        assert status == 1 and "a new --label" in err and "--again" in err
    assert add(f"{DROPOUT} --label next-month") == [0] * 5


def test_with_no_label_a_corrected_input_is_the_same_task(add, secagg_command):
    assert add(DROPOUT) == [0] * 5
    np.save("corrected", np.load("ann.npy") + 1)
    status, _, err = secagg_command(f"join sum corrected.npy {AS_ANN}")
    assert (
        status == 1 and "as many values" in err and "correction" in err and "a new --label" in err
    )


def test_names_and_rounding_do_not_make_other_values(tmp_path):
    def content(**tensors):
        save_file(tensors, tmp_path / "x.safetensors")
        return list(load_task(CodecOptions(Kind.sum, 1), tmp_path / "x.safetensors").content())

    x, y = np.array([0.1, 0.0]), np.array([0.3])
    assert content(a=x, b=y) == content(z=x.astype(np.float32) * [1, -1], b=y) != content(a=x, b=-y)


def test_of_two_joins_at_once_only_one_sends(add, monkeypatch, capsys):
    assert add(DROPOUT) == [0] * 5
    monkeypatch.setattr("secagg.cli.sent_inputs.SentInputs.check", lambda *_, **__: None)
    assert add(DROPOUT) == [1] * 5
    assert capsys.readouterr().err.count("--again (the input was not sent)") == 4


def restore_record(fixture):
    recorded = json.loads((Path(__file__).parent / fixture).read_text())
    me = secagg.Identity._from_seed(bytes(32))
    Path("old.key").write_text(me.export())
    Path("roster.txt").write_text(f"{Path('roster.txt').read_text()}{me.public}\n")
    Path("old.sent").mkdir()
    for name, text in recorded.items():
        Path("old.sent", name).write_text(text)


@pytest.mark.parametrize(
    "line", ["sum x.npy", "sum x.safetensors --bound 9 --label q1", "union x.txt --capacity 9"]
)
def test_entries_of_the_first_release_still_block(folder, secagg_command, line):
    """The fixture holds what release 1 wrote for these three files."""
    restore_record("ledger_format_1.json")
    np.save("x", [1, 2, 3])
    save_file({"w": np.array([0.5, 2], np.float32)}, "x.safetensors")
    Path("x.txt").write_text("b\na\n")
    status, _, err = secagg_command(f"join {line} --key old.key --roster roster.txt {DROPOUT}")
    assert status == 1 and "an earlier version" in err


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("r,a,b\nN,5,6", "sum"),
        ("r,a,b\nN,7,7", "sum --label q1"),
        ("r,year,n\nN,2024,3\nS,2024,4", "sum"),
        ("r,year,n\nN,2024,3\nS,2024,4", "sum --ignore year"),
        ("n,r,v\n8,N,1\n9,S,2", "sum --column v --column r"),
        ("Customer,\ncustomer,x\nA1,1", "union --capacity 9 --column customer"),
        ("10023\n10024", "union --capacity 9"),
    ],
)
def test_entries_of_the_second_release_block_files_that_it_read_otherwise(
    folder, secagg_command, text, options
):
    """That release took one column for labels, a title for headings, and 10023.0 as text."""
    restore_record("ledger_of_0.2.0.json")
    Path("x.csv").write_text(text)
    status, _, err = secagg_command(f"join {options} x.csv {AS_ANN} --key old.key")
    assert status == 1 and "has been sent" in err.replace("have been", "has been")


@pytest.mark.parametrize("terms", ["", DROPOUT])
def test_a_recording_server_solves_for_nobody_unless_a_dropout_is_stated(folder, terms):
    save_numbers()
    roster, sums = list(read_roster("roster.txt")), []
    codec = load_task(CodecOptions(Kind.sum), Path("ann.npy")).codec

    async def record(label, present, invited, dropout):
        async with Hub(roster, port=0, limits=Limits(reconnect=0.01)) as hub:
            lines = [JOIN.format(kind="sum", name=x, suffix=".npy", url=hub.url) for x in present]
            joins = asyncio.gather(
                *(asyncio.to_thread(run, f"{x} {terms} --label {label}".split()) for x in lines)
            )
            await hub.wait_for_clients(len(present))
            threat = secagg.Threat.malicious(dropout=dropout)
            with suppress(secagg.TooFewClients):
                result = await hub.run(
                    codec, clients=invited, threat=threat, context=label.encode(), patience=0
                )
                sums.append(({roster.index(invited[i]) for i in result.included}, result.value))
        await joins

    for dropout in (0.25,) if terms else (None, 0.25):
        tasks = iter("abc" if terms else "aab")
        asyncio.run(record(next(tasks), NAMES, roster, dropout))
        asyncio.run(record(next(tasks), NAMES[:3], roster, dropout))
        asyncio.run(record(next(tasks), NAMES[1:], roster[1:], dropout))
    solved = {client: value.round().tolist() for client, value in solvable(sums).items()}
    assert sums and solved == ({3: [1_000, -1]} if terms else {})
