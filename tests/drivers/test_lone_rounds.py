"""By default a `Client` pays for an epsilon, and gives an exact value to one set of members."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import secagg
from secagg import BudgetSpent, Client, Identity, Privacy, Refusal, Threat, codecs
from secagg.privacy.ledger import Ledger
from secagg.protocol.same_value import value_digest

SUM = codecs.Sum(0.0)
NOISED = codecs.Histogram(5, bound=1, privacy=Privacy(2, 1e-6, rounds=2))


@pytest.fixture
def people():
    return [Identity.generate() for _ in range(5)]


@pytest.fixture
def state():
    return Path(os.environ["XDG_STATE_HOME"])


def play(people, value=1.0, codec=SUM, context=b"", threat=None, **options):
    """Run a round in which only the first client keeps records."""
    terms = {"threat": threat or Threat.malicious()}
    roster = [me.public for me in people] if people[0] else None
    policy = secagg.Policy(roster, codec, **terms)
    server = secagg.Server(secagg.Round(roster or len(people), codec, context=context, **terms))
    clients = [Client(people[0], policy, value, context=context, **options)] + [
        Client(me, policy, value, context=context, ledger=secagg.privacy.MemoryLedger())
        for me in people[1:]
    ]
    while not server.done:
        for index, request in server.requests():
            server.receive(index, clients[index].respond(request))
        server.advance()
    return server.result.value


def test_a_client_pays_by_default_from_the_budget_that_a_member_would_use(people):
    for _ in range(2):
        play(people, {1: 1}, NOISED)
    with pytest.raises(BudgetSpent):
        play(people, {1: 1}, NOISED)
    policy = secagg.Policy([me.public for me in people], NOISED)
    members = [secagg.Member(me) for me in people]
    with pytest.raises(BudgetSpent):
        secagg.Series(policy.identities).run(
            NOISED, lambda asked: {i: members[i].respond(x, policy, dict) for i, x in asked.items()}
        )


@pytest.mark.parametrize(
    "trick", [{}, {"context": b"round 2"}, {"codec": codecs.Mean(0.0, bound=100)}], ids=str
)
def test_the_server_cannot_get_the_same_value_again(people, trick):
    assert play(people) == 5
    with pytest.raises(Refusal, match="same value before"):
        play(people, **trick)


def test_another_value_or_a_new_label_is_answered(people):
    assert [play(people), play(people, 2.0), play(people, label="May")] == [5, 10, 5]


@pytest.mark.parametrize("second", [1.0, 1.001, 2.0])
def test_under_a_label_no_refusal_depends_on_the_value(people, second):
    play(people, 1.0, label="May")
    with pytest.raises(Refusal, match="under this label before"):
        play(people, second, context=b"another question", label="May")
    assert play(people, second, label="June") == pytest.approx(5 * second, abs=1e-3)


@pytest.mark.parametrize("everyone_first", [True, False])
def test_a_sum_of_everyone_and_one_that_may_lack_someone_exclude_each_other(people, everyone_first):
    first, second = [Threat.malicious(dropout=0), None][:: 1 if everyone_first else -1]
    play(people, threat=first)
    with pytest.raises(Refusal, match="same value before"):
        play(people, threat=second)


def test_a_sum_of_everyone_may_be_repeated_only_on_the_same_roster(people):
    everyone = Threat.malicious(dropout=0)
    assert [play(people, threat=everyone), play(people, threat=everyone)] == [5, 5]
    with pytest.raises(Refusal, match="same value before"):
        play(people[:4], threat=everyone)


def test_a_client_with_no_identity_keeps_its_records_in_a_folder_of_its_own(tmp_path):
    crowd, curious = [None] * 5, Threat.curious()
    play(crowd, threat=curious, ledger=tmp_path)
    with pytest.raises(Refusal, match="same value before"):
        play(crowd, threat=curious, ledger=tmp_path)
    with pytest.raises(secagg.UsageError, match="needs its own budget or ledger folder"):
        play(crowd, {}, NOISED, threat=curious)


def test_the_record_does_not_show_that_two_clients_hold_one_value(people, state):
    play(people, threat=Threat.malicious(dropout=0))
    play(people[::-1], threat=Threat.malicious(dropout=0))
    (path,) = (state / "secagg").iterdir()
    with closing(sqlite3.connect(path)) as db:
        cells = [cell for row in db.execute("SELECT * FROM spent") for cell in row]
    assert len(set(cells)) == 4 and value_digest(SUM, 1.0)[:16] not in path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("options", [{}, {"committee": 2}])
def test_simulations_repeat_and_leave_the_state_folder_alone(people, state, options):
    for _ in range(3):
        secagg.simulate(SUM, [1.0] * 5, identities=people, **options)
        secagg.simulate(NOISED, [{}] * 5, identities=people, **options)
    assert not state.exists()


TABLE = pd.DataFrame({"a": [1.0, np.nan, 3.0], "b": [4.0, 5.0, 6.0]})
UNION, COUNTS = codecs.BitmapUnion(9), codecs.Histogram(9, bound=9)


@pytest.mark.parametrize(
    ("codec", "value", "same", "other"),
    [
        (SUM, np.array([0.1, 0.0]), np.array([0.1, -0.0], "f4"), np.array([0.0, 0.1])),
        (SUM, [1, 2], np.array([1.0, 2.0]), [1, 3]),
        (SUM, np.array([1 + 2j]), np.array([1 + 2j], "c8"), np.array([1 + 3j])),
        (SUM, 2**40, np.int64(2**40), 2**40 + 1),
        (SUM, np.eye(3)[::-1], np.asfortranarray(np.eye(3)[::-1]), np.eye(3)),
        (SUM, {"a": 1.0, "b": 2.0}, {"b": 2.0, "a": 1.0}, {"a": 2.0, "b": 1.0}),
        (SUM, codecs.Weighted(1.0, 5), codecs.Weighted(1.0, 6), codecs.Weighted(2.0, 5)),
        (SUM, TABLE["b"], TABLE["b"][::-1], TABLE["b"] + 1),
        (UNION, {1, 2}, np.array([2, 1, 2]), {1, 3}),
        (codecs.SketchUnion(9), {0, 7}, [np.uint8(7), 0, 0], {7}),
        (codecs.SketchUnion(9), {-1, 2}, np.array([2, -1]), {2}),
        (codecs.SketchUnion(9), {2**63}, np.array([2**63], np.uint64), {-(2**63)}),
        (codecs.SketchUnion(9), {"a", 1}, [np.int8(1), np.str_("a")], {b"a", 1}),
        (COUNTS, {1: 2, 3: 0}, pd.Series({1: 2}), {2: 2}),
        (codecs.PooledMoments(["a", "b"]), TABLE, TABLE.iloc[::-1, ::-1], TABLE[1:]),
        (SUM, {(1, 2): "a", (3,): "b"}, {(3,): "b", (1, 2): "a"}, {(1, 2): "a"}),
    ],
)
def test_what_counts_as_the_same_value(codec, value, same, other):
    assert value_digest(codec, value) == value_digest(codec, same) != value_digest(codec, other)


def test_a_ledger_stays_where_it_is_when_the_program_changes_directory(
    people, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    ledger = Ledger("records", people[0])
    play(people, ledger=ledger)
    monkeypatch.chdir(tmp_path / "records")
    with pytest.raises(Refusal, match="same value before"):
        play(people, ledger=ledger)
