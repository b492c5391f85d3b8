"""What a node says of itself, what it keeps to, and whom a coordinator then lets take part."""

import hashlib
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from secagg import Budget, Identity, Privacy, Reason, Threat
from secagg.codecs import ClippedMean
from secagg.crypto.hashing import digest
from secagg.parties import keyfiles
from secagg.parties.admission import task_context
from secagg.parties.introductions import Attendance
from secagg.parties.messages import Hello, Introduction
from secagg.parties.node import Node
from secagg.parties.patience import is_silence
from secagg.parties.signed_roster import SignedRoster
from secagg.parties.trust import Trust
from tests.drivers.federation import RUN_CONFIG, Federation, identities, is_hello, trusts

ANY_PART = Threat.malicious(colluders=1, dropout=0.2)


def introduction(trust, **options):
    said = Node(trust, ("test", b"")).introduce(Hello(bytes(32)), RUN_CONFIG, b"", **options)
    return msgspec.msgpack.decode(said, type=Introduction)


def test_a_context_is_the_documented_hash_of_the_payload_and_the_senders_context():
    parts = (hashlib.sha256(part).digest() for part in (b"payload", b"context"))
    assert task_context(b"payload", b"context") == digest("task-context", *parts)


@pytest.mark.parametrize(
    ("threat", "options", "listed"),
    [
        (Threat.malicious(colluders=1), {}, 5),
        (ANY_PART, {}, 0),
        (ANY_PART, {"whole_roster": True}, 5),
    ],
)
def test_a_node_lists_its_roster_unless_it_accepts_any_part_of_it(threat, options, listed):
    said = introduction(trusts(5, threat=threat)[0], **options)
    assert (len(said.terms.roster_keys), said.senders) == (listed, ())


def test_the_terms_of_most_nodes_are_adopted_and_a_dissenter_is_asked_anew():
    settings = trusts(3)
    federation = Federation([replace(settings[0], min_contributors=2), *settings[1:]])
    present = federation.attendance()
    assert (present.terms.min_contributors, list(present.clients)) == (3, [1, 2])
    assert (list(present.left_out), present.serving) == ([0], {})
    federation.join(0, settings[0])
    assert list(federation.attendance().clients) == [0, 1, 2]
    assert list(federation.exchanges[-1]) == [0]


def test_a_stranger_who_copies_the_terms_is_left_out():
    settings = trusts(3)
    federation = Federation([*settings, replace(settings[0], identity=identities(1)[0])])
    assert list(federation.attendance().left_out) == [3]


@pytest.mark.parametrize(("renumbers", "stays", "leaves"), [(True, 3, 0), (False, 0, 3)])
def test_of_two_nodes_with_one_identity_the_newer_counts_only_if_it_may_be_a_restart(
    renumbers, stays, leaves
):
    settings = trusts(3)
    federation = Federation([*settings, settings[0]])
    federation.renumbers = renumbers
    present = federation.attendance()
    assert list(present.left_out) == [leaves] and f"node {stays}" in present.left_out[leaves]


def test_each_handler_is_asked_once_and_a_silent_node_each_time():
    federation = Federation(trusts(3))
    federation.fail([2], is_hello)
    for federation.handler in ("train", "train", "evaluate"):
        assert is_silence(federation.attendance().left_out[2])
    assert [list(asked) for asked in federation.exchanges] == [[0, 1, 2], [2], [0, 1, 2]]
    assert federation.exchanges[0][0].roster == ""
    federation.coordinator.introductions.forget([0, 2])
    federation.attendance()
    assert list(federation.exchanges[-1]) == [0, 2]


def test_a_sample_keeps_only_its_own_nodes_and_faults():
    present = Attendance(None, {0: None, 1: None}, {2: "away", 3: "away"}, {})
    assert present.among([1, 2]) == Attendance(None, {1: None}, {2: "away"}, {})


def test_a_signed_roster_that_the_server_relays_admits_a_new_node(tmp_path):
    authority, everyone = Identity.generate(), identities(4)
    names = {me.public: "clinic" for me in everyone}
    first = SignedRoster.sign(dict(list(names.items())[:3]), authority)
    (path := tmp_path / "roster").write_text(keyfiles.roster_text(first))
    settings = [Trust(me, list(first), ledger=tmp_path, roster_file=path) for me in everyone]
    federation = Federation(settings, roster=SignedRoster.sign(names, authority, first.seal))
    assert federation.run().value == 15


def test_the_servers_roster_keeps_out_a_node_that_its_peers_would_accept():
    settings = trusts(4, threat=ANY_PART)
    federation = Federation(settings, roster=settings[0].roster[:3])
    assert list(federation.attendance().left_out) == [3]


def test_a_stranger_that_lists_senders_but_is_on_no_committee_is_kept_out():
    [stranger], [sender] = trusts(1), identities(1)
    federation = Federation([stranger], roster=[sender.public])
    own = federation.connected[0]

    def introduce(hello, *rest):
        said = msgspec.msgpack.decode(Node.introduce(own, hello, *rest), type=Introduction)
        said.senders = (sender.public.key,)
        return msgspec.msgpack.encode(said)

    own.introduce = introduce
    present = federation.attendance()
    assert (list(present.left_out), present.serving) == ([0], {})


@pytest.mark.parametrize("named", [True, False], ids=["with identities", "without"])
def test_nodes_that_share_a_ledger_each_refuse_an_old_task_until_the_label_changes(tmp_path, named):
    terms = {"threat": Threat.curious(dropout=0.2), "ledger": tmp_path}
    settings = trusts(3, **terms) if named else [Trust(**terms)] * 3
    assert Federation(settings).run().value == 7
    assert any(tmp_path.iterdir())
    restarted = Federation(settings)
    if named:  # the record follows an identity to another address
        for node in range(3):
            restarted.join(node + 3, restarted.leave(node))
    assert list(restarted.abort().dropped.values()) == [Reason.REPEATED_TASK.sentence] * 3
    assert Federation([replace(trust, label="again") for trust in settings]).run().value == 7


@pytest.mark.parametrize("saving", [False, True], ids=["kept", "restored for each message"])
def test_a_node_pays_from_the_budget_that_it_was_given(saving):
    first, *others = trusts(3)
    codec = ClippedMean(np.zeros(2), 1.0, privacy=Privacy(8, 1e-5))
    poor = replace(first, budget=Budget(None, 0.1, 1e-5))
    federation = Federation([poor, *others], codec, saving=saving)
    federation.values = dict.fromkeys(range(3), np.ones(2))
    assert federation.abort().dropped == {0: Reason.BUDGET_SPENT.sentence}
