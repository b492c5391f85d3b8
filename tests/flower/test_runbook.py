"""The steps of docs/runbook.md for Flower. `test_changing_nodes.py` adds and removes nodes."""

import math
import shutil
from pathlib import Path

import pytest

import secagg
from secagg.privacy import allowance
from tests.flower.test_changing_nodes import Consortium, command
from tests.pages import DOCS


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_goes_on_when_a_node_comes_back_with_a_new_key():
    group = Consortium()

    def replace_key():
        Path("cy.key").unlink()
        command("keygen cy2")
        command("remove roster.txt cy --key chair.key")
        command("admit roster.txt cy2.pub --key chair.key")
        group.answers(2, 0)()
        group.grid.add(group.app, group.installed(2) | {"secagg-identity": "cy2.key"})

    assert group.start(3, {1: replace_key}, roster="roster.txt") == pytest.approx([2, 2, 2])


def test_replacing_a_committee_member_costs_a_run_one_round():
    group = Consortium(**{"secagg-committee": "committee.txt", "secagg-min-senders": 3})

    def start_member(name):
        command(f"keygen {name}")
        files = {"secagg-identity": f"{name}.key", "secagg-roster": "roster.txt"}
        group.grid.add(group.app, files | group.config)

    def replace_member():
        group.answers(6, 0)()
        start_member("fay")
        command("roster dee.pub fay.pub --out committee2.txt")
        shutil.copy("committee2.txt", "committee.txt")

    start_member("dee")
    start_member("eli")
    command("roster dee.pub eli.pub --out committee.txt")
    assert group.start(4, {1: replace_member}) == pytest.approx([2, 0, 2, 2])


@pytest.mark.parametrize(("rounds", "answered"), [({}, 2), ({"secagg-rounds": 6}, 4)], ids=str)
def test_a_raised_budget_lasts_for_the_run_only_with_the_pages_rounds(rounds, answered):
    left = 1 - allowance(2, 1e-6) / allowance(4, 1e-6)
    page = " ".join((DOCS / "runbook.md").read_text("utf-8").split())
    needed = math.ceil(4 / left)
    assert f"{left:.2f}, so a run of four rounds needs `secagg-rounds` of {needed}" in page
    group = Consortium(**{"secagg-epsilon": 2, "secagg-delta": 1e-6})
    group.start(1, num_rounds=1)
    with pytest.raises(secagg.TooFewClients, match="what is left of its privacy budget"):
        group.start(4, num_rounds=4)
    for node in group.grid.nodes.values():
        node.context.node_config |= {"secagg-epsilon": 4, **rounds}
    group.trained.clear()
    group.start(4, num_rounds=4)
    assert group.trained.count(0) == answered
