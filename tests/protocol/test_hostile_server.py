"""A server that lies after the invitation. Of four clients one may collude, and three unmask."""

import pytest

from secagg import Threat
from secagg.crypto.agreement import KeyPair
from secagg.protocol.messages import (
    Delivery,
    KeyList,
    Survivors,
    Unmask,
    write_indices,
    write_table,
)
from tests.crypto.test_agreement import SMALL_ORDER_KEYS
from tests.protocol.harness import JUNK, Cohort, Script, flip

SERVER_KEYS = KeyPair(b"s" * 32).public + KeyPair(b"m" * 32).public


def script_at(phase):
    return Script(Cohort(colluders={3})).run_until(phase)


def exposed_by_going_on(script):
    return script.deliver().confirm().unmask().cohort.exposed()


def test_substituted_peer_keys_are_refused():
    script = script_at("shares")
    script.list_keys([0], script.keys | {1: SERVER_KEYS + script.keys[1][64:]})
    script[0].refused("the keys listed for client 1 lack its signature")
    assert exposed_by_going_on(script.list_keys([1, 2, 3])) == [{1, 2}]


def test_keys_signed_by_a_colluder_in_a_peers_place_are_refused():
    script = script_at("shares")
    forged = SERVER_KEYS + script.terms.sign_keys(script.cohort.identities[3], 2, SERVER_KEYS)
    script.list_keys(keys=script.keys | {2: forged})
    script[0].refused("the keys listed for client 2 lack its signature")
    script[2].refused("the key list does not hold this client's own keys")
    assert exposed_by_going_on(script) == []


def test_peers_keys_swapped_between_their_places_are_refused():
    script = script_at("shares")
    script.list_keys(keys=script.keys | {1: script.keys[2], 2: script.keys[1]})
    script[0].refused("the keys listed for client 1 lack its signature")
    assert exposed_by_going_on(script) == []


def test_key_list_without_the_client_is_refused():
    script = script_at("shares")
    script.list_keys(keys={i: script.keys[i] for i in (1, 2, 3)})
    script[0].refused("the key list does not hold this client's own keys")
    assert exposed_by_going_on(script) == [{1, 2}]


@pytest.mark.parametrize("copied", ["seal key", "mask key", "seal key as mask key", "own key"])
def test_colluder_that_signs_a_copied_key_is_refused(copied):
    script = script_at("shares")
    seal, mask, other = script.keys[0][:32], script.keys[0][32:64], SERVER_KEYS[:32]
    pair = {
        "seal key": seal + other,
        "mask key": other + mask,
        "seal key as mask key": other + seal,
        "own key": other + other,
    }[copied]
    script.list_keys(keys=script.keys | {3: script.signed_keys(3, pair)})
    script[1].refused("the key list holds a key twice")
    assert exposed_by_going_on(script) == []


def test_copied_mask_key_in_another_encoding_does_not_cancel_a_mask():
    script = script_at("shares")
    mask = script.keys[1][32:64]
    twin = mask[:31] + bytes([mask[31] | 0x80])  # X25519 ignores the top bit
    keys = script.keys | {3: script.signed_keys(3, SERVER_KEYS[:32] + twin)}
    script.list_keys([0, 1, 2], keys).deliver(dealers={0, 1, 2, 3}).confirm().unmask()
    assert script.revealed == {0, 1, 2}
    assert script.cohort.exposed() == []


@pytest.mark.parametrize("key", SMALL_ORDER_KEYS[:3], ids=lambda key: key[:2].hex())
@pytest.mark.parametrize("role", ["seal", "mask"])
def test_small_order_key_is_refused_before_it_is_used(role, key):
    script = script_at("shares")
    pair = key + SERVER_KEYS[32:] if role == "seal" else SERVER_KEYS[:32] + key
    script.list_keys([0, 1, 2], script.keys | {3: script.signed_keys(3, pair)})
    script.deliver(dealers={0, 1, 2, 3})
    script[0].refused("a public key has small order")
    assert (len(script.sealed), script.uploaded) == (0 if role == "seal" else 3, set())
    assert script.cohort.exposed() == []


def test_key_list_of_the_victim_and_a_colluder_is_refused():
    script = script_at("shares")
    script.list_keys([0], {0: script.keys[0], 3: script.keys[3]})
    script[0].refused("only 2 clients advertised keys; 3 are needed")
    assert exposed_by_going_on(script.list_keys([1, 2, 3])) == [{1, 2}]


def test_more_neighbours_than_the_plan_has_are_refused():
    script = Script(Cohort(4, Threat.curious(0, 0))).run_until("input")
    script[0].refused("the key list names more neighbours than the plan has")
    assert not script.sealed


def test_too_few_neighbours_to_hold_a_threshold_of_shares_are_refused():
    script = Script(Cohort(4, Threat.curious(0, 0))).invite()
    script.list_keys([0], {0: script.keys[0], 1: script.keys[1]})
    script[0].refused("only 2 clients advertised keys; 3 are needed")
    assert not script.sealed


def test_different_key_lists_void_the_signatures():
    script = script_at("shares")
    script.list_keys([0], {i: script.keys[i] for i in (0, 1, 3)}).list_keys([1, 2, 3])
    script.deliver([0, 1], {0, 1, 3}).confirm(survivors={0, 1, 3}).unmask()
    script[0].refused("client 1 did not sign these keys and survivors")
    script[1].refused("client 0 did not sign these keys and survivors")
    assert script.cohort.exposed() == []


@pytest.mark.parametrize("dealer", [0, 2], ids=["the client itself", "an unlisted client"])
def test_shares_from_a_client_that_is_no_peer_are_refused(dealer):
    script = script_at("shares")
    script.list_keys([0, 1, 3], {i: script.keys[i] for i in (0, 1, 3)})
    script.ask(0, Delivery(write_table(dict.fromkeys({1, 3, dealer}, JUNK))))
    script[0].refused("shares were delivered from a client that is not a peer")
    assert exposed_by_going_on(script) == []


def test_shares_from_the_colluder_alone_draw_no_input():
    script = script_at("input").deliver([0], dealers={3})
    script[0].refused("only 2 clients dealt shares; 3 are needed")
    assert exposed_by_going_on(script) == [{1, 2}]


@pytest.mark.parametrize("swap", ["flipped", "reflected", "misrouted"])
def test_shares_that_do_not_open_still_give_masks_and_are_never_revealed(swap):
    script = script_at("input")
    sealed = script.sealed
    for dealer in (1, 2):
        sealed[dealer][0] = {
            "flipped": flip(sealed[dealer][0], 20),
            "reflected": sealed[0][dealer],
            "misrouted": sealed[dealer][3],
        }[swap]
    assert exposed_by_going_on(script) == [{0, 1, 2}]
    assert [len(script[i].exchanges[-1][1]) for i in (0, 1)] == [76 + 3 + 2 * 36, 76 + 3 + 4 * 36]


@pytest.mark.parametrize(
    ("survivors", "reason"),
    [
        ({1, 2, 3}, "the survivor list leaves out this client"),
        ({0, 3}, "only 2 clients are listed as survivors; 3 are needed"),
    ],
)
def test_bad_survivor_list_is_not_signed(survivors, reason):
    script = script_at("confirm").confirm(survivors=survivors).unmask()
    script[0].refused(reason)
    assert script.cohort.exposed() == ([{1, 2}] if 1 in survivors else [])


@pytest.mark.parametrize("names", [(0, 1, 1, 2), (0, 3, 3), (1, 0, 2), (0, 1, 4)], ids=str)
def test_survivor_list_with_a_repeat_or_a_stranger_is_not_signed(names):
    script = script_at("confirm")
    script.ask(0, Survivors(b"".join(write_indices([name]) for name in names)))
    script[0].refused("a table repeats a client, is out of order or names a stranger")
    assert script.cohort.exposed() == []


def test_second_survivor_list_is_not_signed():
    script = script_at("confirm").confirm(survivors={0, 1, 2, 3}).confirm([0, 1], {0, 1, 3})
    script[0].ignored("the Survivors message is out of turn for <Client in phase unmask>")
    script.unmask([2]).unmask([0, 1], {0, 1, 2, 3})
    assert list(script.signed) == [write_indices(range(4))]
    assert script.cohort.exposed() == [{0, 1, 2}]


def test_different_survivor_lists_reveal_one_sum_at_most():
    script = script_at("confirm").confirm([0, 1], {0, 1, 3}).confirm([2], {0, 2, 3})
    script.unmask([0, 1, 2])
    script[2].refused("only 2 clients signed the survivor list; 3 are needed")
    assert script.cohort.exposed() == [{0, 1}]


def test_unmasking_for_a_list_that_only_others_signed_is_refused():
    script = Script(Cohort(5)).run_until("confirm")
    script.confirm([0], {0, 1, 2, 3}).confirm([1, 2, 3, 4]).unmask(survivors={0, 1, 2, 3, 4})
    script[0].refused("the survivor list differs from the one that this client signed")
    assert script.cohort.exposed() == [{0, 1, 2, 3, 4}]


def test_asking_for_the_other_share_under_the_first_lists_signatures_is_refused():
    script = script_at("unmask")
    signatures = script.signatures(0, {0, 1, 2, 3})
    script.unmask([0]).unmask([1, 2], {1, 2, 3}, {i: signatures[i] for i in (1, 2, 3)})
    script[1].refused("the survivor list differs from the one that this client signed")
    assert script.cohort.exposed() == []


def test_asking_for_both_shares_in_two_requests_gets_one():
    script = script_at("done").unmask([1, 2], {1, 2, 3})
    script[1].ignored("the Unmask message is out of turn for <Client in phase done>")
    assert script[0] not in script.cohort.knowledge().mask_keys
    assert script.cohort.exposed() == [{0, 1, 2}]


def test_asking_for_both_shares_in_one_request_gets_none():
    script = script_at("unmask")
    signatures = write_table(script.signatures(1, {0, 1, 2, 3}))
    lists = ({0, 1, 2, 3}, {1, 2, 3})
    for index in (1, 2):
        script[index].send(
            b"".join(script.frame(index, Unmask(write_indices(s), signatures)) for s in lists)
        )
        script[index].ignored("a request is one frame")
    assert script.cohort.exposed() == []


def test_signature_from_outside_the_list_is_refused():
    script = script_at("confirm").confirm([0, 1], {0, 1, 2})
    names, view = write_indices({0, 1, 2}), script.terms.view(write_table(script.keys))
    outsider = script.terms.sign_survivors(script.cohort.identities[3], 3, view, names)
    script.unmask([0, 1], signatures=script.signed[names] | {3: outsider})
    script[0].refused("the survivor list is signed by a client that is not on it")
    assert script.cohort.exposed() == []


@pytest.mark.parametrize("source", ["the colluder's", "the one on its keys", "zeros"])
def test_borrowed_signature_is_refused(source):
    script = script_at("confirm").confirm([0, 3])
    signatures = script.signatures(0, {0, 1, 2, 3})
    signatures[1] = {
        "the colluder's": signatures[3],
        "the one on its keys": script.keys[1][64:],
        "zeros": bytes(64),
    }[source]
    script.unmask([0], signatures=signatures)
    script[0].refused("client 1 did not sign these keys and survivors")
    assert script.cohort.exposed() == []


def test_skipping_the_confirm_phase_gets_no_share():
    script = script_at("confirm").unmask()
    script[0].ignored("the Unmask message is out of turn for <Client in phase confirm>")
    assert script.cohort.exposed() == []


def test_input_held_back_until_its_sender_counts_as_dropped_stays_hidden():
    script = script_at("confirm").confirm([1, 2, 3], {1, 2, 3}).unmask([1, 2, 3])
    script.confirm([0], {0, 1, 3}).unmask([0])
    knowledge = script.cohort.knowledge()
    assert script[0] in knowledge.mask_keys and script[0] not in knowledge.seeds
    assert script.cohort.exposed() == [{1, 2}]


def test_survivor_whose_input_was_never_asked_for_keeps_the_sum_masked():
    script = script_at("input").deliver([0, 1, 3]).confirm(survivors={0, 1, 2, 3}).unmask()
    assert script.revealed == {0, 1, 3}
    assert script.cohort.exposed() == []


def test_key_table_cut_inside_a_row_is_refused():
    script = script_at("shares")
    script.ask(0, KeyList(write_table(script.keys)[:-1]))
    script[0].refused("a table does not hold whole rows")
    assert exposed_by_going_on(script.list_keys([1, 2, 3])) == [{1, 2}]
