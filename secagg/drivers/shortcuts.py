"""One call for each kind of aggregate.

These simulate: they run the real protocol with every party in one process, so they protect no one.
A deployment uses `Client` and `Server`. `threat`, `drop`, `clients` and `committee` are those of
`simulate`. `epsilon` and `delta` make that one result differentially private.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from secagg import codecs
from secagg.codecs.items import items_of
from secagg.codecs.labels import is_pandas
from secagg.codecs.per_tensor import PerTensor
from secagg.drivers.in_process import Simulation, counted, simulate
from secagg.errors import UsageError
from secagg.parties.settings import stated_privacy
from secagg.protocol.threat import Threat


class _RoundOptions(TypedDict, total=False):
    threat: Threat
    drop: Mapping[int, str] | None
    clients: int | None
    committee: int | None
    min_contributors: int


def secure_sum(
    inputs: Iterable[Any],
    bound: PerTensor[float] = 8.0,
    *,
    precision: PerTensor[float] | None = None,
    clip: bool = False,
    max_norm: float | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    **options: Unpack[_RoundOptions],
) -> Simulation[Any]:
    """Simulate the secure sum of `inputs`: numbers, arrays or tensors, or lists or dicts of them.

    Every party runs in this process, so it protects no one. The sum is the result's `value`.

    - `bound` is the largest magnitude of any float in an input. A larger one raises `InputError`,
      or with `clip` is cut to the bound. `precision` is the largest rounding error for each input.
      `codecs.Sum` describes all three.
    - `max_norm` takes the place of `bound`, and scales each input down to that Euclidean norm, as
      in `codecs.ClippedSum`.
    - `epsilon` and `delta` add noise that makes this one result differentially private. They need
      `max_norm`.
    - `threat`, `drop`, `clients`, `committee` and `min_contributors` are those of `simulate`.

    It raises `RoundAborted` if the round has no result, as when too many clients drop out.

    >>> import numpy as np
    >>> secure_sum([np.array([1.5, -2.0])] * 3, bound=8.0).value
    array([ 4.5, -6. ])
    """
    peeked, kinds = _Peeked(inputs, options), (codecs.Sum, codecs.ClippedSum)
    codec = _tensor_codec(kinds, peeked.first, bound, precision, clip, max_norm, epsilon, delta)
    return simulate(codec, peeked, **peeked.options)


def secure_mean(
    inputs: Iterable[Any],
    bound: PerTensor[float] = 8.0,
    *,
    weights: Iterable[int] | None = None,
    max_weight: int | None = None,
    precision: PerTensor[float] | None = None,
    clip: bool = False,
    max_norm: float | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    **options: Unpack[_RoundOptions],
) -> Simulation[Any]:
    """Simulate the secure mean of `inputs`.

    `weights` gives each input a whole number up to `max_weight`. The weights are masked like the
    inputs, and only `max_weight` is public. An epsilon allows no weights. The other arguments and
    the errors are those of `secure_sum`.

    >>> import numpy as np
    >>> inputs = [np.array([1.0]), np.array([2.0]), np.array([4.5])]
    >>> secure_mean(inputs, bound=8.0, weights=[100, 100, 200], max_weight=60_000).value
    array([3.])
    """
    peeked, kinds = _Peeked(inputs, options), (codecs.Mean, codecs.ClippedMean)
    if weights is None:
        mean = _tensor_codec(kinds, peeked.first, bound, precision, clip, max_norm, epsilon, delta)
        return simulate(mean, peeked, **peeked.options)
    if stated_privacy(epsilon, delta):
        raise UsageError("with an epsilon every input has weight 1, so leave out weights")
    listed = _listed_weights(weights, inputs)
    if len(listed) != peeked.count:
        raise UsageError(f"there are {len(listed)} weights for {peeked.count} inputs")
    if max_weight is None:
        raise UsageError("weights need max_weight, a public limit that sizes the ring")
    codec = codecs.WeightedMean(
        peeked.first,
        max_norm or bound,
        max_weight=max_weight,
        precision=precision,
        clip=clip,
        max_norm=max_norm,
    )
    # The padding lets `simulate` notice an input too many.
    done = simulate(codec, map(codecs.Weighted, peeked, [*listed, 0]), **peeked.options)
    return replace(done, value=done.value.value)


def secure_union(
    sets: Iterable[Collection[Any]],
    universe: int | None = None,
    *,
    capacity: int | None = None,
    max_length: int = 64,
    epsilon: float | None = None,
    delta: float | None = None,
    **options: Unpack[_RoundOptions],
) -> Simulation[set[Any]]:
    """Simulate the union of `sets`, which hides who holds an item and how many do.

    Give `universe` if the items are integers below it. For other integers, strings or bytes, give
    `capacity`, the most items in the union, and `max_length`, the most bytes in an item. It raises
    `CapacityExceeded` if the union turns out larger.

    `epsilon` and `delta` need `universe`, and give a `codecs.NoisyUnion`, which can miss rare
    items. The other options are those of `secure_sum`.

    >>> secure_union([{1, 2}, {2, 3}, {3}], universe=65_000).value
    {1, 2, 3}
    >>> sorted(secure_union([{"a"}, {"a", "b"}, set()], capacity=100).value)
    ['a', 'b']
    """
    privacy = stated_privacy(epsilon, delta)
    if universe is not None and capacity is None:
        codec = codecs.NoisyUnion(universe, privacy) if privacy else codecs.BitmapUnion(universe)
        return simulate(codec, sets, **options)
    if universe is None and capacity is not None and not privacy:
        return simulate(codecs.SketchUnion(capacity, max_length=max_length), sets, **options)
    raise UsageError(
        "give either universe (integers below it) or, with no epsilon, capacity (any items)"
    )


def secure_histogram(
    counts: Iterable[Mapping[int, int]],
    universe: int,
    bound: int,
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    **options: Unpack[_RoundOptions],
) -> Simulation[dict[int, int]]:
    """Simulate the sum of `counts`, each a client's mapping from item to count.

    Items are integers below `universe`, and `bound` limits the total of each client's counts, as in
    `codecs.Histogram`. `epsilon` and `delta` add noise to every item's count. The other options are
    those of `secure_sum`.

    >>> secure_histogram([{7: 2}, {7: 1, 9: 4}, {}], universe=65_000, bound=100).value
    {7: 3, 9: 4}
    """
    codec = codecs.Histogram(universe, bound, privacy=stated_privacy(epsilon, delta))
    return simulate(codec, counts, **options)


def _tensor_codec(
    kinds: tuple[Callable[..., codecs.Codec[Any]], Callable[..., codecs.Codec[Any]]],
    like: object,
    bound: PerTensor[float],
    precision: PerTensor[float] | None,
    clip: bool,
    max_norm: float | None,
    epsilon: float | None,
    delta: float | None,
) -> codecs.Codec[Any]:
    (exact, clipped), privacy = kinds, stated_privacy(epsilon, delta)
    if max_norm is None and privacy:
        raise UsageError("an epsilon needs max_norm, the norm to which each input is clipped")
    if max_norm is None:
        return exact(like, bound, precision=precision, clip=clip)
    if precision is not None:
        raise UsageError("with max_norm the library chooses the precision")
    return clipped(like, max_norm, privacy=privacy)


def _listed_weights(weights: Any, inputs: Any) -> list[Any]:
    if isinstance(weights, Mapping | Set):
        raise UsageError(f"weights are a list in the inputs' order, not a {type(weights).__name__}")
    if is_pandas(weights, "Series"):
        clients = inputs.index if is_pandas(inputs, "Series") else range(len(weights))
        if list(weights.index) != list(clients):
            raise UsageError(
                "the weights' index is not that of the inputs; put the weights in the inputs' "
                "order and pass weights.tolist()"
            )
    return list(weights if isinstance(weights, Iterator) else items_of(weights))


class _Peeked(Iterator[Any]):
    """Shows the first input early, and unlike `itertools.chain` lets go of it once it is taken."""

    def __init__(self, inputs: Iterable[Any], options: _RoundOptions) -> None:
        self._rest, self.count = counted(inputs, options.get("clients"))
        self.options = options | {"clients": self.count}
        try:
            self._waiting = [next(self._rest)]
        except StopIteration:
            raise UsageError("there are no inputs") from None

    @property
    def first(self) -> Any:
        return self._waiting[0]

    def __next__(self) -> Any:
        return self._waiting.pop() if self._waiting else next(self._rest)
