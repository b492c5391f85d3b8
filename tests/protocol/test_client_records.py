"""What a `Client` records and pays before its input leaves, and which values it takes as one."""

import numpy as np
import pandas as pd
import pytest

from secagg import (
    Budget,
    Client,
    Identity,
    Policy,
    Privacy,
    Refusal,
    Round,
    Server,
    Threat,
    UsageError,
)
from secagg.codecs import BitmapUnion, PooledMoments, Sum
from secagg.privacy import MemoryLedger
from secagg.protocol.client_state import read_state, write_state
from secagg.protocol.same_value import value_digest
from tests.protocol.harness import MALICIOUS, NoLedger, Words
from tests.reference.primitives import H, T

VALUE = [1, 2, 3, 4]


class Priced(Words):
    privacy, cost = Privacy(2, 1e-6), 0.01


class Spying(MemoryLedger):
    def __init__(self):
        super().__init__()
        self.entries = []

    def spend(self, secret, use, refusal):
        self.entries.append((secret, use))
        super().spend(secret, use, refusal)


class Peers:
    """Client 0 is under test, and the others only bring a round to its input phase."""

    def __init__(self, size=4, codec=None, threat=MALICIOUS):
        self.identities = [Identity.generate() for _ in range(size)]
        self.me, self.roster = self.identities[0], [me.public for me in self.identities]
        self.policy = Policy(self.roster, codec or Words(), threat=threat)

    def ready(self, value=VALUE, **options):
        """Return a new client and the request for its input."""
        policy = self.policy
        server = Server(Round(self.roster, policy.codec, threat=policy.threat))
        others = (Client(me, policy, ledger=NoLedger()) for me in self.identities[1:])
        clients = [Client(self.me, policy, value, **options), *others]
        while server.phase != "input":
            for index, request in server.requests():
                server.receive(index, clients[index].respond(request))
            server.advance()
        return clients[0], server.request(0)

    def send(self, value=VALUE, **options):
        client, request = self.ready(value, **options)
        return client.respond(request)

    def restored(self, saved, value=VALUE, **options):
        client = Client.restore(saved, self.me, self.policy, **options)
        client.provide(value)
        return client


def test_a_value_is_given_once_where_the_clients_may_differ():
    peers, ledger = Peers(), MemoryLedger()
    peers.send(ledger=ledger)
    peers.send([4, 3, 2, 1], ledger=ledger)
    with pytest.raises(Refusal, match="given the same value before"):
        peers.send(ledger=ledger)


@pytest.mark.parametrize("restored", [False, True])
def test_a_label_is_answered_once_whatever_the_value(restored):
    peers, ledger = Peers(), MemoryLedger()
    peers.send(ledger=ledger, label="week 1")
    client, request = peers.ready([9, 9, 9, 9], ledger=ledger, label="week 1")
    if restored:
        client = peers.restored(client.save(), [9, 9, 9, 9], ledger=ledger, label="week 1")
    with pytest.raises(Refusal, match="answered under this label before"):
        client.respond(request)


@pytest.mark.parametrize(
    ("size", "threat", "whole"),
    [
        (3, Threat.malicious(), True),
        (3, Threat.malicious(dropout=0), True),
        (4, Threat.malicious(), False),
        (3, Threat.malicious(colluders=1), False),
    ],
    ids=["all-needed", "no-dropout", "one-may-drop", "any-part"],
)
@pytest.mark.parametrize("label", ["", "task"])
def test_an_entry_is_keyed_and_allows_a_repeat_only_on_a_whole_roster(size, threat, whole, label):
    peers, ledger = Peers(size, threat=threat), Spying()
    peers.send(ledger=ledger, label=label)
    key, hashed = ledger.value_key(), value_digest(Words(), VALUE)
    secret = T("spent-label", key, b"task") if label else T("spent-value", key, hashed)
    roster = H("value-roster", *sorted(peer.key for peer in peers.roster))
    assert ledger.entries == [(secret, roster if whole else None)]


@pytest.mark.parametrize("original_first", [True, False])
def test_a_saved_client_and_its_copy_mask_one_input_between_them(original_first):
    peers, ledger = Peers(), MemoryLedger()
    original, request = peers.ready(ledger=ledger)
    copy = peers.restored(original.save(), [9, 9, 9, 9], ledger=ledger)
    first, second = (original, copy) if original_first else (copy, original)
    first.respond(request)
    with pytest.raises(Refusal):
        second.respond(request)


def test_a_client_that_is_paid_for_and_never_saved_records_nothing(tmp_path):
    budget = Budget(None, 2, 1e-6)
    client, request = Peers(3, Priced()).ready(ledger=tmp_path, budget=budget)
    assert client.clipped == 0
    client.respond(request)
    assert budget.spent == pytest.approx(0.01)
    assert not list(tmp_path.iterdir())


def test_a_budget_pays_for_one_input_under_one_key():
    peers, budget = Peers(3, Priced()), Budget(None, 2, 1e-6)
    client, request = peers.ready()
    first, second = (
        peers.restored(client.save(), ledger=MemoryLedger(), budget=budget) for _ in range(2)
    )
    first.respond(request)
    with pytest.raises(Refusal, match="paid for an input under these keys"):
        second.respond(request)


def test_by_default_the_budget_is_that_of_the_identity_in_the_ledger(tmp_path):
    peers = Peers(3, Priced())
    peers.send(ledger=tmp_path)
    name = H("ledger", peers.me.sign("ledger", b"budget")).hex()
    assert Budget(tmp_path / f"{name}.budget", 2, 1e-6).spent == pytest.approx(0.01)


@pytest.mark.parametrize("peer", [0, 3], ids=["itself", "a-stranger"])
def test_a_saved_client_has_only_the_others_as_peers(peer):
    state = read_state(Peers(3).ready()[0].save())
    state.peers[peer] = state.peers[1]
    with pytest.raises(UsageError, match="malformed"):
        read_state(write_state(state))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": [1], "b": [2]}, {"b": [2], "a": [1]}),
        ({1: [1.0], "b": [2.0]}, {"b": [2.0], 1: [1.0]}),
        (np.array([2**24]), np.array([2.0**24])),
        (np.array([2.0**30 + 1]), np.array([2.0**30], np.float32)),
        (np.array([0.0]), np.array([-0.0])),
        ({1: "x", "b": "x"}, {"b": "x", 1: "x"}),
    ],
)
def test_the_same_numbers_in_another_form_are_the_same_value(one, other):
    assert value_digest(Words(), one) == value_digest(Words(), other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": np.ones(2)}, {"b": np.ones(2)}),
        (np.array([2**60]), np.array([2**60 + 1])),
        (np.array([1e-9]), np.array([2e-9])),
        ("x", "y"),
        ({"x": lambda: 0}, {"y": lambda: 0}),
    ],
)
def test_other_numbers_or_names_are_another_value(one, other):
    assert value_digest(Words(), one) != value_digest(Words(), other)


def test_a_union_is_recorded_by_its_items_in_any_order():
    peers, ledger = Peers(codec=BitmapUnion(9)), MemoryLedger()
    peers.send([1, 2], ledger=ledger)
    with pytest.raises(Refusal, match="given the same value before"):
        peers.send([2, 1], ledger=ledger)


def test_pooled_rows_are_the_same_value_in_any_order_and_under_any_index():
    codec, table = PooledMoments(["a", "b"]), pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    shuffled = pd.DataFrame({"b": [4.0, 3.0], "a": [2.0, 1.0]}, index=[7, 8])
    assert value_digest(codec, table) == value_digest(codec, shuffled)
    assert value_digest(codec, table) != value_digest(codec, table + 1)
    assert value_digest(Words(), table) != value_digest(Words(), table[::-1].set_axis([0, 1]))


def test_a_client_of_the_first_version_finishes_under_the_first_defaults():
    peers = Peers(3, Sum(0.0).with_first_defaults())
    client, request = peers.ready(1.0)
    state = read_state(client.save())
    state.first_defaults = True
    restored = Client.restore(write_state(state), peers.me, Policy(peers.roster, Sum(0.0)))
    restored.provide(1.0)
    assert restored.respond(request) == peers.restored(
        client.save(), 1.0, ledger=NoLedger()
    ).respond(request)
