"""The right answer to a round, in exact Python arithmetic that shares no code with the codecs."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg import CapacityExceeded, CorruptRound, RoundAborted, SecAggError, TooFewClients, codecs
from secagg.errors import UsageError
from secagg.testing.printing import SHORT
from secagg.testing.repeats import period_of, repeated
from secagg.testing.scenario import TENSOR_KINDS, Scenario


class Nonconformance(SecAggError, AssertionError):
    """The code under test got a round wrong. `scenario` is that round, and `problem` says how.

    >>> scenario = Scenario("bitmap union", [{1}, {2}, {3}], universe=9)
    >>> Nonconformance("3 is missing", scenario).scenario.inputs
    [{1}, {2}, {3}]
    """

    def __init__(self, problem: str, scenario: Scenario) -> None:
        super().__init__(problem, scenario)
        self.problem, self.scenario = problem, scenario

    def __str__(self) -> str:
        return f"{self.problem}\n{self.scenario!r}"


def expected(scenario: Scenario) -> Any:
    """Return the survivors' aggregate. Tensors hold exact fractions, before any rounding.

    >>> inputs = [np.array([0.5]), np.array([1.0]), np.array([2.0]), np.array([7.0])]
    >>> expected(Scenario("mean", inputs, drop={3: "shares"}))
    array([Fraction(7, 6)], dtype=object)
    """
    inputs = [scenario.inputs[client] for client in scenario.survivors]
    if scenario.kind == "histogram":
        return dict(sum(map(Counter, inputs), Counter[int]()))
    if scenario.kind not in TENSOR_KINDS:
        return set().union(*inputs)
    return _combine(scenario, inputs, _weights(scenario))


def verify(scenario: Scenario, outcome: object, *, exact_dtypes: bool = True) -> str:
    """Raise `Nonconformance` unless `outcome` is right, and return "result" or the abort's name.

    `outcome` is a `secagg.Result`, a pair of value and included clients, or the exception that
    ended the round.

    >>> scenario = Scenario("bitmap union", [{1}, {2}, {3}], universe=9)
    >>> verify(scenario, ({1, 2, 3}, [0, 1, 2]))
    'result'
    >>> verify(scenario, ({1, 2}, [0, 1, 2]))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    secagg.testing.oracle.Nonconformance: the result is {1, 2}, and should be {1, 2, 3}
    ...
    """
    if isinstance(outcome, BaseException):
        if problem := _abort_problem(scenario, outcome):
            raise Nonconformance(problem, scenario) from outcome
        return type(outcome).__name__
    if problem := next(_result_problems(scenario, outcome, exact_dtypes), None):
        raise Nonconformance(problem, scenario)
    return "result"


def _abort_problem(scenario: Scenario, error: BaseException) -> str | None:
    if not isinstance(error, RoundAborted):
        return f"the round raised {error!r}, which is not a RoundAborted"
    if isinstance(error, TooFewClients):
        justified = not scenario.must_succeed
    elif isinstance(error, CapacityExceeded):
        justified = _overflows(scenario)
    else:
        # Honest parties never give cause for CorruptRound.
        may_abort = not scenario.must_succeed or bool(_reason_to_abort(scenario))
        justified = may_abort and not isinstance(error, CorruptRound)
    return None if justified else f"the round had no cause to raise {error!r}"


def _reason_to_abort(scenario: Scenario) -> str | None:
    if scenario.must_abort:
        return "too many clients dropped out"
    if not sum(_weights(scenario)):
        return "the weights add up to 0"
    return "the union exceeds the capacity" if _overflows(scenario) else None


def _overflows(scenario: Scenario) -> bool:
    return scenario.kind == "sketch union" and len(expected(scenario)) > scenario.capacity


def _weights(scenario: Scenario) -> list[int]:
    return [scenario.weights[client] if scenario.weights else 1 for client in scenario.survivors]


def _result_problems(scenario: Scenario, outcome: Any, exact_dtypes: bool) -> Iterator[str]:
    if reason := _reason_to_abort(scenario):
        yield f"the round gave a result, and should raise RoundAborted: {reason}"
    if hasattr(outcome, "included"):
        outcome = outcome.value, outcome.included
    if not (
        isinstance(outcome, tuple) and len(outcome) == 2 and isinstance(outcome[1], Collection)
    ):
        yield f"expected a Result or a pair (value, included), not {outcome!r:.200}"
    value, included = outcome
    if sorted(included) != scenario.survivors:
        yield f"the result includes clients {included}, and should include {scenario.survivors}"
    if isinstance(value, codecs.Weighted):
        if value.weight != sum(_weights(scenario)):
            yield f"the total weight is {value.weight}, and should be {sum(_weights(scenario))}"
        value = value.value
    right = expected(scenario)
    if scenario.kind in TENSOR_KINDS:
        yield from _tree_problems(scenario, "result", value, right, scenario.inputs, exact_dtypes)
    elif isinstance(value, np.ndarray) or value != right:
        yield _difference(value, right)


def _difference(value: Any, right: set[Any] | dict[int, int]) -> str:
    alike = isinstance(value, Mapping if isinstance(right, dict) else set | frozenset)
    if not alike or max(len(value), len(right)) <= SHORT:
        return f"the result is {value!r:.200}, and should be {right!r:.200}"
    found, due = (one.items() if isinstance(one, Mapping) else one for one in (value, right))
    lacking = [entry for entry in due if entry not in found]
    wrong = [entry for entry in found if entry not in due]
    return "the result " + ", and ".join(
        f"{verb} {len(entries):,} of {len(whole):,} entries, such as {entries[0]!r}"
        for verb, entries, whole in (("lacks", lacking, due), ("should not hold", wrong, found))
        if entries
    )


def _combine(scenario: Scenario, trees: Sequence[Any], weights: Sequence[int]) -> Any:
    like = trees[0]
    if isinstance(like, Mapping):
        return {key: _combine(scenario, [tree[key] for tree in trees], weights) for key in like}
    if isinstance(like, list | tuple):
        return [_combine(scenario, parts, weights) for parts in zip(*trees, strict=True)]
    flat = [np.ravel(tree) for tree in trees]
    if any(map(np.iscomplexobj, flat)):
        raise UsageError("the testing kit checks only real numbers; give the two parts as tensors")
    period = period_of(*flat)
    trees = [values[:period] for values in flat]
    if scenario.clip and np.asarray(like).dtype.kind == "f":
        bound = scenario.bound
        if np.asarray(like).itemsize <= 4:
            # So that float32(0.1), a shade over 0.1, is within a bound of 0.1.
            bound = max(bound, float(np.float32(bound)))
        trees = [np.asarray(tree, float).clip(-bound, bound) for tree in trees]
    columns = zip(*(tree.tolist() for tree in trees), strict=True)
    divisor = 1 if scenario.kind == "sum" else sum(weights)
    totals = [sum(Fraction(x) * w for x, w in zip(c, weights, strict=True)) for c in columns]
    pattern = np.array([Fraction(total, divisor) for total in totals], object)
    return repeated(pattern, np.size(like)).reshape(np.shape(like))


def _tree_problems(
    scenario: Scenario, name: str, got: Any, right: Any, inputs: Sequence[Any], exact_dtypes: bool
) -> Iterator[str]:
    if isinstance(right, np.ndarray):
        dtype = _result_dtype(scenario, np.asarray(inputs[0]).dtype)
        got = np.asarray(got)
        if got.shape != right.shape:
            yield f"{name} has shape {got.shape}, and should have {right.shape}"
        for index in _telling_indices(got.ravel(), period_of(*map(np.ravel, inputs))):
            found, exact = got.item(index), right.item(index)
            slack = _tolerance(scenario, dtype, exact) + _dither(scenario, inputs, index)
            if not (isinstance(found, int | float) and exact - slack <= found <= exact + slack):
                within = f" within {float(slack):.3g}" if slack else ""
                shown = exact if exact.denominator == 1 else float(exact)
                place = f" at index {index}" if got.size > 1 else ""
                yield f"{name} holds {found!r}{place}, and should hold {shown}{within}"
        if exact_dtypes and got.dtype != dtype:
            yield f"{name} has dtype {got.dtype}, and should have {dtype}"
        return
    keys = list(right) if isinstance(right, dict) else list(range(len(right)))
    if isinstance(right, dict):
        alike = isinstance(got, Mapping) and got.keys() == right.keys()
    else:
        alike = isinstance(got, list | tuple) and len(got) == len(right)
    if not alike:
        yield f"{name} lacks the structure of the inputs: {got!r:.200}"
    for key in keys:
        part, parts = f"{name}[{key!r}]", [tree[key] for tree in inputs]
        yield from _tree_problems(scenario, part, got[key], right[key], parts, exact_dtypes)


def _telling_indices(got: NDArray[Any], period: int) -> Sequence[int]:
    """Values a period apart should be equal, so their least and greatest answer for them all."""
    if period == got.size or got.dtype.kind not in "biuf":
        return range(got.size)
    # Either extreme stops at a NaN.
    extremes = product(range(period), (np.argmin, np.argmax))
    return sorted({start + period * int(find(got[start::period])) for start, find in extremes})


def _result_dtype(scenario: Scenario, given: np.dtype[Any]) -> np.dtype[Any]:
    if scenario.kind != "sum":
        return given
    return np.promote_types(given, np.float32) if given.kind == "f" else np.dtype(np.int64)


def _dither(scenario: Scenario, inputs: Sequence[Any], index: int) -> Fraction:
    """A weighted float may move by 4.5 of its dtype's roundoffs, and doubles round the product."""
    dtype = np.asarray(inputs[0]).dtype
    if not scenario.weights or dtype.kind != "f":
        return Fraction(0)
    info = np.finfo(dtype)
    largest = max(abs(np.asarray(inputs[client]).item(index)) for client in scenario.survivors)
    size = max(min(largest, scenario.bound), float(info.tiny))
    return Fraction(size) * Fraction(2.26 * float(info.eps) + 2**-51)


def _tolerance(scenario: Scenario, dtype: np.dtype[Any], exact: Fraction) -> Fraction:
    if dtype.kind != "f":
        return Fraction(0) if scenario.kind == "sum" else Fraction(1, 2)
    error = scenario.precision
    if scenario.kind == "sum":
        error *= len(scenario.survivors)
    # The result must still be rounded to its dtype.
    below_largest = float(np.nextafter(np.finfo(dtype).max, dtype.type(0)))
    rounding = np.spacing(dtype.type(min(abs(float(exact)) + error, below_largest)))
    return Fraction(error) + Fraction(float(rounding))
