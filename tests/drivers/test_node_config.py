"""Each key of a node's config takes effect, and a node that could not take part says so at once."""

import numpy as np
import pytest

from secagg import Identity, Privacy, Threat, UsageError
from secagg.parties.keyfiles import roster_text
from secagg.parties.settings import stated_privacy
from secagg.parties.signed_roster import SignedRoster
from secagg.parties.trust import Trust

ME, AUTHORITY = Identity.generate(), Identity.generate()
OTHERS = {Identity.generate().public: name for name in ("Ann", "Bo")}
EVERYONE = {ME.public: "me", **OTHERS}
WITHOUT_ME = SignedRoster.sign(OTHERS, AUTHORITY)
WITH_ME = SignedRoster.sign(EVERYONE, AUTHORITY, after=WITHOUT_ME.seal)
CURIOUS = Trust(threat=Threat.curious())


@pytest.fixture
def config(tmp_path):
    """Write the identity and each named list to a file, and return the config that names them."""

    def written(**lists):
        texts = {"identity": ME.export()} | {key: roster_text(keys) for key, keys in lists.items()}
        for key, text in texts.items():
            (tmp_path / f"{key}.txt").write_text(text)
        return {f"secagg-{key}": str(tmp_path / f"{key}.txt") for key in texts}

    return written


@pytest.mark.parametrize(
    ("name", "default", "value"),
    [
        ("min_contributors", 3, 2),
        ("min_senders", None, 50),
        ("fixed_roster", False, True),
        ("ledger", None, "records"),
        ("label", "", "second try"),
    ],
)
def test_a_key_takes_the_place_of_its_default(name, default, value):
    assert getattr(CURIOUS.configured({"partition-id": 7}), name) == default
    assert getattr(CURIOUS.configured({f"secagg-{name.replace('_', '-')}": value}), name) == value


def test_a_limit_in_the_config_leaves_the_other_limit_as_it_was():
    trust = CURIOUS.configured({"secagg-max-values": 10, "secagg-max-work": 20})
    limits = trust.configured({"secagg-max-work": 30}).member_limits
    assert limits == {"max_values": 10, "max_work": 30}


@pytest.mark.parametrize(
    ("in_code", "stated", "threat"),
    [
        (Threat.malicious(), {"threat": "curious"}, Threat.curious()),
        (Threat.curious(dropout=0.2), {"threat": "malicious"}, Threat.malicious()),
        (Threat.curious(), {"dropout": 0.2}, Threat.curious(dropout=0.2)),
        (Threat.malicious(0.1), {"colluders": 4}, Threat.malicious(colluders=4)),
        (Threat.malicious(colluders=4), {"colluding": 0.1}, Threat.malicious(0.1)),
    ],
)
def test_the_stated_threat_takes_precedence(in_code, stated, threat):
    config = {f"secagg-{key}": value for key, value in stated.items()}
    assert Trust(ME, [*EVERYONE], in_code).configured(config).threat == threat


def test_the_ledger_lies_beside_the_identity_unless_code_or_config_names_one(config, tmp_path):
    files = config(roster=EVERYONE)
    assert Trust().configured(files).ledger == tmp_path.resolve() / "identity.sent"
    assert Trust(ledger="code").configured(files).ledger == "code"
    assert Trust(ledger="code").configured(files | {"secagg-ledger": "own"}).ledger == "own"


@pytest.mark.parametrize(
    "trust",
    [
        Trust(),
        Trust(ME),
        Trust(roster=[*EVERYONE]),
        Trust(committee=[*OTHERS], threat=Threat.curious()),
        Trust(ME, committee=[*EVERYONE]),
    ],
)
def test_a_node_that_lacks_its_identity_or_roster_is_told_so(trust):
    with pytest.raises(UsageError, match="needs secagg-identity and secagg-roster"):
        trust.configured({})


def test_only_against_a_malicious_server_must_a_node_be_on_its_roster(config):
    files = config(roster=OTHERS)
    assert CURIOUS.configured(files).roster == tuple(OTHERS)
    for trust, stated in (Trust(), files), (Trust(ME, [*OTHERS]), {}):
        with pytest.raises(UsageError, match="not on its own roster"):
            trust.configured(stated)


def test_a_committee_member_reads_the_roster_of_senders_and_a_sender_does_not(config):
    sender = Trust().configured(config(committee=OTHERS) | {"secagg-roster": "absent.txt"})
    assert (sender.committee, sender.serves, sender.roster) == (tuple(OTHERS), False, ())
    member = Trust().configured(config(committee=EVERYONE, roster=OTHERS))
    assert (member.serves, member.roster) == (True, tuple(OTHERS))


def test_a_relayed_roster_admits_a_newcomer_who_remembers_it(config, tmp_path):
    files = config(roster=WITHOUT_ME)
    trust = Trust().configured(files)
    with pytest.raises(UsageError, match="not on its own roster"):
        trust.updated()
    assert trust.updated(roster_text(WITH_ME)).roster == tuple(EVERYONE)
    assert len(list((tmp_path / "identity.sent").glob("roster-*"))) == 2
    assert Trust().configured(files).roster == tuple(EVERYONE)


def test_a_roster_file_may_be_named_in_code(config):
    trust = Trust(ME, roster_file=config(roster=EVERYONE)["secagg-roster"])
    assert trust.configured({}).roster == tuple(EVERYONE)


@pytest.mark.parametrize(
    ("key", "advice"), [("secagg_Droput", "'secagg-dropout'"), ("secagg-router-ip", "remove it")]
)
def test_a_mistyped_key_gets_a_suggestion_only_if_one_is_close(key, advice):
    with pytest.raises(UsageError, match=advice):
        CURIOUS.configured({key: 0.1})


def test_the_fewest_contributors_are_a_whole_number_from_two():
    assert type(Trust(min_contributors=np.float32(4)).min_contributors) is int
    with pytest.raises(UsageError, match=r"^min_contributors must"):
        Trust(min_contributors=1)


def test_a_stated_epsilon_is_for_one_round_unless_rounds_are_stated():
    assert stated_privacy(2, 1e-6) == Privacy(2, 1e-6, rounds=1)
    assert stated_privacy(2, 1e-6, 30) == Privacy(2, 1e-6, rounds=30)
