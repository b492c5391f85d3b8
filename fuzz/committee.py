"""Messages to a committee round's sender, member and server, and then the rest of the round.

The reference is the oracle: the library may answer no request that it turns down.
An input is as `check_edited_frame` reads it.
"""

from contextlib import suppress
from itertools import product

from tests.reference import wire
from tests.reference.committee import Summons
from tests.vectors import library_side, load, reference_side
from tests.vectors.play import Failure
from tests.vectors.play_committee import CommitteeParties

from . import messages
from .frames import check_edited_frame
from .scenes import CLIENT

ROUNDS = ["committee: sum", "committee: histogram", "committee: model mean"]


def keeping_its_index(mode):
    """A call and a sender's frames have the index 0."""

    def edit(true, script):
        changed = mode(true, script)
        if wire.is_whole(changed) and mode is not messages.edit_under_checksum:
            return wire.envelope(changed[3], true[4], changed[12:44], changed[44:-32])
        return changed

    return edit


MODES = list(map(keeping_its_index, messages.MODES))


class Scene:
    """A round, stopped where member or sender 1 has its turn in one phase."""

    def __init__(self, case, phase):
        self.case, self.phase = case, phase
        parties = self.parties()
        self.request = parties.server.request(CLIENT)
        self.reply = parties.party(CLIENT).respond(self.request)

    def parties(self, side=library_side):
        parties = CommitteeParties(self.case, side, side, side)
        parties.play(until=(self.phase, CLIENT))
        for sources in parties.entropy.values():
            sources[CLIENT].recorded += bytes(range(256)) * 16
        return parties


SCENES = [
    Scene(case, phase)
    for case in load("committee")
    if case["name"] in ROUNDS
    for phase in case["transcript"]
]


def answer(party, request):
    try:
        return party.respond(request)
    except Failure as failure:
        assert str(failure) in ("BadMessage", "Refusal"), f"a request caused {failure}"
        return str(failure)


def is_in_shortest_form(request):
    """The reference reads no other form, and the library need not check it."""
    with suppress(wire.Malformed):
        return bool(list(map(wire.parse, wire.split(request))))
    return False


def check_request(scene, request):
    party = scene.parties().party(CLIENT)
    reply = answer(party, request)
    if isinstance(reply, bytes) and is_in_shortest_form(request):
        expected = answer(scene.parties(reference_side).party(CLIENT), request)
        assert reply == expected, "the reference does not give this answer"
    after = answer(party, scene.request)
    if reply == "BadMessage":
        assert after == scene.reply, "an ignored request changed the party"
    if scene.phase == "unmask" and isinstance(reply, bytes):
        assert after == "Refusal", "a member answered twice with one key"


def check_reply(scene, reply):
    parties = scene.parties()
    try:
        parties.deliver(CLIENT, reply)
    except Failure as failure:
        assert str(failure) == "BadMessage", f"a reply caused {failure}"
        if scene.phase == "input":
            assert parties.outcome() == scene.case["outcome"], "a bad upload left a trace"
            return
        assert parties.server.has_dropped(CLIENT), "a bad reply did not cost a member's place"
    parties.transcript[scene.phase].append([CLIENT, scene.request, reply])
    assert parties.outcome().get("error") != "UsageError"


def check(data):
    check_edited_frame(data, SCENES, MODES, check_request, check_reply)


def seeds():
    for (number, scene), side, (way, mode) in product(
        enumerate(SCENES), range(2), enumerate(messages.MODES)
    ):
        for at, frame in enumerate(wire.split([scene.request, scene.reply][side])[:2]):
            scripts = messages.seed_scripts(mode, frame)
            scripts = scripts[number :: len(SCENES)]
            if frame[3] == wire.OPEN_CALL and mode is messages.edit_field:
                scripts += [bytes([0, field, 3, 0, 0]) for field in range(len(Summons._fields))]
            for script in scripts:
                yield bytes([number, side, at, way]) + script
