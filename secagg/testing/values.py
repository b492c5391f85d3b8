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

DTYPES = (
    *("float64", "float32", "float16", "int64", "int32", "int16", "int8"),
    *("uint64", "uint32", "uint16", "uint8", "bool"),
)
STRUCTURES = ("array", "list", "mapping", "nested")

_SHAPES = st.sampled_from([(1,), (2,), (), (3,), (2, 2), (1, 2), (0,), (2, 0)])
# Out of alphabetical order, to catch code that mixes sorted and given order.
_NAMES = ("weight", "bias", "norm.steps")
_MAX_INTEGER = 2**32


@st.composite
def tensor_inputs(
    draw: st.DrawFn,
    bound: float = 8.0,
    *,
    dtypes: Sequence[str] = DTYPES,
    structures: Sequence[str] = STRUCTURES,
    min_clients: int = 3,
    max_clients: int = 8,
) -> list[Any]:
    """One input for each client, alike in structure, shapes and dtypes, with floats up to `bound`.

    >>> from hypothesis import find
    >>> inputs = find(tensor_inputs(structures=["array"], dtypes=["int8"]), lambda inputs: True)
    >>> inputs[0].dtype, len({array.shape for array in inputs})
    (dtype('int8'), 1)
    """
    structure = draw(one_from(tuple(structures)))
    leaves = draw(_leaves(tuple(dtypes), 1 if structure == "array" else len(_NAMES)))
    arrays = st.tuples(*(_arrays(dtype, shape, bound) for dtype, shape in leaves))
    rows = draw(per_client(arrays, min_clients, max_clients))
    return [_arrange(structure, [array.copy() for array in row]) for row in rows]


@st.composite
def per_client(draw: st.DrawFn, inputs: st.SearchStrategy[Any], least: int, most: int) -> list[Any]:
    """Often all the same: only then does a sum reach the end of its range."""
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
def catalogue_sets(universe: int) -> st.SearchStrategy[set[int]]:
    return st.lists(up_to(0, universe - 1), max_size=4).map(set)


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
def _leaves(dtypes: tuple[str, ...], most: int) -> st.SearchStrategy[list[tuple[str, Any]]]:
    floats = [dtype for dtype in dtypes if np.dtype(dtype).kind == "f"]
    # Floats are what most rounds carry, and there are fewer float dtypes than others.
    weighted = st.sampled_from([*dtypes, *floats, *floats])
    return st.lists(st.tuples(weighted, _SHAPES), min_size=1, max_size=most)


@cache
def _arrays(dtype: str, shape: tuple[int, ...], bound: float) -> st.SearchStrategy[NDArray[Any]]:
    numbers = st.tuples(*[_numbers(np.dtype(dtype), bound)] * math.prod(shape))
    return numbers.map(lambda values: np.array(values, dtype).reshape(shape))


def _numbers(dtype: np.dtype[Any], bound: float) -> st.SearchStrategy[Any]:
    if dtype.kind == "b":
        return st.booleans()
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        return up_to(max(limits.min, -_MAX_INTEGER), min(limits.max, _MAX_INTEGER))
    edge = dtype.type(min(bound, float(np.finfo(dtype).max)))
    high = float(edge if float(edge) <= bound else np.nextafter(edge, dtype.type(0)))
    width: Any = 8 * dtype.itemsize
    return st.floats(-high, high, width=width) | st.sampled_from([high, -high])


def _arrange(structure: str, arrays: list[NDArray[Any]]) -> Any:
    if structure == "array":
        return arrays[0]
    if structure == "mapping":
        return dict(zip(_NAMES, arrays, strict=False))
    return arrays if structure == "list" else {"model": arrays[1:], "extra": {"head": arrays[0]}}
