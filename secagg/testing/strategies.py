"""Hypothesis strategies for threats, dropout schedules and whole rounds."""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypedDict

from hypothesis import strategies as st

from secagg import Plan, Threat, UsageError, plan
from secagg._checks import whole_number
from secagg.testing import values
from secagg.testing.scenario import KINDS, PHASES, TENSOR_KINDS, Scenario, quorum
from secagg.testing.values import DTYPES, STRUCTURES, one_from, per_client, up_to

THREATS = ("malicious", "curious", "sparse")

_SHARES = (0.0, 0.1, 0.2, 0.3, 0.45)
_MIN_SPARSE_CLIENTS = 4


class Narrowing(TypedDict, total=False):
    """The options of `scenarios`."""

    kinds: Sequence[str]
    threats: Sequence[str | Threat]
    phases: Sequence[str]
    aborts: bool
    min_clients: int
    max_clients: int
    dtypes: Sequence[str]
    structures: Sequence[str]
    min_weight: int
    clip: bool


def threats_for(
    clients: int, threats: Sequence[str | Threat] = THREATS
) -> st.SearchStrategy[Threat]:
    """Threats for so many clients: "malicious", "curious" on the complete graph, or "sparse".

    >>> from hypothesis import find
    >>> plan(8, find(threats_for(8, ["sparse"]), lambda threat: True)).complete
    False
    """
    return _threats(clients, _chosen("threats", threats, THREATS, Threat))


@st.composite
def dropouts(
    draw: st.DrawFn, plan: Plan, *, phases: Sequence[str] = PHASES, aborts: bool = True
) -> dict[int, str]:
    """Schedules for `drop=`, mostly near the threshold. With `aborts=False`, never past it.

    >>> from hypothesis import find
    >>> find(dropouts(plan(4), phases=["input"]), bool)
    {0: 'input'}
    """
    if not phases:
        return {}
    spare = plan.clients - quorum(plan)
    counts = [*range(spare + 1), spare, spare]
    if aborts:
        counts += [spare + 1, draw(st.integers(0, plan.clients))]
    present, drop = list(range(plan.clients)), {}
    for _ in range(draw(one_from(tuple(counts)))):
        client = present.pop(draw(st.integers(0, len(present) - 1)))
        drop[client] = draw(one_from(tuple(phases)))
    return dict(sorted(drop.items()))


def scenarios(
    *,
    kinds: Sequence[str] = KINDS,
    threats: Sequence[str | Threat] = THREATS,
    phases: Sequence[str] = PHASES,
    aborts: bool = True,
    min_clients: int = 3,
    max_clients: int = 8,
    dtypes: Sequence[str] = DTYPES,
    structures: Sequence[str] = STRUCTURES,
    min_weight: int = 0,
    clip: bool = False,
) -> st.SearchStrategy[Scenario]:
    """Whole rounds: a kind with its settings, inputs, a threat and dropouts.

    - `kinds`: any of `KINDS`.
    - `threats`: "malicious", "curious" (on the complete graph), "sparse", or a `Threat` itself.
    - `phases`: where clients may drop out; empty for no dropouts.
    - `aborts`: False leaves out every round that may end without a result.
    - `dtypes`, `structures`: of tensors; "array", "list", "mapping" or "nested".
    - `clip`: True adds rounds whose values pass the bound, to be clipped.

    >>> from hypothesis import find
    >>> hard = find(scenarios(kinds=["histogram"]), lambda scenario: scenario.must_abort)
    >>> hard.kind, bool(hard.drop)
    ('histogram', True)
    """
    kinds = _chosen("kinds", kinds, KINDS)
    threats = _chosen("threats", threats, THREATS, Threat)
    phases = _chosen("phases", phases, PHASES) if phases else ()
    dtypes = _chosen("dtypes", dtypes, DTYPES)
    structures = _chosen("structures", structures, STRUCTURES)
    least = whole_number("min_clients", min_clients, 3, 1_000)
    if set(threats) == {"sparse"}:
        least = max(least, _MIN_SPARSE_CLIENTS)
    most = whole_number("max_clients", max_clients, least, 1_000)
    lightest = max(whole_number("min_weight", min_weight, 0, 1), 0 if aborts else 1)

    @cache
    def tensors(bound: float) -> st.SearchStrategy[list[Any]]:
        return values.tensor_inputs(
            bound, dtypes=dtypes, structures=structures, min_clients=least, max_clients=most
        )

    def tensor_settings(draw: st.DrawFn, kind: str) -> dict[str, Any]:
        bound = draw(one_from((8.0, 1.0, 0.1, 3.0, 1_000.0)))
        precision = draw(one_from((None, None, bound / 100, bound / 2**32)))
        clipped = clip and draw(st.booleans())
        inputs = draw(tensors(4 * bound if clipped else bound))
        settings = {"inputs": inputs, "bound": bound, "precision": precision, "clip": clipped}
        if kind == "weighted mean":
            heaviest = draw(one_from((2, 1, 100, 60_000)))
            # Only with every weight at its limit does a sum reach the end of its range.
            floor = draw(one_from((lightest, lightest, heaviest)))
            weights = [draw(up_to(floor, heaviest)) for _ in inputs]
            settings |= {"weights": weights, "max_weight": heaviest}
        return settings

    def set_settings(draw: st.DrawFn, kind: str) -> dict[str, Any]:
        if kind == "sketch union":
            capacity, length = draw(one_from((1, 4, 30))), draw(one_from((4, 1, 9)))
            inputs = draw(per_client(values.item_sets(capacity, length), least, most))
            if not aborts:
                capacity = max(capacity, len(set().union(*inputs)))
            return {"inputs": inputs, "capacity": capacity, "max_length": length}
        universe = draw(one_from((1, 2, 9, 300)))
        if kind == "bitmap union":
            inputs = draw(per_client(values.catalogue_sets(universe), least, most))
            return {"inputs": inputs, "universe": universe}
        bound = draw(one_from((1, 4, 100, 2**32)))
        inputs = draw(per_client(values.counts(universe, bound), least, most))
        return {"inputs": inputs, "universe": universe, "bound": bound}

    @st.composite
    def scenario(draw: st.DrawFn) -> Scenario:
        kind = draw(one_from(kinds))
        settings = (tensor_settings if kind in TENSOR_KINDS else set_settings)(draw, kind)
        clients = len(settings["inputs"])
        threat = draw(_threats(clients, threats))
        drop = draw(dropouts(plan(clients, threat), phases=phases, aborts=aborts))
        return Scenario(kind, threat=threat, drop=drop, **settings)

    return scenario()


def _chosen(name: str, given: Sequence[Any], known: Sequence[str], *also: type) -> tuple[Any, ...]:
    chosen = (given,) if isinstance(given, (str, *also)) else tuple(given)
    if not chosen or not all(isinstance(one, also) or one in known for one in chosen):
        raise UsageError(f"{name} must be some of {', '.join(map(repr, known))}; not {given!r}")
    return chosen


@cache
def _threats(clients: int, wanted: tuple[str | Threat, ...]) -> st.SearchStrategy[Threat]:
    families: dict[str | Threat, dict[Plan, Threat]] = {name: {} for name in THREATS}
    for threat in (
        *(Threat.malicious(colluding) for colluding in (None, *_SHARES)),
        *(Threat.curious(colluding, dropout) for dropout in _SHARES for colluding in _SHARES),
    ):
        chosen = plan(clients, threat)
        families[threat.server if chosen.complete else "sparse"].setdefault(chosen, threat)
    options = ([one] if isinstance(one, Threat) else [*families[one].values()] for one in wanted)
    return st.one_of([st.sampled_from(family) for family in options if family])
