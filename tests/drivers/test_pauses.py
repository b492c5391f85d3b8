"""How long a server sleeps between attempts, when it gives up, and whom it names."""

import pytest

from secagg import RoundAborted, TooFewClients, UsageError
from secagg.errors import Silence
from secagg.parties.patience import Patience, await_the_silent


def away(*names):
    error = TooFewClients("too few")
    error.awaited = names
    return error


class Waiting:
    """A round whose first attempt failed at the time 1000."""

    def __init__(self, seconds, error):
        self.now = 1000
        self.patience = Patience(seconds, lambda: self.now)
        self.patience.allows(error)

    def pause_after(self, waited, error):
        self.now = 1000 + waited
        return self.patience.pause(error)


def test_pauses_grow_from_under_a_second_to_half_a_minute_and_end_with_the_patience():
    error = away("Ann")
    waiting, waited, pauses = Waiting(3600, error), 0, []
    while waited < 3600:
        pauses.append(waiting.pause_after(waited, error))
        waited += pauses[-1]
        # A client that comes back is not kept waiting for long, next to how long it was away.
        assert 0 < pauses[-1] <= max(0.5, waited / 4)
    assert waited == pytest.approx(3600) and max(pauses) == 30
    assert pauses[:-1] == sorted(pauses[:-1])
    with pytest.raises(TooFewClients, match="Waited 3600 s for Ann"):
        waiting.pause_after(3600, error)


@pytest.mark.parametrize(("seconds", "error"), [(0, away("Ann")), (0.5, away())])
def test_an_error_that_no_wait_followed_is_raised_as_it_is(seconds, error):
    with pytest.raises(TooFewClients, match=r"^too few$"):
        Waiting(seconds, error).pause_after(0, error)


def test_no_wait_follows_the_last_repeat_that_the_nodes_allow():
    error = away("Ann")
    error.exhausted = True
    with pytest.raises(TooFewClients, match=r"too few\n.*repeated"):
        Waiting(60, error).pause_after(0, error)


def test_the_log_names_who_is_missing_whenever_that_changes(caplog):
    waiting = Waiting(60, away("Ann"))
    for waited, names in (0, ["Ann", "Bo"]), (1, ["Ann", "Bo"]), (20, ["Bo"]):
        waiting.pause_after(waited, away(*names))
    first, second = caplog.messages
    assert first.endswith("60 s for Ann; Bo") and second.endswith("40 s for Bo")


@pytest.mark.parametrize(("missing", "end"), [(10, "site 9"), (1010, "site 9 and 1,000 more")])
def test_a_long_list_of_names_is_cut(caplog, missing, end):
    error = away(*(f"site {n}" for n in range(missing)))
    Waiting(60, error).pause_after(0, error)
    assert caplog.messages[0].endswith(end)


@pytest.mark.parametrize(
    ("kind", "why", "awaited"),
    [
        (TooFewClients, Silence("away"), ("0", "2")),
        (TooFewClients, "refused", ()),
        (RoundAborted, Silence("away"), ()),
    ],
)
def test_a_server_waits_only_if_absence_alone_ended_the_round(kind, why, awaited):
    error = kind("failed")
    error.dropped = {2: Silence("away"), 0: why}
    await_the_silent(error, str)
    assert error.awaited == awaited


@pytest.mark.parametrize("seconds", [-1, float("nan"), True, "60"])
def test_patience_is_a_number_of_seconds(seconds):
    with pytest.raises(UsageError, match="patience"):
        Patience(seconds, float)
