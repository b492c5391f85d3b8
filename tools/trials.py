"""Try faults against the tests, each in a fork of one pytest session that has collected them.

A fault meets only the tests that reach its line, and stops at the first failure. Starting pytest
afresh for each, as `mutmut run` does, costs several times more than those tests.
"""

import gc
import math
import mmap
import os
import resource
import shutil
import signal
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, NoReturn

import coverage
import pytest

from tools.fingerprints import fingerprint
from tools.record import Record
from tools.snapshot import tests_of

SURVIVED, KILLED, TIMED_OUT = "survived", "killed", "timed out"

_SCRATCH = Path("scratch")
_OPTIONS = [
    "--import-mode=importlib",
    "--assert=plain",
    "--disable-plugin-autoload",
    "-pno:terminal",
    "-pno:cacheprovider",
    f"--basetemp={_SCRATCH}",
    # These are slow, or load libraries that make each fork slow. That can only lower a score.
    "--ignore=tests/protocol/test_statistics.py",
    "--ignore=tests/protocol/test_random_lies.py",
    "--ignore=tests/protocol/test_search.py",
    "--ignore=tests/protocol/test_committee_search.py",
    "--ignore=tests/proofs/test_privacy.py",
    "--ignore=tests/privacy/test_membership.py",
    "--ignore=tests/flower/test_example.py",
    "--ignore=tests/flower/test_page.py",
    "--ignore=tests/flower/test_torch_apps.py",
    "-k",
    "not (reference or generator or each_server or opacus or torch)",
]
_SPARE_BYTES = 2**31
_DEADLOCK_SECONDS = 120


class Fault(NamedTuple):
    name: str
    fingerprint: str
    module: Path
    lines: Collection[int]
    """A test can notice the fault only if it reaches one of these lines of the module."""


class Trials:
    """Tries each of `faults` that `record` does not list as dead, and adds what it finds.

    `activate` turns on the fault of a name. Each fault meets about `seconds` of tests, the
    likeliest killers first, and no test that is known to take longer than that. Only the outcomes
    in `fatal` end a fault's trial; after any other, it meets the remaining tests.
    """

    def __init__(
        self,
        faults: Collection[Fault],
        activate: Callable[[str], None],
        record: Record,
        seconds: float = math.inf,
        fatal: Collection[str] = (KILLED, TIMED_OUT),
    ) -> None:
        self._faults = [each for each in faults if record.deaths.get(each.fingerprint) not in fatal]
        self._fatal = fatal
        self._activate, self._record, self._allowance = activate, record, seconds
        self._seconds: dict[pytest.Item, float] = {}
        self._reaching: dict[Path, dict[int, list[pytest.Item]]] = {}
        self._kills = Counter[tuple[Path, pytest.Item]]()
        self._last_killers: deque[pytest.Item] = deque(maxlen=8)
        self._failing: set[pytest.Item] = set()
        self._trusted: set[pytest.Item] = set()
        self._place = mmap.mmap(-1, 4)  # where a fork says which test it is on
        self._forked = False

    def run(self, tests: Sequence[str] | None = None) -> None:
        """Try the faults against `tests`, by default those of the faults' packages."""
        tests = tests or tests_of(fault.module for fault in self._faults)
        status = pytest.main([*_OPTIONS, *tests], plugins=[self]) if self._faults else 0
        # A test that fails with no fault has been named, and has judged nothing.
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            sys.exit(f"The tests cannot run. Try: pytest {' '.join(tests)}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Interrupted
        known = self._record.seconds
        self._trace([t for t in session.items if known.get(_named(t), 0) <= self._allowance])
        print(f"Traced {len(self._seconds)} tests by {time.process_time():.0f} CPU s", flush=True)
        gc.freeze()
        for count, fault in enumerate(self._faults, start=1):
            print(f"{count}/{len(self._faults)} {self._judge(fault)}: {fault.name}", flush=True)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            if self._forked:
                os._exit(1)
            print(f"{item.nodeid} fails with no fault: {call.excinfo.exconly():.300}", flush=True)
            self._failing.add(item)

    def _trace(self, tests: Sequence[pytest.Item]) -> None:
        """Run each test once, to learn its time and the lines that it reaches."""
        modules = {fault.module for fault in self._faults}
        tracer = coverage.Coverage(data_file=None, include=list(map(str, modules)))
        with tracer.collect():
            for number, test in enumerate(tests):
                tracer.switch_context(str(number))
                start = time.process_time()
                test.ihook.pytest_runtest_protocol(item=test, nextitem=None)
                self._seconds[test] = time.process_time() - start
        self._record.add_seconds({_named(t): round(s, 3) for t, s in self._seconds.items()})
        for module in modules:
            contexts = tracer.get_data().contexts_by_lineno(str(module.resolve()))
            self._reaching[module] = {
                line: [tests[int(number)] for number in numbers if number]
                for line, numbers in contexts.items()
            }

    def _judge(self, fault: Fault) -> str:
        tests = self._tests_for(fault)
        outcome, killer = self._try(fault.name, tests)
        if killer is None:
            self._record.add_survival(fault.fingerprint, map(_named, tests))
            return outcome
        tried = tests[: tests.index(killer) + 1]
        if outcome not in self._fatal:
            self._record.add_survival(fault.fingerprint, map(_named, tried))
            return self._judge(fault)
        if killer not in self._trusted:
            # The control: were a fork or this order enough to fail the test, any fault would die.
            _, unsound = self._try("no fault", tried)
            if unsound:
                print(f"Leaving out {unsound.nodeid}, which fails in a fork", flush=True)
                self._failing.add(unsound)
                return self._judge(fault)
            self._trusted.add(killer)
        self._last_killers.append(killer)
        self._kills[fault.module, killer] += 1
        self._record.add_death(fault.fingerprint, outcome)
        return outcome

    def _tests_for(self, fault: Fault) -> list[pytest.Item]:
        reaching, seconds = self._reaching[fault.module], self._seconds
        tests = {test for line in fault.lines for test in reaching.get(line, ())}
        tests -= self._failing
        costs, cases = {}, Counter[str]()
        for test in sorted(tests, key=seconds.__getitem__):
            # The cases of one test function are much alike, so each further case promises less.
            cases[function := test.nodeid.partition("[")[0]] += 1
            promise = 1 + 5 * self._kills[fault.module, test] + 100 * (test in self._last_killers)
            costs[test] = seconds[test] * cases[function] / promise
        passed = self._record.passed[fault.fingerprint]
        left = self._allowance - sum(seconds[test] for test in tests if _named(test) in passed)
        chosen = []
        for test in sorted(costs, key=costs.__getitem__):
            if _named(test) not in passed and seconds[test] <= left:
                chosen.append(test)
                left -= seconds[test]
        return chosen

    def _try(self, fault: str, tests: Sequence[pytest.Item]) -> tuple[str, pytest.Item | None]:
        """Return the outcome, and the test that failed or timed out if one did."""
        if not tests:
            return SURVIVED, None
        self._place[:] = bytes(4)
        if not (child := os.fork()):
            self._run_in_fork(fault, tests)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        for left_behind in _SCRATCH.glob("*"):
            shutil.rmtree(left_behind, ignore_errors=True)
        if code not in (1, -signal.SIGPROF, -signal.SIGALRM):
            return SURVIVED, None
        return KILLED if code == 1 else TIMED_OUT, tests[int.from_bytes(self._place[:])]

    def _run_in_fork(self, fault: str, tests: Sequence[pytest.Item]) -> NoReturn:
        try:
            self._forked = True
            mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (mapped + _SPARE_BYTES,) * 2)
            self._activate(fault)
            for place, test in enumerate(tests):
                self._place[:] = place.to_bytes(4)
                signal.alarm(_DEADLOCK_SECONDS)
                # CPU time, so that a busy machine cannot pass for a kill.
                signal.setitimer(signal.ITIMER_PROF, 2 + 10 * self._seconds[test])
                test.ihook.pytest_runtest_protocol(item=test, nextitem=None)
        finally:
            os._exit(0)


@cache
def _named(test: pytest.Item) -> str:
    """A test whose file has changed is a new test, which each survivor must meet again."""
    return fingerprint(test.nodeid, _fingerprint_of_file(test.path))


@cache
def _fingerprint_of_file(path: Path) -> str:
    return fingerprint(path.read_bytes())
