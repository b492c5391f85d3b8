"""Draws a reader's training examples, and takes many readers' separate gradients in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedrec.data.dataset import PADDING, Impressions, Indices
from fedrec.recipe import Recipe
from newsmodels import UserEncoder, click_loss, click_scores

# Every history in a pass has its own gradient of the user encoder. This bounds their total size.
_VALUES_PER_PASS = 2**25

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Examples:
    """The clicks that follow one history."""

    history: Indices  # [length], padded on the left
    candidates: Indices  # [clicks, 1 + negatives], the click first


@dataclass(frozen=True)
class Gradient:
    """The gradient of one reader's loss, summed over its clicks."""

    clicks: int
    positions: Indices  # in the union
    rows: Floats  # for the news vectors at those positions
    dense: Floats  # for the user encoder, flat
    personal: Floats


def draw_examples(clicks: Impressions, recipe: Recipe, rng: np.random.Generator) -> list[Examples]:
    """Pairs each click with negatives from its own impression."""
    histories = clicks.history.last(recipe.history)
    by_history: dict[bytes, tuple[Indices, list[Indices]]] = {}
    for row, history in enumerate(histories):
        shown, clicked = clicks.candidates[row], clicks.labels(row)
        if clicked.all():
            continue
        for article in shown[clicked]:
            # `resize` repeats negatives only where there are too few.
            negatives = np.resize(rng.permutation(shown[~clicked]), recipe.negatives)
            drawn = by_history.setdefault(history.tobytes(), (history, []))[1]
            drawn.append(np.append(article, negatives))
    return [Examples(history, np.stack(drawn)) for history, drawn in by_history.values()]


def articles_in(examples: Sequence[Examples]) -> Indices:
    parts = [part.ravel() for each in examples for part in (each.history, each.candidates)]
    return np.unique(np.concatenate([[PADDING], *parts]))[1:]


def flatten_weights(user: UserEncoder) -> Floats:
    return torch.nn.utils.parameters_to_vector(user.parameters()).detach().numpy()


def split_weights(user: UserEncoder, flat: Tensor) -> dict[str, Tensor]:
    shapes = {name: weight.shape for name, weight in user.named_parameters()}
    parts = flat.split([shape.numel() for shape in shapes.values()])  # type: ignore[no-untyped-call]
    return {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def reader_gradients(
    user: UserEncoder,
    weights: Floats,
    union: Indices,
    vectors: Floats,
    readers: Sequence[tuple[Sequence[Examples], Floats]],
) -> list[Gradient]:
    """One gradient for each reader's examples and personal parameters.

    `user` gives only the architecture. `union` is sorted, holds every article in the examples,
    and has `vectors` as its news vectors. No reader's data reaches another's gradient.
    """
    work = [(each, personal) for examples, personal in readers for each in examples]
    size = max(1, _VALUES_PER_PASS // len(weights))
    shared = split_weights(user, torch.tensor(weights))
    # A zero row for padding, so that nothing a reader does not hold enters its sums.
    table = torch.from_numpy(np.concatenate([vectors, np.zeros((1, vectors.shape[1]), np.float32)]))
    parts = (
        part
        for start in range(0, len(work), size)
        for part in _one_pass(user, shared, union, table, work[start : start + size])
    )
    return [
        _add([next(parts) for _ in examples], len(weights), table.shape[1], len(personal))
        for examples, personal in readers
    ]


def _one_pass(
    user: UserEncoder,
    weights: dict[str, Tensor],
    union: Indices,
    table: Tensor,
    work: Sequence[tuple[Examples, Floats]],
) -> list[Gradient]:
    def locate(articles: Indices) -> Indices:
        return np.where(articles == PADDING, PADDING, np.searchsorted(union, articles))

    def encode(own: dict[str, Tensor], *inputs: Tensor) -> Tensor:
        reader: Tensor = torch.func.functional_call(user, own, tuple(x[None] for x in inputs))[0]
        return reader

    clicks = [len(examples.candidates) for examples, _ in work]
    history = locate(np.stack([examples.history for examples, _ in work]))
    candidates = locate(np.concatenate([examples.candidates for examples, _ in work]))
    mask = history != PADDING
    # Each history gets its own view of the weights, so one backward pass keeps gradients apart.
    copies = {name: w.expand(len(work), *w.shape).requires_grad_() for name, w in weights.items()}
    personal = torch.from_numpy(np.stack([own for _, own in work])).requires_grad_()
    past, shown = table[history].requires_grad_(), table[candidates].requires_grad_()

    readers = torch.vmap(encode, randomness="different")(
        copies, past, torch.from_numpy(mask), personal
    )
    loss = click_loss(click_scores(readers.repeat_interleave(torch.tensor(clicks), 0), shown))
    past_rows, shown_rows, own, *by_weight = torch.autograd.grad(
        loss.sum(), [past, shown, personal, *copies.values()], materialize_grads=True
    )
    dense = torch.cat([part.reshape(len(work), -1) for part in by_weight], dim=1).numpy()
    ends = np.cumsum(clicks)
    return [
        Gradient(
            clicks=count,
            positions=np.append(history[i, mask[i]], candidates[end - count : end]),
            rows=np.concatenate(
                [past_rows[i].numpy()[mask[i]], *shown_rows[end - count : end].numpy()]
            ),
            dense=dense[i],
            personal=own[i].numpy(),
        )
        for i, (count, end) in enumerate(zip(clicks, ends, strict=True))
    ]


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
