"""Hypothesis strategies for threats, dropout schedules and whole rounds."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypedDict

from hypothesis import strategies as st

from secagg import Plan, Threat, UsageError, plan
from secagg._checks import whole_number
from secagg.codecs.base import MAX_LANES
from secagg.codecs.items import MAX_UNIVERSE
from secagg.codecs.sketch import MAX_CAPACITY, MAX_ITEM_BYTES
from secagg.protocol.committee.terms import MAX_MEMBERS, MIN_MEMBERS
from secagg.testing import values
from secagg.testing.cheats import CHEATS, LEAST_LANES
from secagg.testing.scenario import KINDS, PHASES, TENSOR_KINDS, Scenario, quorum
from secagg.testing.settings import histogram_bounds, pinned, tensor_settings
from secagg.testing.sizes import MAX_ITEMS, MAX_SIZE, TINY, sizes
from secagg.testing.values import DTYPES, STRUCTURES, one_from, per_client, up_to

THREATS = ("malicious", "curious", "sparse", "everyone")

_SHARES = (0.0, 0.1, 0.2, 0.3, 0.45)
_COLLUDERS = (None, 0, 1)
_MIN_SPARSE_CLIENTS = 4
_PROVED_BOUNDS = (1, 100, 30_000)  # the last takes the largest field


class Narrowing(TypedDict, total=False):
    """The options of `scenarios`."""

    kinds: Sequence[str]
    threats: Sequence[str | Threat]
    phases: Sequence[str]
    aborts: bool
    series: bool
    committee: int
    cheats: bool
    min_clients: int
    max_clients: int
    dtypes: Sequence[str]
    structures: Sequence[str]
    min_weight: int
    clip: bool
    min_size: int
    max_size: int
    max_items: int
    bound: float | None
    precision: float | None
    max_weight: int | None
    universe: int | None
    capacity: int | None
    max_length: int | None


def threats_for(
    clients: int, threats: Sequence[str | Threat] = THREATS, *, series: bool = False
) -> st.SearchStrategy[Threat]:
    """Return a strategy for the threats that so many `clients` can withstand.

    `threats` narrows it to some of the families that `scenarios` describes.

    >>> from hypothesis import find
    >>> plan(8, find(threats_for(8, ["sparse"]), lambda threat: True)).complete
    False
    """
    return _threats(clients, chosen("threats", threats, THREATS, Threat), series)


@st.composite
def dropouts(
    draw: st.DrawFn, plan: Plan, *, phases: Sequence[str] = PHASES, aborts: bool = True
) -> dict[int, str]:
    """Return a strategy for `drop=` schedules, most of which are near what `plan` tolerates.

    Clients drop out in one of `phases`. With `aborts=False`, no schedule can end the round.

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
    series: bool = False,
    committee: int = 0,
    cheats: bool = False,
    min_clients: int = 3,
    max_clients: int = 8,
    dtypes: Sequence[str] = DTYPES,
    structures: Sequence[str] = STRUCTURES,
    min_weight: int = 0,
    clip: bool = False,
    min_size: int = 0,
    max_size: int = MAX_SIZE,
    max_items: int = MAX_ITEMS,
    bound: float | None = None,
    precision: float | None = None,
    max_weight: int | None = None,
    universe: int | None = None,
    capacity: int | None = None,
    max_length: int | None = None,
) -> st.SearchStrategy[Scenario]:
    """Return a strategy for `Scenario`s: a kind with its settings, inputs, a threat and dropouts.

    - `kinds`: any of `KINDS`.
    - `threats`: "malicious", "curious" (on the complete graph), "sparse", "everyone" (malicious,
      with no dropout allowed), or a `Threat` itself.
    - `phases`: where clients may drop out; empty for no dropouts.
    - `aborts`: False leaves out every round that may end without a result.
    - `series`: True gives rounds of a `Series`, with its plans.
    - `committee`: a number of committee members, from 2 up, gives committee rounds.
    - `cheats`: True makes a committee's histograms proved rounds, in which some senders cheat.
    - `min_clients`, `max_clients`: how many clients a round has.
    - `dtypes`: the names of the NumPy dtypes that tensors may have.
    - `structures`: how tensors are held, as an "array", "list", "mapping" or "nested".
    - `min_weight`: 1 keeps weights of 0 out of weighted means.
    - `clip`: True adds rounds whose values pass the bound, to be clipped.
    - `min_size`, `max_size`: the size of the longest tensor, a set or its universe. Most are tiny.
    - `max_items`: caps one client's set or histogram, whatever the size.
    - `bound`, `precision`, `max_weight`, `universe`, `capacity`, `max_length`: a value pins that
      setting in every kind that has it.

    >>> from hypothesis import find
    >>> hard = find(scenarios(kinds=["histogram"]), lambda scenario: scenario.must_abort)
    >>> hard.kind, bool(hard.drop)
    ('histogram', True)
    """
    kinds = chosen("kinds", kinds, KINDS)
    threats = chosen("threats", threats, THREATS, Threat)
    phases = chosen("phases", phases, PHASES) if phases else ()
    if committee:
        whole_number("committee", committee, MIN_MEMBERS, MAX_MEMBERS)
    if cheats and (not committee or kinds != ("histogram",)):
        raise UsageError("cheats need a committee, and kinds=['histogram']")
    dtypes = chosen("dtypes", dtypes, DTYPES)
    structures = chosen("structures", structures, STRUCTURES)
    least = whole_number("min_clients", min_clients, 3, 1_000)
    if set(threats) == {"sparse"}:
        least = max(least, _MIN_SPARSE_CLIENTS)
    most = whole_number("max_clients", max_clients, least, 1_000)
    lightest = max(whole_number("min_weight", min_weight, 0, 1), 0 if aborts else 1)
    min_size = whole_number("min_size", min_size, 0, MAX_LANES)
    max_size = whole_number("max_size", max_size, max(min_size, TINY), MAX_LANES)
    max_items = min(whole_number("max_items", max_items, TINY, MAX_CAPACITY), max_size)
    tensor_choices = {
        kind: tensor_settings(
            bound, precision, max_weight if kind == "weighted mean" else 1, dtypes, most
        )
        for kind in kinds
        if kind in TENSOR_KINDS
    }
    count_bounds = histogram_bounds(bound) if "histogram" in kinds else ()
    if cheats and bound is None:
        count_bounds = _PROVED_BOUNDS
    few = tuple(size for size in (1, 2, 9, 300) if size <= max_size)
    universes = pinned("universe", universe, MAX_UNIVERSE, few)
    capacities = pinned("capacity", capacity, MAX_CAPACITY, (1, 4, 30))
    lengths = pinned("max_length", max_length, MAX_ITEM_BYTES, (4, 1, 9, 64))

    @cache
    def tensors(bound: float) -> st.SearchStrategy[list[Any]]:
        return values.tensor_inputs(
            bound,
            dtypes=dtypes,
            structures=structures,
            min_clients=least,
            max_clients=most,
            min_size=min_size,
            max_size=max_size,
        )

    def tensor_round(draw: st.DrawFn, kind: str) -> dict[str, Any]:
        drawn = draw(one_from(tensor_choices[kind]))
        clipped = clip and draw(st.booleans())
        inputs = draw(tensors(4 * drawn.bound if clipped else drawn.bound))
        settings = {"inputs": inputs, "clip": clipped, **drawn._asdict()}
        if kind == "weighted mean":
            # Only with every weight at its limit does a sum reach the end of its range.
            floor = draw(one_from((lightest, lightest, drawn.max_weight)))
            settings["weights"] = [draw(up_to(floor, drawn.max_weight)) for _ in inputs]
        return settings

    def sketch_round(draw: st.DrawFn) -> dict[str, Any]:
        room, length = draw(one_from(capacities)), draw(one_from(lengths))
        sets = values.item_sets(room, length)
        if held := draw(sizes(min(min_size, max_items), max_items)):
            room = capacity or 2 * held
            sets = values.runs(2 ** min(8 * length - 1, 62), min(held, room)).map(set)
        inputs = draw(per_client(sets, least, most))
        if not aborts and (united := len(set().union(*inputs))) > room:
            if capacity:
                inputs = [set(inputs[0]) for _ in inputs]
            room = capacity or united
        return {"inputs": inputs, "capacity": room, "max_length": length}

    def catalogue_round(draw: st.DrawFn, kind: str) -> dict[str, Any]:
        small, large = draw(one_from(universes)), draw(sizes(min_size, max_size))
        size = universe or max(large or small, LEAST_LANES * cheats)
        crowded = min_size > TINY or (size > max(few) and draw(st.booleans()))
        held = min(size, max_items) if crowded else 0
        if kind == "bitmap union":
            sets = values.runs(size, held).map(set) if held else values.catalogue_sets(size)
            return {"inputs": draw(per_client(sets, least, most)), "universe": size}
        limit = max(count_bounds) if held else draw(one_from(count_bounds))
        counts = values.long_counts(size, limit, held) if held else values.counts(size, limit)
        return {"inputs": draw(per_client(counts, least, most)), "universe": size, "bound": limit}

    @st.composite
    def scenario(draw: st.DrawFn) -> Scenario:
        kind = draw(one_from(kinds))
        if kind == "sketch union":
            settings = sketch_round(draw)
        else:
            settings = (tensor_round if kind in TENSOR_KINDS else catalogue_round)(draw, kind)
        clients = len(settings["inputs"])
        if committee:
            if cheats:
                places, names = st.integers(0, clients - 1), one_from(CHEATS)
                liars = st.dictionaries(places, names, min_size=1, max_size=clients - 2)
                settings["cheats"] = draw(liars)
            honest = clients - len(settings.get("cheats", ()))
            needed = draw(st.integers(2, clients if aborts else honest))
            most_absent = (clients if aborts else honest - needed) if "input" in phases else 0
            absent = draw(st.sets(st.integers(0, clients - 1), max_size=most_absent))
            settings |= {"committee": committee, "min_senders": needed, "series": series}
            return Scenario(kind, drop=dict.fromkeys(sorted(absent), "input"), **settings)
        threat = draw(_threats(clients, threats, series))
        drop = draw(dropouts(plan(clients, threat, series=series), phases=phases, aborts=aborts))
        return Scenario(kind, threat=threat, drop=drop, series=series, **settings)

    return scenario()


def chosen(name: str, given: Sequence[Any], known: Sequence[str], *also: type) -> tuple[Any, ...]:
    picked = (given,) if isinstance(given, (str, *also)) else tuple(given)
    if not picked or not all(isinstance(one, also) or one in known for one in picked):
        raise UsageError(f"{name} must be some of {', '.join(map(repr, known))}; not {given!r}")
    return picked


@cache
def _threats(
    clients: int, wanted: tuple[str | Threat, ...], series: bool
) -> st.SearchStrategy[Threat]:
    families: dict[str | Threat, dict[Plan, Threat]] = {name: {} for name in THREATS}
    for threat in (
        # A series that states no dropout needs everyone, whatever its colluders.
        *(Threat.malicious(colluding) for colluding in (None, *_SHARES)[: 1 if series else None]),
        *(Threat.malicious(colluders=k, dropout=d) for d in (None, *_SHARES) for k in _COLLUDERS),
        *(Threat.curious(colluding, dropout) for dropout in _SHARES for colluding in _SHARES),
    ):
        with suppress(UsageError):
            planned = plan(clients, threat, series=series)
            family: str = threat.server if planned.complete else "sparse"
            if planned.malicious and threat.dropout == 0:
                family = "everyone"
            families[family].setdefault(planned, threat)
    options = ([one] if isinstance(one, Threat) else [*families[one].values()] for one in wanted)
    return st.one_of([st.sampled_from(family) for family in options if family])
