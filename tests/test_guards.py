"""Guards against misuse and damage that no scenario elsewhere meets. `make mutation` finds them."""

import copy
import pickle
import sqlite3
import struct
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

import secagg
from secagg import BadMessage, Budget, InputError, Refusal, UsageError
from secagg.codecs import ClippedSum, Setting, Sum
from secagg.parties import keyfiles, messages
from secagg.parties.fedavg.clipping import ClippedUpdateMean, NormLimit
from secagg.parties.fedavg.update import Update
from secagg.parties.node import Node
from secagg.parties.patience import checked_patience
from secagg.parties.trust import Trust, own_settings
from secagg.privacy.ledger import Ledger
from secagg.protocol.committee.proposal import Proposal
from secagg.protocol.committee.terms import CommitteeTerms, SenderRoster, encoding_for

IDENTITIES = [secagg.Identity.generate() for _ in range(3)]
ME, ROSTER = IDENTITIES[0], [me.public for me in IDENTITIES]
EXACT = Sum(np.zeros(4, np.int32))
POLICY = secagg.Policy(ROSTER, EXACT)
PRIVACY = secagg.Privacy(2, 1e-6)
PROVED, LONGER = (ClippedSum(np.zeros(size), 1, privacy=PRIVACY) for size in (4, 999))


def budget(path=None):
    return Budget(path, 2, 1e-6)


def proposal(codec):
    return Proposal(ROSTER[:2], SenderRoster(ROSTER), codec, 3, None, b"", {})


MISUSES = {
    "wanted": lambda: Proposal(ROSTER[:2], None, PROVED, None, None, b"", {}),
    "exact sum needs a roster": lambda: Proposal(ROSTER[:2], None, EXACT, 3, 3, b"", {}),
    "roster of senders lists 1 to": lambda: SenderRoster([]),
    "a sender needs its own Identity": lambda: secagg.Sender(ME.public, ROSTER),
    "member needs its own Identity": lambda: secagg.CommitteeMember(ME.public, ROSTER),
    "label must be a string": lambda: secagg.Client(ME, POLICY, label=7),
    "budget must be a Budget": lambda: secagg.Member(ME, budget=2.0),
    "takes the place of colluding": lambda: secagg.Threat("malicious", 0.2, None, 1),
    "2 to .* members": lambda: secagg.CommitteeServer(ROSTER[:1], ROSTER, PROVED),
    "lanes are not those": lambda: proposal(Sum(0.0)).encoding_of(proposal(EXACT).terms),
    "copy of a committee member": lambda: copy.copy(secagg.CommitteeMember(ME, ROSTER)),
    "copy of a Member": lambda: copy.copy(secagg.Member(ME)),
    "needs a Policy": lambda: secagg.Member(ME).respond(b"", EXACT, lambda: 0),
    "must be a function": lambda: secagg.Member(ME).respond(b"", POLICY, 0),
    "ledger must be a folder": lambda: secagg.Member(ME, ledger=7),
    "in memory cannot be copied": lambda: pickle.dumps(budget()),
    "needs a path": lambda: budget(7),
    "name must be a string": lambda: budget().account(7),
    "id must be bytes": lambda: budget().charge("round", 0.01),
    "epsilon must be a number": lambda: Budget(None, 1e7, 1e-6),
    "delta must be below 1": lambda: Budget(None, 2, 1),
    "needs its own budget": lambda: Ledger(None, None).budget(PRIVACY),
    "privacy must be Privacy": lambda: ClippedSum(np.zeros(4), 1, privacy=2),
    "share must be at most 1": lambda: PRIVACY.part(1.5),
    "patience must be": lambda: checked_patience(-1),
    "must be of type": lambda: own_settings({"secagg-identity": 7}, "identity"),
    "no nodes to invite": lambda: secagg.Turns(3).invite(1, [], 1),
    "listed already": lambda: keyfiles.parse_roster(f"{ME.public}\n" * 2, "roster"),
    "only part of an identity": lambda: keyfiles.parse_roster(str(ME.public)[16:], "roster"),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_a_misuse_is_refused_with_its_cause(cause):
    with pytest.raises(UsageError, match=cause):
        MISUSES[cause]()


@pytest.mark.parametrize(
    ("codec", "changes", "cause"),
    [
        (EXACT, {"least": 4}, "most senders are impossible"),
        (EXACT, {"noise": proposal(LONGER).terms.summons.noise}, "noise are impossible"),
        (EXACT, {"noise": struct.pack("<QBd", 1, 9, 1.0)}, "kind of noise is unknown"),
        (PROVED, {"claim": b"short"}, "claim .* is malformed"),
    ],
)
def test_a_summons_of_no_possible_round_is_refused(codec, changes, cause):
    with pytest.raises(UsageError, match=cause):
        CommitteeTerms(replace(proposal(codec).terms.summons, **changes))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("noise", [], "states no `noise`"),
        ("squared_norm", None, "states no `squared_norm`"),
        ("squared_norm", 0, "must be positive"),
    ],
)
def test_a_private_codec_must_state_its_noise_and_its_norm(monkeypatch, name, value, cause):
    encoding = PROVED.encoding(Setting(3, 1, b"", 2))
    monkeypatch.setattr(type(encoding), name, property(lambda _: value), raising=False)
    monkeypatch.setattr(PROVED, "encoding", lambda _: encoding)
    with pytest.raises(UsageError, match=cause):
        encoding_for(PROVED, b"", 2, 3)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("UPDATE accounts SET spent = 'text'", "is damaged"),
        ("UPDATE accounts SET spent = 0.001", "is damaged"),
        ("UPDATE charges SET rho = 'text'", "is damaged"),
        ("PRAGMA application_id = 7", "is not a"),
        ("PRAGMA user_version = 99", "has format 99"),
    ],
)
def test_a_damaged_budget_pays_for_nothing(tmp_path, damage, cause):
    budget(path := tmp_path / "budget").charge(b"round", 0.01)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(damage)
    with pytest.raises(UsageError, match=cause):
        budget(path).charge(b"round", 0.01)


def test_a_write_that_the_database_refuses_is_an_error(tmp_path):
    own = budget(path := tmp_path / "budget")
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("DROP TABLE seal")
    with pytest.raises(UsageError, match="no such table"):
        own.charge(b"round", 0.01)


def test_no_charge_follows_a_write_that_rolled_its_transaction_back():
    own = budget()
    with suppress(UsageError), own.transaction():
        own._accounts._db.execute("ROLLBACK")  # as SQLite does when the disk is full
        with pytest.raises(UsageError, match="an earlier write"):
            own.charge(b"round", 0.01)
    assert own.spent == 0


def test_a_budget_that_another_process_keeps_locked_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("secagg.privacy.database._LOCK_SECONDS", 0)
    own = budget(path := tmp_path / "budget")
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("BEGIN EXCLUSIVE")
        with pytest.raises(UsageError, match="keeps it locked"):
            own.charge(b"round", 0.01)


def test_a_forked_process_shares_neither_memory_nor_a_transaction(tmp_path):
    in_memory, on_disk = budget(), budget(tmp_path / "budget")
    with on_disk.transaction(), patch("os.getpid", lambda: 0):
        with pytest.raises(UsageError, match="cannot be shared between processes"):
            in_memory.charge(b"round", 0.01)
        with pytest.raises(UsageError, match="forked inside a transaction"):
            on_disk.charge(b"round", 0.01)


@pytest.mark.parametrize(("spoil", "cause"), [(Path.touch, "damaged"), (Path.mkdir, "cannot read")])
def test_a_ledgers_unusable_secret_is_named(tmp_path, spoil, cause):
    spoil(tmp_path / "client.secret")
    with pytest.raises(UsageError, match=cause):
        Ledger(tmp_path, None).value_key()


def test_a_sender_node_plays_no_other_role():
    node = Node(Trust(ME, committee=ROSTER[1:], min_senders=3), ("test", b"1"), {})
    with pytest.raises(Refusal, match="member"):
        node.serve(None)
    with pytest.raises(Refusal, match="only in its committee's rounds"):
        node.answer(messages.Step(b""), None, None, context=b"", task=None)


def test_a_ledger_that_cannot_be_created_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="cannot create"):
        Ledger(tmp_path / "file" / "ledger", ME)._make_folder()


def test_a_text_past_its_limit_is_refused(tmp_path):
    (path := tmp_path / "roster").write_text("x" * 11)
    with pytest.raises(UsageError, match="larger than the limit"):
        keyfiles.read_text(path, 10)


def test_a_record_that_does_not_decode_is_a_bad_message():
    with pytest.raises(BadMessage, match="malformed"):
        messages.decode(msgspec.msgpack.Decoder(int), b"\xc1")


def test_a_clipped_update_needs_floats_of_the_shape_received():
    limit = NormLimit(1.0, 16)
    with pytest.raises(Refusal, match="no array of finite floats"):
        ClippedUpdateMean({"steps": np.array(7)}, (), limit)
    with pytest.raises(InputError, match="has shape"):
        ClippedUpdateMean({"w": np.zeros(3)}, (), limit).check(Update({"w": np.zeros(1)}, 1, None))
