"""The steps of docs/runbook.md for a publisher and its devices."""

import asyncio
import shlex
import shutil

import pytest

import secagg
from fedrec.data.dataset import DAY
from fedrec.deployment import Device
from fedrec.deployment import device as devices
from fedrec.deployment.publisher import Publisher
from fedrec.errors import RunError
from secagg.cli.app import run
from secagg.drivers.http import app
from secagg.net import Disconnected
from tests.fedrec.deploying.site import eventually, index_of, open_question


def test_a_publisher_with_a_new_committee_says_how_to_abandon_the_old_round(site):
    early, late = site.device("early"), site.device("late")
    assert early.sync() == {"counts": "sent"}
    site.stop()
    site.members[1] = secagg.Identity.generate()
    site.committee = [member.public for member in site.members]
    shutil.rmtree(site.folder / "state-1")
    paths = site.folder / "service", site.folder / "a.csv"
    publisher = Publisher(*paths, site.recipe, site.readers, None, clock=site.clock)
    with pytest.raises(RunError, match="If the committee has changed") as stopped:
        asyncio.run(publisher.serve(site.committee, admit=site.admit, port=0))
    assert run(shlex.split(str(stopped.value).split("`")[1])[1:]) == 0
    site.start()
    assert "the round's committee is not this" in late.sync()["counts"]
    assert late.epsilon_spent == 0
    assert site.device("late").sync() == {"counts": "sent"}
    assert "has answered that task" in site.device("early").sync()["counts"]
    site.advance()
    assert index_of(site.client).counts is not None
    assert site.device("early").sync() == {"counts": "sent"}


@pytest.mark.parametrize("mended", [True, False])
def test_a_publisher_outlasts_a_committee_member_that_has_lost_its_state(site, mended, monkeypatch):
    monkeypatch.setattr(devices, "_LONGEST_SYNC", 20)
    monkeypatch.setattr(app, "LONGEST_HOLD", 0.2)  # the member is asked again at its next poll
    early, first, spared = map(site.device, ["early", "first", "spared"])
    assert early.sync() == {"counts": "sent"}
    site.stop()
    state, backup = site.folder / "state-1", site.folder / "backup"
    state.rename(backup)
    site.start()
    with pytest.raises(Disconnected, match="a committee member has declined"):
        first.sync()
    assert spared.sync() == {"counts": "no round is open"} and spared.epsilon_spent == 0
    if mended:
        for file in backup.iterdir():
            file.rename(state / file.name)
        eventually(lambda: open_question(site.client, "counts"))
        assert first.sync() == {"counts": "sent"}
    site.advance()
    assert (index_of(site.client).counts is not None) == mended
    assert spared.sync() == {"counts": "sent"}


def test_installing_a_new_committee_keeps_the_budget_that_was_pinned(fedrec, tmp_path):
    def install(*options):
        committee = tmp_path / "committee.txt"
        committee.write_text("".join(f"{secagg.Identity.generate().public}\n" for _ in range(2)))
        where = tmp_path / "phone", "--server=http://127.0.0.1:8765", f"--committee={committee}"
        code, _, errors = fedrec("device", "install", *where, *options)
        assert code == 0, errors
        promise = Device(tmp_path / "phone").promise
        assert promise.members == list(secagg.read_roster(committee))
        return promise.epsilon, promise.delta, promise.calendar.length / DAY

    assert install("--epsilon=1", "--delta=1e-8") == install() == (1, 1e-8, 30)
    assert install("--epsilon=3") == (3, 1e-8, 30)


def test_losing_a_key_or_the_budget_file_buys_a_device_no_new_budget(site):
    device = site.device("reader")
    assert device.sync() == {"counts": "sent"}
    (device.folder / "identity.key").unlink()
    device = site.device("reader")
    assert device.epsilon_spent == pytest.approx(50)
    (device.folder / "budget.sqlite").unlink()
    site.advance()
    for step in lambda: device.epsilon_spent, lambda: site.device("reader"), device.sync:
        with pytest.raises(RunError, match=r"has lost budget\.sqlite"):
            step()
    assert len(device.recommend()) == 10
