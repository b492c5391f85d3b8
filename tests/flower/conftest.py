import importlib
import os
import tempfile
from pathlib import Path

import pytest

# Flower reads these when it is imported.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

EXAMPLE = Path(__file__).parents[2] / "examples" / "flower"


class Clock:
    """Stands in for the `time` module, so that an hour's patience passes in a few attempts."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += 600


@pytest.fixture(autouse=True)
def flower_process(tmp_path, monkeypatch):
    from flwr.supercore.task_identity import TaskIdentity

    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flwr"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("secagg.drivers.waiting.time", Clock())
    for name, value in {"_run_id": 7, "_node_id": 1, "_task_id": 1}.items():
        monkeypatch.setattr(TaskIdentity, name, value)


@pytest.fixture
def twins(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("plain"), importlib.import_module("secure")
