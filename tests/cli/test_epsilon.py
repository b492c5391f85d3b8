"""Rounds with an epsilon, and what `plan` says of them and of committees."""

import re
from pathlib import Path

import numpy as np
import pytest

import secagg
from secagg.cli.loading import load_task
from secagg.cli.sent_inputs import SentInputs
from secagg.cli.settings import CodecOptions, Kind
from tests.cli.kit import NAMES

NOISE = "--max-norm 1 --epsilon 2 --delta 1e-6 --rounds 2"


def planned(secagg_command, line, figure):
    return float(re.search(rf"{figure} +([\d.,]+)", secagg_command(line)[1])[1].replace(",", ""))


def test_the_budget_pays_for_its_rounds_with_the_noise_that_plan_gives(
    play, secagg_command, capsys
):
    for name in NAMES:
        np.save(name, np.zeros(20_000, np.int8))
    assert play("sum", ".npy", NOISE, "--like ann.npy --out 1.npy") == [0] * 5
    assert capsys.readouterr().err.count("rounds like this one left: 1") == 4
    deviation = planned(secagg_command, f"plan 4 --values 20000 {NOISE}", "deviation")
    assert np.load("1.npy").std() == pytest.approx(deviation, rel=0.04)
    assert play("sum", ".npy", NOISE, "--like ann.npy --out 2.npy", {"bo": "--label x"}) == [
        0,
        0,
        1,
        0,
        0,
    ]
    error = secagg_command(f"join sum ann.npy --key ann.key --roster roster.txt {NOISE}")[2]
    assert "does not fit the budget: spent epsilon 2 of 2" in error


def test_a_noisy_union(play):
    for name in NAMES:
        Path(f"{name}.csv").write_text("name,item\nx,7\n")
    own = dict.fromkeys(NAMES, "--column item")
    assert (
        play("union", ".csv", "--universe 9 --epsilon 500 --delta 1e-6", "--out all.txt", own)
        == [0] * 5
    )
    assert "7" in Path("all.txt").read_text().split()


def test_plan_gives_the_figures_of_a_real_committee_round(secagg_command):
    value = np.zeros(20_000, np.float32)
    codec = secagg.codecs.ClippedSum(value, 1, privacy=secagg.Privacy(2, 1e-6, 2))
    done = secagg.simulate(codec, [value] * 5, committee=3, min_contributors=3)
    line = f"plan 5 --members 3 --values 20000 {NOISE}"
    assert done.value.std() == pytest.approx(planned(secagg_command, line, "deviation"), rel=0.04)
    usage = done.cost.clients[0]["input"]
    assert (usage.sent, usage.received) == tuple(
        planned(secagg_command, line, x) for x in ("sends", "receives")
    )
    assert planned(secagg_command, line, "field of") == 32
    replies = done.cost.members[0]["verify"].sent
    assert planned(secagg_command, line, "and sends") == pytest.approx(replies / 5, rel=0.02)


def test_plan_refuses_a_round_that_no_field_fits(secagg_command):
    status, _, error = secagg_command(f"plan 5 --members 2 --values 300000000 {NOISE}")
    assert status and "field of 41 bits" in error


def test_a_sender_may_answer_one_call_again_but_not_a_second(tmp_path):
    task = load_task(CodecOptions(Kind.union, capacity=9), None)
    record = SentInputs(tmp_path, secagg.Identity.generate(), task, b"", again=False)
    for _ in range(2):
        record.enter("", b"", b"call", True)
    with pytest.raises(secagg.Refusal, match="sent before"):
        record.enter("", b"", b"another call", True)
