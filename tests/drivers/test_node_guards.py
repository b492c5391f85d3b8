"""Guards of nodes, their key files and their coordinator, each met directly and with no driver."""

from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from secagg import Identity, InputError, Refusal, Threat, TooFewClients, UsageError
from secagg.codecs import Setting, Sum
from secagg.parties import keyfiles
from secagg.parties.committee_round import run_committee
from secagg.parties.fedavg.clipping import ClippedUpdateMean, NormLimit
from secagg.parties.fedavg.settings import NodeSettings
from secagg.parties.fedavg.update import NEUTRAL, Update
from secagg.parties.introductions import Attendance, Introduced, Introductions
from secagg.parties.messages import Introduction, NodeTerms
from secagg.parties.rosters import OwnRoster
from secagg.parties.signed_roster import SignedRoster
from secagg.parties.trust import Trust
from secagg.protocol.committee.terms import SenderRoster

STRANGER = Identity.generate()
ROSTER = [Identity.generate().public for _ in range(3)]
NAMES = dict.fromkeys(ROSTER, "clinic")
TERMS = NodeTerms(Threat.malicious(), 3, (), bytes(32), b"")
MODEL = {"w": np.zeros(3)}
CLIPPED = ClippedUpdateMean(MODEL, (), NormLimit(1.0, 16))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (str(STRANGER.public).encode(), " holds a public key"),
        (b"hello", ": a secret identity is"),
        (STRANGER.export().encode("utf-16"), " is not UTF-8"),
        (STRANGER.export().encode("utf-16-le"), " is not UTF-8"),
    ],
    ids=["public", "no key", "UTF-16 with a mark", "UTF-16 with no mark"],
)
def test_a_key_file_of_the_wrong_kind_is_named(tmp_path, content, cause):
    (path := tmp_path / "own.key").write_bytes(content)
    with pytest.raises(UsageError, match=f"own.key{cause}"):
        keyfiles.read_identity(path)


BAD_ROSTERS = {
    "lists no public identity": "# nobody yet\n",
    "line 1: write one identity on a line": f"{ROSTER[0]} {ROSTER[1]}\n",
    "line 2: a signed roster must be alone": f"{ROSTER[0]}\nsecagg-roster-2\n",
    "line 1: this roster has a newer format": f"secagg-roster-3\n{ROSTER[0]}\n",
}


@pytest.mark.parametrize("cause", BAD_ROSTERS)
def test_a_bad_roster_is_refused_with_its_cause(cause):
    with pytest.raises(UsageError, match=cause):
        keyfiles.parse_roster(BAD_ROSTERS[cause], "roster")


def test_a_ledger_that_cannot_be_listed_is_not_taken_for_an_empty_one(tmp_path):
    (path := tmp_path / "roster").write_text(
        keyfiles.roster_text(SignedRoster.sign(NAMES, STRANGER))
    )
    own = OwnRoster(path, ledger := tmp_path / "ledger")
    ledger.touch()
    with pytest.raises(UsageError, match=r"cannot read .*ledger: "):
        own.current()


def test_a_node_must_be_on_its_own_roster():
    with pytest.raises(UsageError, match="not on its own roster"):
        Trust(STRANGER, ROSTER).configured({})


def test_a_node_with_no_identity_is_left_out_under_a_malicious_server():
    reply = msgspec.msgpack.encode(Introduction(TERMS))
    route = SimpleNamespace(handler="train", exchange=lambda requests: [(0, reply)])
    assert Introductions(None).meet([0], route) == ({}, {0: "it has no identity"})


def test_a_committee_round_with_too_few_nodes_asks_nobody():
    committee = [Identity.generate().public for _ in range(2)]
    keys = tuple(who.key for who in committee)
    terms = msgspec.structs.replace(TERMS, committee_keys=keys, min_senders=3)
    serving = {
        who: Introduced(who, terms, node, SenderRoster(ROSTER))
        for node, who in enumerate(committee)
    }
    present = Attendance(terms, {2: ROSTER[0], 3: ROSTER[1], 4: STRANGER.public}, {}, serving)
    with pytest.raises(TooFewClients, match="only 2 nodes can send; 3 are needed") as caught:
        run_committee(Sum(0.0), present, None, b"", {})
    assert caught.value.dropped == {4: "it is not on the committee's roster"}


def test_a_clipped_update_holds_only_arrays_that_were_received():
    with pytest.raises(InputError, match="'other' is not in the model"):
        CLIPPED.check(Update({"other": np.zeros(3)}, 1, {}))


def test_a_neutral_update_is_no_input_to_a_clipped_mean():
    with pytest.raises(InputError, match=NEUTRAL):
        CLIPPED.encoding(Setting(3, 3, b"")).encode(Update({}, 1, None))


def failing(error):
    def train():
        raise error

    return train


def test_a_node_with_no_earlier_weight_passes_its_failure_on():
    settings = NodeSettings(Trust(threat=Threat.malicious(dropout=0.2)))
    with pytest.raises(RuntimeError, match="no data"):
        settings.update(failing(RuntimeError("no data")), CLIPPED, {}, "train")


def test_a_refusal_from_training_does_not_take_the_node_out_of_the_round():
    with pytest.raises(InputError, match="the app failed"):
        NodeSettings().update(failing(Refusal("no data")), CLIPPED, {}, "train")
