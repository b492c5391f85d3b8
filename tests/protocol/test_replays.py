"""Repeats, retries, races, and messages from other rounds and phases."""

import threading

import pytest

from secagg.protocol.framing import Frame
from secagg.protocol.messages import Survivors, write_indices
from tests.protocol.harness import Cohort, Script, flip

PHASES = ["keys", "shares", "input", "confirm", "unmask"]
REPEAT = "the request is a repeat, and an input is sent once only"


def test_damaged_or_foreign_requests_leave_the_client_as_it_was():
    script = Script(Cohort())
    elsewhere = Script(script.cohort, round_id=bytes(32)).run_until("done")
    steps = [script.invite, script.list_keys, script.deliver, script.confirm, script.unmask]
    for place, step in enumerate(steps):
        foreign = elsewhere[0].exchanges[place][0]
        attempts = {
            flip(foreign, 50): "a message is damaged: its checksum is wrong",
            foreign[:-1]: "a message is cut short",
        }
        if place:
            attempts[foreign] = "the request belongs to another round"
        before = script[0].client.save()
        for request, reason in attempts.items():
            script[0].error = None
            assert script[0].send(request) is None
            script[0].ignored(reason)
        assert script[0].client.save() == before
        step()
    assert script.cohort.exposed() == [{0, 1, 2, 3}] * 2


def test_request_for_another_client_is_ignored():
    script = Script(Cohort()).run_until("input")
    script[0].send(script.frame(1, script.delivery(1)))
    script[0].ignored("the request is meant for another client")
    assert script.deliver().confirm().unmask().cohort.exposed() == [{0, 1, 2, 3}]


@pytest.mark.parametrize("phase", [*PHASES[2:], "done"])
def test_requests_and_replies_of_earlier_phases_are_ignored(phase):
    script = Script(Cohort()).run_until(phase)
    victim, before = script[0], script[0].client.save()
    requests, replies = zip(*victim.exchanges, strict=True)
    assert [victim.send(old) for old in (*requests[:-1], *replies)] == [None] * (
        2 * len(replies) - 1
    )
    victim.ignored(f"the Invite message is out of turn for <Client in phase {phase}>")
    assert victim.client.save() == before
    assert script.cohort.exposed() == ([{0, 1, 2, 3}] if phase == "done" else [])


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("phase", ["shares", "input", "unmask", "done"])
def test_repeated_request_gets_the_same_bytes(phase, crash):
    script = Script(Cohort()).run_until(phase)
    if crash:
        script.cohort.restore(script[0], script[0].client.save())
    request, reply = script[0].exchanges[-1]
    assert script[0].send(request) == reply
    assert script.cohort.exposed() == ([{0, 1, 2, 3}] if phase == "done" else [])


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("dealers", [{1, 2, 3}, {1, 3}], ids=["the same", "fewer dealers"])
def test_second_request_for_the_input_gets_nothing(dealers, crash):
    script = Script(Cohort(colluders={3})).run_until("confirm")
    if crash:
        script.cohort.restore(script[0], script[0].client.save())
    assert script.ask(0, script.delivery(0, dealers)) is None
    out_of_turn = "the Delivery message is out of turn for <Client in phase confirm>"
    script[0].ignored(REPEAT if len(dealers) == 3 else out_of_turn)
    assert script.confirm().unmask().cohort.exposed() == [{0, 1, 2}]


def test_crash_in_the_middle_of_an_upload_allows_no_second_one():
    script = Script(Cohort()).run_until("input")
    request = script.frame(0, script.delivery(0))
    script[0].client.stream(request)
    script.cohort.restore(script[0], script[0].client.save())
    assert script[0].send(request) is None
    script[0].ignored(REPEAT)
    assert script.deliver().confirm().unmask().cohort.exposed() == [{1, 2, 3}]


def test_client_that_refused_is_not_talked_round_even_after_a_restart():
    script = Script(Cohort(colluders={3})).run_until("input").deliver([0], dealers={3})
    script.cohort.restore(script[0], script[0].client.save())
    for request in (script.frame(0, script.delivery(0)), script[0].exchanges[-1][0]):
        assert script[0].send(request) is None
    assert script.deliver().confirm().unmask().cohort.exposed() == [{1, 2}]


def test_keys_from_a_round_with_another_id_are_refused():
    cohort = Cohort(colluders={3})
    old = Script(cohort, round_id=bytes(32)).invite()
    script = Script(cohort).invite()
    script.list_keys([0], script.keys | {1: old.keys[1]})
    script[0].refused("the keys listed for client 1 lack its signature")
    assert cohort.exposed() == []


def drop_and_recover(cohort, dropped):
    """Run the round once, so that the server comes by a signed mask key and its secret."""
    rest = set(range(cohort.size)) - {dropped}
    script = Script(cohort).run_until("input").deliver(rest).confirm().unmask()
    assert script[dropped] in cohort.knowledge().mask_keys
    return script


def test_replayed_round_with_a_stale_key_and_its_old_signature_exposes_no_new_input():
    cohort = Cohort(colluders={3})
    survivors = {0, 1, 3}
    old_signature = Script(cohort).run_until("confirm").confirm([1], survivors).signed
    stale = drop_and_recover(cohort, 1)
    script = Script(cohort).invite([0, 3])
    script.list_keys([0], script.keys | {1: stale.keys[1]}).deliver([0], survivors)
    script.confirm([0], survivors)
    signatures = script.signatures(0, survivors) | old_signature[write_indices(survivors)]
    script.unmask([0], signatures=signatures)
    script[0].refused("client 1 did not sign these keys and survivors")
    assert cohort.exposed() == [{0, 2}]


def test_replayed_round_cannot_pad_the_list_with_a_stale_key_to_reach_the_minimum():
    cohort = Cohort(7, min_contributors=6)
    stale = drop_and_recover(cohort, 6)
    script, padded = Script(cohort).invite(range(5)), {0, 1, 2, 3, 4, 6}
    script.list_keys(keys=script.keys | {6: stale.keys[6]})
    script.deliver(dealers=padded).confirm(survivors=padded).unmask()
    assert cohort.exposed() == [{0, 1, 2, 3, 4, 5}]
    script[0].refused("only 5 clients signed the survivor list; 6 are needed")


def test_two_survivor_lists_at_once_get_one_signature(monkeypatch):
    script = Script(Cohort()).run_until("confirm")
    replies, decode = [], Frame.message
    first, second = (script.frame(0, Survivors(write_indices({0, 1, i}))) for i in (2, 3))
    rival = threading.Thread(target=lambda: replies.append(script[0].send(second)))

    def let_the_rival_overtake(frame):
        monkeypatch.setattr(Frame, "message", decode)
        rival.start()
        rival.join(timeout=0.03)
        return decode(frame)

    monkeypatch.setattr(Frame, "message", let_the_rival_overtake)
    replies.append(script[0].send(first))
    rival.join()
    assert sorted(reply is None for reply in replies) == [False, True]
    assert script.cohort.exposed() == []
