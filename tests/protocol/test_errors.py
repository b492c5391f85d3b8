import pickle

import pytest

import secagg
from secagg import errors

PARENTS = {
    "UsageError": "SecAggError",
    "InputError": "UsageError",
    "MissingExtra": "UsageError",
    "PeerError": "SecAggError",
    "BadMessage": "PeerError",
    "Refusal": "PeerError",
    "RoundAborted": "SecAggError",
    "TooFewClients": "RoundAborted",
    "CorruptRound": "RoundAborted",
    "CapacityExceeded": "RoundAborted",
}


@pytest.mark.parametrize(("name", "parent"), PARENTS.items())
def test_error_says_whose_fault_it_was_and_survives_a_process_boundary(name, parent):
    kind = getattr(secagg, name)
    error = kind("Noise", "noise") if kind is errors.MissingExtra else kind("why")
    assert kind.__bases__[0] is getattr(secagg, parent)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (kind, str(error))


@pytest.mark.parametrize("missing", [0, 1], ids=["committee", "senders"])
def test_a_roster_that_is_no_list_is_a_usage_error(missing):
    rosters = [[secagg.Identity.generate().public for _ in range(3)] for _ in range(2)]
    rosters[missing] = None
    with pytest.raises(secagg.UsageError, match="is a list of public identities, not NoneType"):
        secagg.CommitteeServer(*rosters, secagg.codecs.Sum(0.0), min_senders=3)
