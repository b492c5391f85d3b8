"""What earlier runs found, so that a run which is stopped or repeated tries only what is new."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tools.snapshot import ROOT


class Record:
    """Faults and tests are named by their fingerprints. Each finding is one more line of a file."""

    def __init__(self, path: Path = ROOT / "build" / "mutation.jsonl") -> None:
        self.deaths: dict[str, str] = {}
        """For each fault that died, whether a test failed or timed out."""
        self.passed = defaultdict[str, set[str]](set)
        """For each fault that survived, the tests that it passed."""
        self.seconds: dict[str, float] = {}
        """The CPU time of each test."""
        self._path = path
        path.parent.mkdir(exist_ok=True)
        for line in path.read_bytes().splitlines() if path.exists() else ():
            self._take(json.loads(line))

    def add_death(self, fault: str, outcome: str) -> None:
        self._add({"deaths": {fault: outcome}})

    def add_survival(self, fault: str, tests: Iterable[str]) -> None:
        self._add({"passed": {fault: list(tests)}})

    def add_seconds(self, seconds: dict[str, float]) -> None:
        self._add({"seconds": seconds})

    def _add(self, finding: dict[str, Any]) -> None:
        self._take(finding)
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps(finding).encode() + b"\n")

    def _take(self, finding: dict[str, Any]) -> None:
        self.deaths |= finding.get("deaths", {})
        self.seconds |= finding.get("seconds", {})
        for fault, tests in finding.get("passed", {}).items():
            self.passed[fault].update(tests)
