"""However often a state is restored, each of its keys gives one answer."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

import secagg
from secagg import Client, Identity, Member, Refusal, Threat, TooFewClients, UsageError
from secagg.privacy import MemoryLedger
from secagg.privacy.ledger import Ledger
from secagg.protocol.client_state import read_state
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import read_indices, write_table
from tests.drivers.classroom import MALICIOUS, ONE_MAY_DROP, Classroom
from tests.reference.primitives import H

CODEC = secagg.codecs.Sum(0.0)
THREATS = {"malicious": MALICIOUS, "anonymous": Threat.curious(dropout=0.2)}

SPENDER = """
import os, sys
from secagg import Refusal
from secagg.privacy.ledger import Ledger
for key in range(20):
    try:
        with Ledger(sys.argv[1], None).spending(bytes([key]), None, ""):
            pass
        print(key, flush=True)
    except Refusal:
        pass
os._exit(0)
"""


class Paused:
    """A lone round of five, stopped where client 0 is asked for its answer in one phase."""

    def __init__(self, kind, phase):
        known = kind == "malicious"
        identities = [Identity.generate() if known else None for _ in range(5)]
        roster = [me.public for me in identities] if known else None
        self.me, self.policy = identities[0], secagg.Policy(roster, CODEC, threat=THREATS[kind])
        server = secagg.Server(secagg.Round(roster or 5, CODEC, threat=THREATS[kind]))
        clients = [Client(me, self.policy, 1.0) for me in identities]
        while server.phase != phase:
            for index, request in server.requests():
                server.receive(index, clients[index].respond(request))
            server.advance()
        self.original, self.saved, self.request = clients[0], clients[0].save(), server.request(0)

    def copy(self, **options):
        client = Client.restore(self.saved, self.me, self.policy, **options)
        if client.phase == "input":
            client.provide(2.0)
        return client

    def without_one_survivor(self):
        (frame,) = read_frames(self.request)
        kept = sorted(read_indices(frame.message().survivors, 5))[:-1]
        message = replace(frame.message(), survivors=write_table(dict.fromkeys(kept, b"")))
        return write_frame(message, frame.client, frame.round_digest)


@pytest.mark.parametrize("kind", THREATS)
@pytest.mark.parametrize("phase", ["shares", "input"])
@pytest.mark.parametrize("first", ["the original", "a copy"])
def test_a_client_deals_once_and_masks_once(kind, phase, first):
    paused = Paused(kind, phase)
    (paused.original if first == "the original" else paused.copy()).respond(paused.request)
    second = paused.copy()
    with pytest.raises(Refusal, match="state is an old one"):
        second.stream(paused.request)
    assert second.done and read_state(second.save()).secrets is None
    assert paused.copy(ledger=MemoryLedger()).respond(paused.request), "only the record stops it"


@pytest.mark.parametrize(("kind", "phase"), [("malicious", "confirm"), ("anonymous", "unmask")])
def test_a_client_goes_by_one_list_of_survivors_and_may_repeat_that_answer(kind, phase):
    paused = Paused(kind, phase)
    reply = paused.original.respond(paused.request)
    with pytest.raises(Refusal, match="another list of survivors"):
        paused.copy().respond(paused.without_one_survivor())
    assert paused.copy().respond(paused.request) == reply
    unguarded = paused.copy(ledger=MemoryLedger())
    assert unguarded.respond(paused.without_one_survivor()) != reply, "only the record stops it"


def test_a_crash_before_the_input_is_ready_spends_nothing():
    paused = Paused("malicious", "input")
    crashing = paused.copy()
    crashing.provide_later(sys.exit)
    with pytest.raises(SystemExit):
        crashing.respond(paused.request)
    assert paused.copy().respond(paused.request)


def test_of_two_copies_that_work_at_once_only_one_answers():
    paused = Paused("anonymous", "input")
    slow = paused.copy()
    slow.provide_later(lambda: paused.copy().respond(paused.request) and 3.0)
    with pytest.raises(Refusal, match="state is an old one"):
        slow.stream(paused.request)


@pytest.mark.parametrize("threat", [MALICIOUS, ONE_MAY_DROP])
def test_a_member_masks_one_input_and_the_series_goes_on(threat):
    room = Classroom(CODEC, [1.0] * 5, threat)
    room.run()
    saved, round = room.members[0].save(), room.start()
    room.respond(0, round.request(0))
    room.members[0] = Member.restore(saved, room.identities[0])
    with pytest.raises(Refusal, match="state is an old one"):
        room.respond(0, round.request(0))
    assert room.asked == [0], "the second input was never computed"
    assert room.run().value == 5


def test_a_member_restored_from_a_backup_costs_one_round():
    room = Classroom(CODEC, [1.0] * 3)
    room.run()
    backup = room.members[0].save()
    round = room.start()
    room.respond(0, round.request(0))
    room.members[0] = Member.restore(backup, room.identities[0])
    with pytest.raises(TooFewClients):
        round.run(room.exchange)
    assert room.run().value == 3


def test_a_member_that_is_never_saved_writes_nothing():
    Classroom(CODEC, [1.0] * 3).run()
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()


def test_no_answer_leaves_when_the_record_cannot_be_used(tmp_path):
    paused = Paused("anonymous", "shares")
    (tmp_path / "spent.sqlite").write_bytes(b"junk")
    with pytest.raises(UsageError, match="cannot use the record of spent keys"):
        paused.copy(ledger=tmp_path).stream(paused.request)


def test_racing_processes_spend_each_key_once_in_one_short_row(tmp_path):
    command = [sys.executable, "-c", SPENDER, str(tmp_path)]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    won = [int(key) for racer in racers for key in racer.communicate()[0].split()]
    assert sorted(won) == list(range(20))
    with closing(sqlite3.connect(tmp_path / "spent.sqlite")) as db:
        assert (
            db.execute("SELECT length(name), length(use) FROM spent").fetchall() == [(16, 16)] * 20
        )


def test_the_stored_form_of_a_spent_key_is_fixed(tmp_path):
    Ledger(tmp_path, None).spend(b"secret", b"use", "")
    with closing(sqlite3.connect(tmp_path / "spent.sqlite")) as db:
        rows = db.execute("SELECT name, use FROM spent").fetchall()
    assert rows == [(H("spent-name", b"secret")[:16], H("spent-use", b"secret", b"use")[:16])]
