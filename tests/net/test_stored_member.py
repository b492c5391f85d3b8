"""A member that is killed at each step, or restored from a backup, answers once."""

import shutil

import pytest

import secagg
from secagg.drivers.http.committee import member_state
from secagg.drivers.http.committee.member_state import StoredMember
from secagg.privacy.ledger import Ledger
from secagg.protocol.committee.headers import HeaderList
from secagg.protocol.committee.terms import SenderRoster
from secagg.protocol.framing import write_frame
from tests.proofs.kit import Lanes, Proving


class Killed(BaseException):
    pass


class Scene:
    """A noised round whose list has closed. Its first member is restarted for every request."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.summons = folder, None
        monkeypatch.setattr(Proving, "ask", lambda round, party: self._ask(round, party))
        self.round = round = Proving(Lanes(noise=100))
        for sender in range(2):
            round.server.take(round.honest(sender, [1]))
        round.verify()
        round.server.advance()
        self.request, intake = round.server.request(0), round.server._intake
        shorter = HeaderList.of(intake.terms, dict(list(intake.headers.items())[:1])).parts
        parts = intake.opening.call, *shorter
        self.other_list = b"".join(write_frame(part, 0, intake.terms.digest) for part in parts)

    def respond(self, request):
        me, roster = self.round.seats[0], SenderRoster(self.round.roster)
        return StoredMember(me, roster, self.folder / "state", self.folder / "ledger").respond(
            request
        )

    def restore(self):
        shutil.rmtree(self.folder / "state")
        shutil.copytree(self.folder / "backup", self.folder / "state")

    def _ask(self, round, party):
        self.round, self.summons = round, self.summons or party.request(0)
        party.receive(0, self.respond(party.request(0)))
        party.receive(1, round.members[1].respond(party.request(1)))


@pytest.fixture
def scene(tmp_path, monkeypatch):
    scene = Scene(tmp_path, monkeypatch)
    shutil.copytree(tmp_path / "state", tmp_path / "backup")
    return scene


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("step", ["add", "spend", "rename", "remove"])
def test_a_member_that_is_killed_while_it_answers_goes_on(scene, monkeypatch, step, after):
    owner = Ledger if step == "spend" else member_state._InFolder
    real = getattr(owner, step)

    def dying(*arguments):
        if after:
            real(*arguments)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, step, dying)
        scene.respond(scene.request)
    assert scene.respond(scene.request) == scene.respond(scene.request)
    assert [file.suffix for file in (scene.folder / "state").iterdir()] == [".answer"]
    with pytest.raises(secagg.Refusal, match="answered this round already"):
        scene.respond(scene.other_list)
    assert scene.round.finish().included == [0, 1]


@pytest.mark.parametrize("second", ["request", "other_list"])
def test_a_restored_backup_gives_no_second_answer(scene, second):
    earlier = (spent := scene.folder / "ledger" / "spent.sqlite").read_bytes()
    first, request = scene.respond(scene.request), getattr(scene, second)
    scene.restore()
    for _ in range(2):
        with pytest.raises(secagg.Refusal, match="answered this round already"):
            scene.respond(request)
    # Nor does the refused draft leave under a new key, once the server has crowded the old one out.
    next((scene.folder / "state").glob("*.key")).unlink()
    scene.respond(scene.summons)
    with pytest.raises(secagg.Refusal, match="own key"):
        scene.respond(request)
    scene.restore()
    spent.write_bytes(earlier)  # the control: only the ledger stands in the way
    assert scene.respond(request) != first


def test_a_backup_that_is_restored_on_a_new_machine_gives_no_second_answer(scene):
    scene.respond(scene.request)
    scene.restore()
    shutil.rmtree(scene.folder / "ledger")
    for request in scene.other_list, scene.request, scene.summons:
        with pytest.raises(secagg.Refusal, match="ledger is not the one"):
            scene.respond(request)


def test_the_state_is_private_and_apart_from_the_ledger(scene):
    (key,) = (scene.folder / "state").iterdir()
    assert key.stat().st_mode & 0o777 == 0o600
    with pytest.raises(secagg.UsageError, match="outside its state folder"):
        StoredMember(scene.round.seats[0], None, scene.folder, scene.folder / "ledger")
