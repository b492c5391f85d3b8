import random

import pytest

from secagg.crypto import entropy


@pytest.fixture(autouse=True)
def seeded_entropy(monkeypatch):
    """Make keys, masks and rings the same in every run, so that no test depends on luck."""
    monkeypatch.setattr(entropy, "random_bytes", random.Random(0).randbytes)
