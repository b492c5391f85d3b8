"""No test or doctest may write a ledger into the developer's home, or depend on a GPU."""

import os
import tempfile

import pytest

# For what runs outside any one test: imports, and fixtures of a wider scope.
_SHARED = tempfile.TemporaryDirectory(prefix="secagg-state-")
os.environ["XDG_STATE_HOME"] = _SHARED.name
# Tests compare gradients at the CPU's precision. `make gpu` checks the GPU.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(autouse=True)
def own_state_folder(monkeypatch):
    """Seeded identities and keys are the same in every test, so tests must not share a ledger."""
    monkeypatch.setenv("XDG_STATE_HOME", os.path.join(_SHARED.name, os.urandom(8).hex()))
