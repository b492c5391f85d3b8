"""Takes many readers' separate gradients in one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedrec.data.dataset import PADDING, Floats, Indices
from fedrec.model.batches import Examples, batches_by_length, unpadded, user_inputs
from newsmodels import UserEncoder, click_loss

# Every block in a pass has its own gradient of the user encoder. This bounds their total size.
_VALUES_PER_PASS = 2**25
# Every next click has its own history, and a gradient for each would cost more than the model.
NEXT_CLICK_BLOCK = 8
_HISTORIES_PER_PASS = 256


@dataclass(frozen=True, repr=False)
class Gradient:
    """The gradient of one reader's loss, summed over its clicks."""

    clicks: int
    positions: Indices  # in the union
    rows: Floats  # for the news vectors at those positions
    dense: Floats  # for the user encoder, flat
    personal: Floats


def flatten_weights(user: UserEncoder) -> Floats:
    parts = [weight.detach().flatten() for weight in user.parameters()]
    return torch.cat([torch.zeros(0), *parts]).numpy()


def split_weights(user: UserEncoder, flat: Tensor) -> dict[str, Tensor]:
    shapes = {name: weight.shape for name, weight in user.named_parameters()}
    parts = flat.split([shape.numel() for shape in shapes.values()])  # type: ignore[no-untyped-call]
    return {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def gradients_of(loss: Tensor, leaves: list[Tensor]) -> list[Tensor]:
    """Return each leaf's gradient. An unused leaf gets zeros, which need detaching in torch 2.6."""
    if not loss.requires_grad:
        return [torch.zeros_like(leaf) for leaf in leaves]
    return [each.detach() for each in torch.autograd.grad(loss, leaves, materialize_grads=True)]


def reader_gradients(
    user: UserEncoder,
    weights: Floats,
    union: Indices,
    vectors: Floats,
    readers: Sequence[tuple[Sequence[Examples], Floats]],
    block: int = 1,
) -> list[Gradient]:
    """One gradient for each reader's examples and personal parameters.

    `user` gives only the architecture. `union` is sorted, holds every article in the examples,
    and has `vectors` as its news vectors. No reader's data reaches another's gradient.
    A reader's histories are taken `block` at a time, which changes only the speed.
    """
    work = [
        (examples[start : start + block], personal)
        for examples, personal in readers
        for start in range(0, len(examples), block)
    ]
    size = max(1, _VALUES_PER_PASS // max(1, len(weights)))
    shared, table = split_weights(user, torch.tensor(weights)), _table(vectors)
    parts = (
        part
        for start in range(0, len(work), size)
        for part in _one_pass(user, shared, union, table, work[start : start + size], block)
    )
    return [
        _add([next(parts) for _ in examples[::block]], len(weights), table.shape[1], len(personal))
        for examples, personal in readers
    ]


def weight_gradients(
    user: UserEncoder,
    weights: Floats,
    union: Indices,
    vectors: Floats,
    readers: Sequence[tuple[Sequence[Examples], Floats]],
) -> list[Gradient]:
    """As `reader_gradients` for an encoder with a scorer, but far quicker.

    It gives no rows, and `dense` has only the weights that train under noise.
    """
    shared, table = split_weights(user, torch.tensor(weights)), _table(vectors)
    totals = {name: torch.zeros(len(readers), shared[name].numel()) for name in user.noise_tolerant}
    scoring = [name for name in totals if name.startswith("scorer.")]
    encoding = [name for name in totals if name not in scoring]
    personal = torch.from_numpy(np.stack([own for _, own in readers]))
    personal_totals = torch.zeros_like(personal)

    def copies(names: list[str], count: int) -> dict[str, Tensor]:
        return {n: shared[n].expand(count, *shared[n].shape).requires_grad_() for n in names}

    def encode(own: dict[str, Tensor], *one: Tensor) -> Tensor:
        vector: Tensor = torch.func.functional_call(user, shared | own, tuple(x[None] for x in one))
        return vector[0]

    for numbers, flat in batches_by_length([own for own, _ in readers], _HISTORIES_PER_PASS):
        owners, history = torch.tensor(numbers), unpadded(user, np.array([e.history for e in flat]))
        read = _locate(union, np.hstack([history, [each.trending for each in flat]]))
        mask, ids = torch.from_numpy(read != PADDING), personal[owners].requires_grad_()
        inputs = user_inputs(table[read], mask, ids, history.shape[1])
        if by_history := copies(encoding, len(flat)):
            encoded = _for_each(encode, by_history, *inputs)
        else:
            with torch.no_grad():
                encoded = torch.func.functional_call(user, shared, inputs)
        rows = torch.repeat_interleave(torch.tensor([len(each.candidates) for each in flat]))
        shown = table[_locate(union, np.concatenate([each.candidates for each in flat]))]
        signals = torch.from_numpy(np.concatenate([each.signals for each in flat]))
        by_click, clicks = copies(scoring, len(rows)), (x[rows] for x in (encoded, *inputs[:2]))
        loss = _losses(user, by_click, *clicks, shown, signals, shared=shared).sum()
        leaves = by_history | by_click
        own, *parts = gradients_of(loss, [ids, *leaves.values()])
        personal_totals.index_add_(0, owners, own)
        for name, part in zip(leaves, parts, strict=True):
            whose = owners[rows] if name in by_click else owners
            totals[name].index_add_(0, whose, part.reshape(len(whose), -1))
    dense = torch.cat(list(totals.values()), 1).numpy()
    return [
        Gradient(sum(len(e.candidates) for e in examples), union[:0], vectors[:0], flat, own)
        for (examples, _), flat, own in zip(readers, dense, personal_totals.numpy(), strict=True)
    ]


def _table(vectors: Floats) -> Tensor:
    """Append a zero row for padding, so that nothing a reader does not hold enters its sums."""
    return torch.from_numpy(np.concatenate([vectors, np.zeros((1, vectors.shape[1]), np.float32)]))


def _locate(union: Indices, articles: Indices) -> Indices:
    return np.where(articles == PADDING, PADDING, np.searchsorted(union, articles))


def _one_pass(
    user: UserEncoder,
    weights: dict[str, Tensor],
    union: Indices,
    table: Tensor,
    work: Sequence[tuple[Sequence[Examples], Floats]],
    block: int,
) -> list[Gradient]:
    def encode(own: dict[str, Tensor], read: Tensor, mask: Tensor, personal: Tensor) -> Tensor:
        inputs = user_inputs(read, mask, personal.expand(block, -1), len(flat[0].history))
        readers: Tensor = torch.func.functional_call(user, own, inputs)
        return readers

    flat = [each for examples, _ in work for each in examples]
    filled = np.arange(block) < np.array([[len(examples)] for examples, _ in work])
    clicks = np.zeros(filled.shape, np.int64)
    clicks[filled] = [len(each.candidates) for each in flat]
    read = np.full((*filled.shape, len(flat[0].history) + len(flat[0].trending)), PADDING)
    read[filled] = _locate(
        union, np.stack([np.append(each.history, each.trending) for each in flat])
    )
    candidates = _locate(union, np.concatenate([each.candidates for each in flat]))
    signals = torch.from_numpy(np.concatenate([each.signals for each in flat]))
    mask = read != PADDING
    # Each block gets its own view of the weights, so one backward pass keeps gradients apart.
    copies = {name: w.expand(len(work), *w.shape).requires_grad_() for name, w in weights.items()}
    personal = torch.from_numpy(np.stack([own for _, own in work])).requires_grad_()
    past, shown = table[read].requires_grad_(), table[candidates].requires_grad_()

    real = torch.from_numpy(mask)
    readers = _for_each(encode, copies, past, real, personal)
    rows = torch.repeat_interleave(torch.from_numpy(clicks.ravel()))
    history = (
        x.flatten(0, 1)[:, : len(flat[0].history)][rows]
        for x in (past, real)
        if user.scorer is not None
    )
    inputs = readers.flatten(0, 1)[rows], *history, shown, signals
    scoring = {name: copies[name][rows // block] for name in _scoring_weights(user, inputs)}
    losses = _losses(user, scoring, *inputs)
    past_rows, shown_rows, own, *by_weight = gradients_of(
        losses.sum(), [past, shown, personal, *copies.values()]
    )
    parts = [part.reshape(len(work), -1) for part in by_weight]
    dense = torch.cat([torch.zeros(len(work), 0), *parts], dim=1).numpy()
    counts = clicks.sum(1).tolist()
    return [
        Gradient(
            clicks=count,
            positions=np.append(read[i, mask[i]], candidates[end - count : end]),
            rows=np.concatenate(
                [past_rows[i].numpy()[mask[i]], *shown_rows[end - count : end].numpy()]
            ),
            dense=dense[i],
            personal=own[i].numpy(),
        )
        for i, (count, end) in enumerate(zip(counts, np.cumsum(counts), strict=True))
    ]


class _Loss(nn.Module):
    """The loss as a module, so that `functional_call` can swap the weights that it reads."""

    def __init__(self, user: UserEncoder) -> None:
        super().__init__()
        self.user = user

    def forward(self, *inputs: Tensor) -> Tensor:
        scorer = self.user.scorer
        return self.user.loss(*inputs) if scorer is None else click_loss(scorer(*inputs))


def _scoring_weights(user: UserEncoder, inputs: tuple[Tensor, ...]) -> list[str]:
    """Name the scorer's weights, or else those that the encoder's own loss turns out to read."""
    if user.scorer is not None:
        return [name for name, _ in user.named_parameters() if name.startswith("scorer.")]
    loss = user.loss(*(part.detach() for part in inputs)).sum()
    if not loss.requires_grad:
        return []
    weights = [user.get_parameter(name) for name in user.unfrozen]
    found = torch.autograd.grad(loss, weights, allow_unused=True)
    return [name for name, each in zip(user.unfrozen, found, strict=True) if each is not None]


def _losses(
    user: UserEncoder,
    weights: dict[str, Tensor],
    *inputs: Tensor,
    shared: dict[str, Tensor] | None = None,
) -> Tensor:
    """Return the loss of each click, which has its own row of `weights` and of each input."""
    loss = _Loss(user)

    def of_one(own: dict[str, Tensor], *one: Tensor) -> Tensor:
        named = {f"user.{name}": weight for name, weight in ((shared or {}) | own).items()}
        losses: Tensor = torch.func.functional_call(loss, named, tuple(x[None] for x in one))
        return losses[0]

    return _for_each(of_one, weights, *inputs) if weights or shared else loss.forward(*inputs)


def _for_each(run: Callable[..., Tensor], weights: dict[str, Tensor], *inputs: Tensor) -> Tensor:
    """Maps over the first axis: at once, or in a loop for what vmap refuses, such as `nn.GRU`."""
    try:
        together: Tensor = torch.vmap(run, randomness="different")(weights, *inputs)
        return together
    except (RuntimeError, ValueError):  # a fault of the module's own comes again in the loop
        pass
    count, rows = len(weights), zip(*weights.values(), *inputs, strict=True)
    return torch.stack([run(dict(zip(weights, r, strict=False)), *r[count:]) for r in rows])


def _add(parts: list[Gradient], dense: int, width: int, personal: int) -> Gradient:
    """Sums a reader's gradients, leaving one row for each position."""
    touched = np.concatenate([np.zeros(0, np.int64), *(part.positions for part in parts)])
    positions, slots = np.unique(touched, return_inverse=True)
    rows = torch.zeros(len(positions), width)
    if parts:
        repeated = np.concatenate([part.rows for part in parts])
        rows.index_add_(0, torch.from_numpy(slots), torch.from_numpy(repeated))
    return Gradient(
        clicks=sum(part.clicks for part in parts),
        positions=positions,
        rows=rows.numpy(),
        dense=sum((part.dense for part in parts), np.zeros(dense, np.float32)),
        personal=sum((part.personal for part in parts), np.zeros(personal, np.float32)),
    )
