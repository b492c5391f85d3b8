"""Strategies for the clients' inputs. They favour the edges, where sums wrap and digits get lost.

The builders are cached, since making a strategy costs more than drawing from one.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from secagg.codecs.fields import MAX_INTEGER
from secagg.testing.repeats import repeated
from secagg.testing.sizes import MAX_SIZE, sizes

DTYPES = (
    *("float64", "float32", "float16", "int64", "int32", "int16", "int8"),
    *("uint64", "uint32", "uint16", "uint8", "bool"),
)
STRUCTURES = ("array", "list", "mapping", "nested")

_SHAPES = st.sampled_from([(1,), (2,), (), (3,), (2, 2), (1, 2), (0,), (2, 0)])
# Out of alphabetical order, to catch code that mixes sorted and given order.
_NAMES = ("weight", "bias", "norm.steps", *(f"layer.{index}" for index in range(3, 12)))
# Twelve tensors catch code that sorts "10" before "2".
_TENSOR_COUNTS = (1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, len(_NAMES))


@st.composite
def tensor_inputs(
    draw: st.DrawFn,
    bound: float = 8.0,
    *,
    dtypes: Sequence[str] = DTYPES,
    structures: Sequence[str] = STRUCTURES,
    min_clients: int = 3,
    max_clients: int = 8,
    min_size: int = 0,
    max_size: int = MAX_SIZE,
) -> list[Any]:
    """Return a strategy for lists of one input for each client, with floats up to `bound`.

    The inputs of a list are alike in structure, shapes and dtypes. Now and then one tensor is long,
    with up to `max_size` values, and with a `min_size` it always is.

    >>> from hypothesis import find
    >>> inputs = find(tensor_inputs(structures=["array"], dtypes=["int8"]), lambda inputs: True)
    >>> inputs[0].dtype, len({array.shape for array in inputs})
    (dtype('int8'), 1)
    """
    structure = draw(one_from(tuple(structures)))
    count = 1 if structure == "array" else draw(one_from(_TENSOR_COUNTS))
    leaves = [draw(_leaves(tuple(dtypes))) for _ in range(count)]
    tensors = [_arrays(dtype, shape, bound) for dtype, shape in leaves]
    long = draw(up_to(0, count - 1))
    if size := draw(sizes(min_size, max_size)):
        tensors[long] = _patterns(leaves[long][0], bound)
    rows = [
        [repeated(one, size) if size and at == long else one.copy() for at, one in enumerate(row)]
        for row in draw(per_client(st.tuples(*tensors), min_clients, max_clients))
    ]
    return [_arrange(structure, row) for row in rows]


@st.composite
def per_client(draw: st.DrawFn, inputs: st.SearchStrategy[Any], least: int, most: int) -> list[Any]:
    """Draw each client's input. Often all are the same, so that the sum reaches its range's end."""
    # Left to itself a list is mostly as short as it may be, and three clients cannot spare one.
    clients = draw(one_from(tuple(range(least, most + 1))))
    if draw(one_from((False, True, True))):
        return draw(st.lists(inputs, min_size=clients, max_size=min(clients + 1, most)))
    return [draw(inputs)] * clients


@cache
def one_from(options: tuple[Any, ...]) -> st.SearchStrategy[Any]:
    return st.sampled_from(options)


@cache
def up_to(least: int, most: int) -> st.SearchStrategy[int]:
    # A limit is often a power of two, which a float holds exactly. Its neighbour is not.
    return st.integers(least, most) | st.sampled_from([most, least, max(least, most - 1)])


@cache
def runs(universe: int, length: int) -> st.SearchStrategy[range]:
    """So many evenly spaced items, or the whole universe. The simplest run ends at its end."""
    length = min(length, universe)

    def placed(step: int) -> st.SearchStrategy[range]:
        span = (length - 1) * step + 1
        starts = up_to(0, universe - span).map(lambda gap: universe - span - gap)
        return starts.map(lambda start: range(start, start + span, step))

    return up_to(1, universe // length).flatmap(placed)


@cache
def catalogue_sets(universe: int) -> st.SearchStrategy[set[int]]:
    return st.lists(up_to(0, universe - 1), max_size=4).map(set)


@cache
def long_counts(universe: int, bound: int, length: int) -> st.SearchStrategy[dict[int, int]]:
    length = min(length, bound)
    return st.builds(dict.fromkeys, runs(universe, length), up_to(1, bound // length))


@cache
def item_sets(most: int, max_length: int) -> st.SearchStrategy[set[Any]]:
    reach = 2 ** (8 * max_length - 1)
    # Look-alikes, which a careless encoding would merge.
    items = st.sampled_from([0, "", b"", "0", b"0", 48, "\0", b"\0", -1]) | up_to(-reach, reach - 1)
    items |= st.binary(max_size=max_length) | st.text("aé字😀 ", max_size=max_length // 4)
    return st.lists(items, max_size=min(most, 3)).map(set)


@cache
def counts(universe: int, bound: int) -> st.SearchStrategy[dict[int, int]]:
    def within_bound(pairs: list[tuple[int, int]]) -> dict[int, int]:
        held: dict[int, int] = {}
        for item, count in pairs:
            held[item] = held.get(item, 0) + min(count, bound - sum(held.values()))
        return held

    pairs = st.tuples(up_to(0, universe - 1), up_to(0, bound))
    return st.lists(pairs, max_size=3).map(within_bound)


@cache
def _leaves(dtypes: tuple[str, ...]) -> st.SearchStrategy[tuple[str, tuple[int, ...]]]:
    floats = [dtype for dtype in dtypes if np.dtype(dtype).kind == "f"]
    # Floats are what most rounds carry, and there are fewer float dtypes than others.
    weighted = st.sampled_from([*dtypes, *floats, *floats])
    return st.tuples(weighted, _SHAPES)


@cache
def _arrays(dtype: str, shape: tuple[int, ...], bound: float) -> st.SearchStrategy[NDArray[Any]]:
    numbers = st.tuples(*[_numbers(np.dtype(dtype), bound)] * math.prod(shape))
    return numbers.map(lambda values: np.array(values, dtype).reshape(shape))


@cache
def _patterns(dtype: str, bound: float) -> st.SearchStrategy[NDArray[Any]]:
    """Three values, unlike and far from 0, so that a lost or misplaced part of an array shows."""
    kind = np.dtype(dtype).kind
    if kind == "f":
        levels = [_largest_float(np.dtype(dtype), bound) * share for share in (1, -0.375, 0.5)]
    elif kind == "b":
        levels = [True, True, False]
    else:
        levels = [min(np.iinfo(dtype).max, MAX_INTEGER), -7 if kind == "i" else 7, 50]
    return st.permutations(levels).map(lambda values: np.array(values, dtype))


def _largest_float(dtype: np.dtype[Any], bound: float) -> float:
    edge = dtype.type(min(bound, float(np.finfo(dtype).max)))
    return float(edge if float(edge) <= bound else np.nextafter(edge, dtype.type(0)))


def _numbers(dtype: np.dtype[Any], bound: float) -> st.SearchStrategy[Any]:
    if dtype.kind == "b":
        return st.booleans()
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        return up_to(max(limits.min, -MAX_INTEGER), min(limits.max, MAX_INTEGER))
    high = _largest_float(dtype, bound)
    width: Any = 8 * dtype.itemsize
    return st.floats(-high, high, width=width) | st.sampled_from([high, -high])


def _arrange(structure: str, arrays: list[NDArray[Any]]) -> Any:
    if structure == "array":
        return arrays[0]
    if structure == "mapping":
        return dict(zip(_NAMES, arrays, strict=False))
    return arrays if structure == "list" else {"model": arrays[1:], "extra": {"head": arrays[0]}}
