import pytest

from secagg.protocol.vector import RunningSum
from tests.protocol.conftest import seeded_entropy  # noqa: F401


@pytest.fixture
def opened(monkeypatch):
    """Each unmasked sum and tally, which a server sees whether or not it reports a result."""
    seen, open_sum = [], RunningSum.opened

    def recorded(total, inputs, needed):
        seen.append(open_sum(total, inputs, needed=0))
        return open_sum(total, inputs, needed)

    monkeypatch.setattr(RunningSum, "opened", recorded)
    return seen
