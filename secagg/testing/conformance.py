"""Run generated rounds through someone else's code, and shrink what it gets wrong."""

import asyncio
import copy
import inspect
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Unpack

import hypothesis
from hypothesis.errors import Flaky
from hypothesis.strategies import SearchStrategy

from secagg._checks import whole_number
from secagg.testing.committee import CommitteeParties
from secagg.testing.oracle import Nonconformance, verify
from secagg.testing.scenario import KINDS, Parties, Scenario
from secagg.testing.sizes import MAX_SIZE, TINY, large_sizes
from secagg.testing.strategies import Narrowing, chosen, scenarios

_LARGEST_ROUNDS = 2  # of each kind: the simplest, and one more


def check_aggregator(
    aggregate: Callable[[Scenario], object],
    *,
    examples: int = 200,
    seed: int | None = 0,
    shrink: bool = True,
    exact_dtypes: bool = True,
    **narrowing: Unpack[Narrowing],
) -> Counter[str]:
    """Check a function, plain or async, that aggregates a `Scenario` with its dropouts.

    `aggregate` returns a `secagg.Result` or a pair (value, included clients), or raises
    `RoundAborted`. It is given `examples` generated rounds. If all are right, the check returns a
    count of their outcomes. A wrong answer raises `Nonconformance`, with the smallest failing round
    that was found unless `shrink` is off.

    `seed=None` tries new rounds each time. `exact_dtypes=False` lets the result have other dtypes
    than the library's. Any other keyword is an option of `scenarios`.

    >>> def unite(scenario):
    ...     alive = scenario.survivors
    ...     return set().union(*(scenario.inputs[client] for client in alive)), alive
    >>> check_aggregator(unite, kinds=["bitmap union"], aborts=False, examples=20)
    Counter({'result': 20})
    """
    examples = whole_number("examples", examples, 1, 10**9)
    varied = scenarios(**narrowing)
    kinds = chosen("kinds", narrowing.get("kinds", KINDS), KINDS)
    ladder = large_sizes(narrowing.get("min_size", 0), narrowing.get("max_size", MAX_SIZE))
    # Chance alone often misses the largest size, so a few of the rounds are kept for it.
    kept = min(_LARGEST_ROUNDS, examples // (10 * len(kinds))) if ladder else 0
    outcomes = Counter[str]()

    def judge(scenario: Scenario) -> None:
        outcomes[verify(scenario, _outcome(aggregate, scenario), exact_dtypes=exact_dtypes)] += 1

    def search_at(kind: str, size: int, shrink: bool) -> Nonconformance | None:
        fixed: Narrowing = {"kinds": [kind], "aborts": False, "min_size": size, "max_size": size}
        return _search(judge, scenarios(**(narrowing | fixed)), kept, seed, shrink)

    drawn = examples - kept * len(kinds)
    if failure := _search(judge, varied, drawn, seed, shrink=False):
        # A long array does not shrink into a short one, so short ones are searched first.
        tiny: Narrowing = {"max_size": min(TINY, narrowing.get("max_size", TINY))}
        short = [] if narrowing.get("min_size") else [scenarios(**(narrowing | tiny))]
        # Nor do many clients always shrink into few, since a threat may need them.
        if short and not narrowing.keys() & {"min_clients", "threats", "committee"}:
            few: Narrowing = {"max_clients": 3, "threats": ["malicious"]}
            short.insert(0, scenarios(**(narrowing | tiny | few)))
        smaller = (
            _search(judge, rounds, drawn, seed, True) for rounds in [*short, varied] if shrink
        )
        raise next(filter(None, smaller), failure)
    for kind in kinds if kept else ():
        if failure := search_at(kind, ladder[-1], shrink=False):
            smaller = (search_at(kind, size, shrink) for size in ladder if shrink)
            raise next(filter(None, smaller), failure)
    return outcomes


def check_transport(
    run: Callable[[Parties], object] | Callable[[CommitteeParties], object],
    *,
    examples: int = 200,
    seed: int | None = 0,
    shrink: bool = True,
    **narrowing: Unpack[Narrowing],
) -> Counter[str]:
    """Check a function, plain or async, that carries the messages between `Parties`.

    `run` keeps back the messages of the clients that `parties.drop` silences. It returns the
    server's result, or lets its `RoundAborted` through. With `committee`, it is given
    `CommitteeParties`. The options and the outcome are those of `check_aggregator`.

    >>> def run(parties):
    ...     server = parties.server
    ...     while not server.done:
    ...         for index, request in server.requests():
    ...             if not parties.silent(index, server.phase):
    ...                 server.receive(index, parties.clients[index].respond(request))
    ...         server.advance()
    ...     return server.result
    >>> check_transport(run, threats=["malicious"], examples=10).total()
    10
    """

    def carry(scenario: Scenario) -> object:
        parties: Any = scenario.committee_parties() if scenario.committee else scenario.parties()
        return run(parties)

    return check_aggregator(carry, examples=examples, seed=seed, shrink=shrink, **narrowing)


def _search(
    judge: Callable[[Scenario], None],
    rounds: SearchStrategy[Scenario],
    examples: int,
    seed: int | None,
    shrink: bool,
) -> Nonconformance | None:
    failures: list[Nonconformance] = []

    @hypothesis.settings(
        max_examples=examples,
        phases=[hypothesis.Phase.generate, *([hypothesis.Phase.shrink] if shrink else [])],
        deadline=None,
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(rounds)
    def conforms(scenario: Scenario) -> None:
        try:
            judge(scenario)
        except Nonconformance as failure:
            failures.append(failure)
            raise

    # A fault that comes and goes, as in a race, is a fault all the same.
    with suppress(Nonconformance, Flaky):
        (conforms if seed is None else hypothesis.seed(seed)(conforms))()
    return failures[-1].with_traceback(None) if failures else None


def _outcome(aggregate: Callable[[Scenario], object], scenario: Scenario) -> object:
    try:
        # A copy, so that code which adds in place cannot change the oracle's answer.
        outcome = aggregate(copy.deepcopy(scenario))
        return asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome
    except Exception as error:
        return error
