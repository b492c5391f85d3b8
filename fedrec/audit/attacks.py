"""What the server plants, and how it reads the sums. A higher score means more likely."""

import numpy as np

from fedrec.audit.adversary import Adversary, Parts
from fedrec.audit.scoring import Scores
from fedrec.data.dataset import Floats, Indices
from fedrec.federation.pairs import unpacked
from fedrec.federation.tasks import Task
from fedrec.model.vectors import unit

_TINY = 1e-20
_LONG = 10  # clips, so that a suspect's gradient fills the clip


def parallel(rows: Floats, others: Floats) -> Scores:
    """Score whether one reader holds two articles, whose gradient rows are then near parallel."""
    return np.asarray(np.abs(unit(rows) @ unit(others).T))


def plant_rows(adversary: Adversary, union: Indices, shown: Indices) -> Task:
    """Under a clip, lengthen candidates and shorten the history, so that its rows fill the clip."""
    scale = np.where(np.isin(union, shown), _LONG, 1 / _LONG) if adversary.terms.level.noised else 1
    return adversary.update_task(union, (adversary.vectors[union].T * scale).T)


def spells_clicks(name: str) -> bool:
    """Whether this parameter's gradient is the negatives' vectors less the clicks'."""
    return name.endswith(("output.bias", "predict.bias", "scorer.prior"))


def plant_labels(adversary: Adversary, union: Indices, suspects: Indices) -> Task:
    """Each suspect gets an axis. All else is zero, so the whole clip goes to them."""
    vectors = _axes(adversary, union, suspects)
    return adversary.update_task(union, vectors, np.zeros_like(adversary.weights))


def labels(gradient: Parts, suspects: Indices) -> Scores:
    parts = [part[: len(suspects)] for name, part in gradient.items() if spells_clicks(name)]
    return np.asarray(-np.sum(parts, axis=0))


def plant_axes(
    adversary: Adversary,
    union: Indices,
    suspects: Indices,
    shown: Indices,
    rng: np.random.Generator,
) -> Task:
    """Each suspect gets an axis, and the candidates differ along the others."""
    vectors, offered = _axes(adversary, union, suspects) / _LONG, np.isin(union, shown)
    vectors[offered, len(suspects) :] = rng.standard_normal(vectors[offered, len(suspects) :].shape)
    vectors[~vectors.any(1), -1] = 0.01  # a zero vector has no direction, and would give a blank
    # Output layers that start at zero would let no gradient through.
    weights = adversary.weights + rng.standard_normal(len(adversary.weights), np.float32) / 10
    return adversary.update_task(union, vectors.astype(np.float32), weights.astype(np.float32))


def first_layers(adversary: Adversary, dense: Floats) -> list[Floats]:
    """The gradients whose rows are in the span of the history's vectors."""
    width = adversary.terms.recipe.model.width
    named = adversary.named(dense).items()
    return [part for name, part in named if part.shape[1:] == (width,) or name == "scorer.affinity"]


def row_space(layers: list[Floats], suspects: Indices) -> Scores:
    energies = [np.square(layer[:, : len(suspects)]).sum(0) for layer in layers]
    return np.asarray(np.log(np.array(energies) + _TINY).sum(0))


def plant_pairs(adversary: Adversary, union: Indices, suspects: Indices) -> Task:
    """Each suspect gets an axis. All else is zero, so the whole clip goes to the suspects."""
    return adversary.pairs_task(union, _axes(adversary, union, suspects))


def paired(total: Floats, suspects: Indices) -> Scores:
    """How strongly the statistic of pairs joins each suspect's axis to anything that was read."""
    rows = unpacked(total)[: len(suspects)]
    return np.asarray(rows[:, : len(suspects)].sum(1) + rows[:, -1])


def plant_trap(adversary: Adversary, union: Indices, article: int, trap: float | None) -> Task:
    if trap is None:
        return adversary.update_task(union[union != article])
    vectors = np.where((union == article)[:, None], np.float32(trap), adversary.vectors[union])
    return adversary.update_task(union, vectors)


def faint(total: Parts) -> float:
    """A device that stumbles on a trap is silent, or sends a blank."""
    return -float(np.linalg.norm(_flat(total))) if total else 1.0


def holds(slots: Scores) -> float:
    """Score whether a reader filled these slots. Noise scores alike for any number of them."""
    return float(slots.sum() / max(1, len(slots)) ** 0.5)


def likelier(total: Parts, first: Parts, second: Parts) -> float:
    """The best test, under Gaussian noise, of which of two clipped updates a sum holds."""
    known = [unit(_flat({part: each[part] for part in total})) for each in (first, second)]
    return float(_flat(total) @ unit(known[0] - known[1]))


def _axes(adversary: Adversary, union: Indices, suspects: Indices) -> Floats:
    recipe = adversary.terms.recipe
    vectors = np.zeros((len(union), recipe.model.width), np.float32)
    vectors[np.searchsorted(union, suspects), np.arange(len(suspects))] = (
        _LONG * recipe.privacy.clip
    )
    return vectors


def _flat(parts: Parts) -> Floats:
    return np.concatenate([part.ravel() for part in parts.values()])
