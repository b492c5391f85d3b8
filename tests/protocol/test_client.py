"""The client's own rules of use, its saved form, and what it lets slip."""

import copy
import pickle

import msgspec
import numpy as np
import pytest

from secagg import Client, InputError, Policy, Round, Server, UsageError, codecs, simulate
from secagg.crypto.hashing import digest
from secagg.protocol.client_state import Peer, read_state, write_state
from secagg.protocol.framing import read_frames
from secagg.protocol.messages import Phase
from tests.protocol.harness import CURIOUS, MALICIOUS, Cohort, Meeting, Script, Words, flip, raises

MALFORMED = "the saved client is malformed"


def edited(saved, **changes):
    return write_state(msgspec.structs.replace(read_state(saved), **changes))


@pytest.mark.parametrize(("size", "threat"), [(4, MALICIOUS), (5, CURIOUS)])
def test_clients_restored_before_every_phase_give_the_sum(size, threat):
    cohort = Cohort(size, threat)
    meeting = Meeting(cohort)
    while not meeting.server.done:
        for party in meeting.parties:
            cohort.restore(party, party.client.save())
            assert (party.client.phase, party.client.done) == (meeting.server.phase, False)
            if party.client.phase in ("keys", "shares", "input"):
                party.client.provide(party.value)
        meeting.collect()
        meeting.server.advance()
    assert all(party.client.done for party in meeting.sums(range(size)).parties)


def test_context_is_part_of_the_saved_client():
    cohort = Cohort()
    party = cohort.join(0, context=bytearray(b"model 7"))
    cohort.restore(party, party.client.save())
    assert party.send(Server(cohort.new_round(b"model 7")).request(0))


def test_saved_client_never_holds_the_input_or_identity_and_loses_secrets_once_used():
    script = Script(Cohort()).run_until("input")
    party, signing_key = script[0], bytes.fromhex(script.cohort.identities[0].export()[16:80])
    own = msgspec.structs.astuple(party.secrets)
    saved = party.client.save()
    assert party.value.tobytes() not in saved and signing_key not in saved
    assert all(secret in saved for secret in own)
    script.deliver()
    assert not any(secret in party.client.save() for secret in own)
    held = read_state(party.client.save())
    assert held.peers == {} and party.client._value is None
    script.confirm().unmask()
    assert not any(pair[32:] in party.client.save() for pair in held.held.values())


def test_no_secret_is_sent_in_the_clear_or_shown_in_a_repr():
    script = Script(Cohort()).run_until("input")
    party = script[0]
    state = read_state(party.client.save())
    assert repr(state) == repr(state.secrets) == repr(state.peers[1]) == "<secret>"
    secrets = [*msgspec.structs.astuple(state.secrets), state.peers[1].opening_key]
    script.deliver().confirm().unmask()
    wire = b"".join(data for p in script.parties for pair in p.exchanges for data in pair)
    assert not any(secret in wire for secret in (*secrets, party.value.tobytes()))
    (frame,) = read_frames(party.exchanges[-1][1])
    assert repr(frame.message()) == "<Reveal>"
    assert "\\x" not in repr(frame) + repr(vars(party.client))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: saved.hex(), "these bytes are not a saved client"),
        (lambda saved: saved[1:], "these bytes are not a saved client"),
        (lambda saved: saved[:14], "these bytes are not a saved client"),
        (lambda saved: flip(saved, 14), "the saved client has format version 3; upgrade secagg"),
        (lambda saved: saved[:-1], "the saved client is damaged: its checksum is wrong"),
        (lambda saved: flip(saved, 90), "the saved client is damaged: its checksum is wrong"),
        (lambda saved: saved[:15] + digest("client-state", b"\x90") + b"\x90", MALFORMED),
        (lambda saved: edited(saved, invite=None), MALFORMED),
        (lambda saved: edited(saved, held={4: None}), MALFORMED),
        (lambda saved: edited(saved, held={0: None}, invite=None, phase=Phase.KEYS), MALFORMED),
        (lambda saved: edited(saved, peers={4: Peer(bytes(32), bytes(32))}), MALFORMED),
        (lambda saved: edited(saved, peers={0: Peer(bytes(32), bytes(32))}), MALFORMED),
    ],
)
def test_damaged_state_is_rejected(damage, message):
    script = Script(Cohort()).invite([0])
    with raises(UsageError, message):
        script.cohort.restore(script[0], damage(script[0].client.save()))


def test_curious_client_cannot_be_restored_into_the_confirm_phase():
    script = Script(Cohort(3, CURIOUS)).invite([0])
    with raises(UsageError, MALFORMED):
        script.cohort.restore(script[0], edited(script[0].client.save(), phase=Phase.CONFIRM))


def test_state_without_its_secrets_ends_the_client():
    script = Script(Cohort()).invite()
    script.cohort.restore(script[0], edited(script[0].client.save(), secrets=None))
    with raises(UsageError, "the saved client lacks the secrets of its phase"):
        script.list_keys([0])
    assert script[0].client.phase == "aborted"


def test_state_cannot_be_restored_under_another_identity():
    script = Script(Cohort()).invite([0])
    reason = "the roster has another identity in this client's place"
    with raises(UsageError, f"the saved client does not fit this policy: {reason}"):
        script.cohort.restore(script[1], script[0].client.save())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_client_cannot_be_copied(duplicate):
    with raises(UsageError, "a copy of a client could answer twice; use save() and restore()"):
        duplicate(Cohort().join(0).client)


def test_missing_input_can_be_provided_and_the_request_tried_again():
    script = Script(Cohort()).run_until("input")
    script.cohort.restore(script[0], script[0].client.save())
    with raises(InputError, "the server asks for the input, and none was provided"):
        script.deliver([0])
    script[0].client.provide(script[0].value)
    script.deliver()
    with raises(UsageError, "it is too late to provide an input: a client serves one round"):
        script[0].client.provide(script[0].value)
    assert script.confirm().unmask().cohort.exposed() == [{0, 1, 2, 3}]


def test_client_that_refuses_lets_go_of_its_input():
    script = Script(Cohort(), threshold=2).invite([0])
    assert script[0].client._value is None


def test_input_is_checked_when_given_and_its_clipped_values_are_counted():
    codec = codecs.Sum(np.zeros(2), bound=1, clip=True)
    policy = Policy(None, codec, threat=CURIOUS)
    with raises(InputError, "the array holds NaN or infinity"):
        Client(None, policy, np.array([np.nan, 0.123]))
    assert Client(None, policy, np.array([2.0, 3.0])).clipped == 0
    assert simulate(codec, [np.array([2.0, 0.5])] * 3, threat=CURIOUS).clipped == 3


def test_client_needs_a_policy_and_its_own_identity():
    cohort = Cohort()
    with raises(UsageError, "a client needs a Policy, not Round"):
        Client(cohort.identities[0], cohort.round)
    with raises(UsageError, "a client needs its own Identity, not NoneType"):
        Client(None, cohort.policy)
    with raises(UsageError, "a client needs its own Identity, not str"):
        Client(cohort.identities[0].export(), Policy(None, Words(), threat=CURIOUS))
    with raises(UsageError, "context must be bytes, not str"):
        Client(cohort.identities[0], cohort.policy, context="model 7")
    with raises(UsageError, "threads must be a whole number from 1 to 64, not 65"):
        Client.restore(b"", cohort.identities[0], cohort.policy, threads=65)


def test_restored_client_takes_a_whole_float_for_its_threads():
    script = Script(Cohort()).run_until("input")
    party, cohort = script[0], script.cohort
    party.client = Client.restore(
        party.client.save(), cohort.identities[0], cohort.policy, threads=2.0
    )
    party.client.provide(party.value)
    assert script.deliver().confirm().unmask().cohort.exposed() == [{0, 1, 2, 3}]


def test_steps_refuse_to_sign_without_an_identity():
    script = Script(Cohort()).run_until("confirm")
    script[0].client._turns._steps._identity = None
    with raises(UsageError, "against a malicious server a client needs its identity"):
        script.confirm([0])


def test_each_client_and_round_draws_fresh_secrets():
    script = Script(Cohort()).invite()
    drawn = [s for party in script.parties for s in msgspec.structs.astuple(party.secrets)]
    assert len(set(drawn)) == 12
    assert len({Round(3, Words(), threat=CURIOUS).terms.digest for _ in range(3)}) == 3
