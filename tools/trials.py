"""Try faults against the tests, each in a fork of one pytest session that has collected them.

A fault meets only the tests that reach its line, and stops at the first failure. Starting pytest
afresh for each, as `mutmut run` does, costs several times more than those tests.
"""

import gc
import math
import mmap
import os
import resource
import signal
import sys
import time
from bisect import bisect
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate
from types import FrameType
from typing import Any, NoReturn

import pytest

from tools.snapshot import TESTS

Line = tuple[str, int]

SURVIVED, KILLED, TIMED_OUT = "survived", "killed", "timed out"

_OPTIONS = [
    "--import-mode=importlib",
    "--assert=plain",
    "--capture=no",
    "--disable-plugin-autoload",
    "-pno:terminal",
    # These are slow. Leaving tests out can only lower a score.
    "--ignore=tests/protocol/test_statistics.py",
    "--ignore=tests/protocol/test_random_lies.py",
    "-k",
    "not (reference or generator or each_server)",
]
_MEMORY_BYTES = 2**32
_DEADLOCK_SECONDS = 600


class Trials:
    """`sites` maps each fault to the lines that it changes, as (absolute path, line number).

    Each fault meets about `seconds` of tests, the likeliest killers first.
    """

    def __init__(
        self,
        sites: Mapping[str, Collection[Line]],
        activate: Callable[[str], None],
        seconds: float = math.inf,
    ) -> None:
        self._sites, self._activate, self._allowance = sites, activate, seconds
        self._files = {file for lines in sites.values() for file, _ in lines}
        self._outcomes: dict[str, str] = {}
        self._seconds: dict[pytest.Item, float] = {}
        self._reached: dict[pytest.Item, set[Line]] = {}
        self._kills = Counter[pytest.Item]()
        self._last_killers: deque[pytest.Item] = deque(maxlen=8)
        self._place = mmap.mmap(-1, 4)  # where a fork says which test it is on
        self._forked = False

    def run(self) -> dict[str, str]:
        """Return the outcome of each fault."""
        if pytest.main([*_OPTIONS, *TESTS], plugins=[self]):
            sys.exit(f"The tests fail with no fault. Run: pytest {' '.join(TESTS)}")
        return self._outcomes

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item in session.items:
            self._trace(item)
        gc.freeze()
        # The control: were a fork or another order enough to fail a test, every fault would die.
        if session.testsfailed or self._try("no fault", session.items[::-1]) != SURVIVED:
            raise session.Failed
        for count, (fault, lines) in enumerate(self._sites.items(), start=1):
            self._outcomes[fault] = self._try(fault, self._tests_for(lines))
            print(f"{count}/{len(self._sites)} {self._outcomes[fault]}: {fault}", flush=True)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if self._forked and call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            os._exit(1)

    def _trace(self, item: pytest.Item) -> None:
        reached = self._reached[item] = set()

        def tracer(frame: FrameType, *_: object) -> Any:
            if frame.f_code.co_filename not in self._files:
                return None
            reached.add((frame.f_code.co_filename, frame.f_lineno))
            return tracer

        start = time.process_time()
        sys.settrace(tracer)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        sys.settrace(None)
        self._seconds[item] = time.process_time() - start

    def _tests_for(self, lines: Collection[Line]) -> list[pytest.Item]:
        def cost(test: pytest.Item) -> float:
            return self._seconds[test] / (
                1 + self._kills[test] + 100 * (test in self._last_killers)
            )

        tests = [test for test, reached in self._reached.items() if not reached.isdisjoint(lines)]
        tests.sort(key=cost)
        spent = list(accumulate(map(self._seconds.__getitem__, tests)))
        return tests[: bisect(spent, self._allowance) + 1]

    def _try(self, fault: str, tests: Sequence[pytest.Item]) -> str:
        self._place[:] = bytes(4)
        if not (child := os.fork()):
            self._run_in_fork(fault, tests)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code == 1:
            self._last_killers.append(killer := tests[int.from_bytes(self._place[:])])
            self._kills[killer] += 1
        return {1: KILLED, -signal.SIGPROF: TIMED_OUT, -signal.SIGALRM: TIMED_OUT}.get(
            code, SURVIVED
        )

    def _run_in_fork(self, fault: str, tests: Sequence[pytest.Item]) -> NoReturn:
        try:
            self._forked = True
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
            signal.alarm(_DEADLOCK_SECONDS)
            self._activate(fault)
            for place, item in enumerate(tests):
                self._place[:] = place.to_bytes(4)
                # CPU time, so that a busy machine cannot pass for a kill.
                signal.setitimer(signal.ITIMER_PROF, 3 + 10 * self._seconds[item])
                item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        finally:
            os._exit(0)
