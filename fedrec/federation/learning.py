"""What a device computes from its clicks: the only place where single gradients exist."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import Impressions, Indices, Ragged
from fedrec.federation.holdings import Device, Download
from fedrec.federation.levels import PAPER_BOUND, Update
from fedrec.federation.steps import share_clip
from fedrec.federation.terms import FederationTerms
from fedrec.model.batches import Examples, Surroundings, articles_in, draw_examples
from fedrec.model.building import seeded
from fedrec.model.gradients import NEXT_CLICK_BLOCK, Gradient, reader_gradients, weight_gradients
from fedrec.recipes.streams import Stream

# The clip bounds what a reader can say in a round, so more impressions would add little but work.
_ROWS_PER_ROUND = 4


def examples(
    terms: FederationTerms, reader: int, clicks: Impressions, round: int, around: Surroundings
) -> list[Examples]:
    """Draws the same examples for both tasks of a round, so an exact union holds all they need."""
    rng = Stream.NEGATIVES.rng(terms.recipe.training.seed, round, reader)
    return draw_examples(clicks, terms.recipe.model, rng, around)


def needed(terms: FederationTerms, device: Device, round: int) -> set[int]:
    """Returns the articles whose vectors the device needs in this round."""
    assert terms.user is not None
    clicks, _ = terms.split(device.holdings.clicks)
    drawn = examples(terms, device.reader, clicks, round, Surroundings(terms.user))
    return set(articles_in(drawn).tolist())


def updates(
    terms: FederationTerms, devices: Sequence[Device], round: int, download: Download
) -> list[Update]:
    """Returns each device's update for the downloaded model, and steps its ID embedding."""
    user, union = terms.user, download.union
    assert user is not None
    if terms.recipe.simulation.noise_only:
        return [terms.blank_update(len(union))] * len(devices)
    around, work = Surroundings(user, download.trends, terms.categories), []
    sent = np.zeros(terms.articles, np.bool_)
    sent[union] = True
    for device in devices:
        clicks, _ = terms.split(device.holdings.clicks)
        if len(union) < terms.articles and not terms.level.forms_unions:
            clicks = among(clicks, sent)
        if terms.pairs and len(clicks) > _ROWS_PER_ROUND:
            rng = Stream.ROWS.rng(terms.recipe.training.seed, round, device.reader)
            clicks = clicks.take(rng.permutation(len(clicks))[:_ROWS_PER_ROUND])
        drawn = examples(terms, device.reader, clicks, round, around)
        usable = len(union) == terms.articles or sent[articles_in(drawn)].all()
        work.append((drawn if usable else [], device.holdings.state.personal))
    arguments = user, download.weights, union, download.vectors, work
    with seeded(terms.recipe.training.seed, Stream.DROPOUT_LAYERS, round):
        if user.scorer is not None and terms.level.noised and not terms.level.sends_rows:
            gradients = weight_gradients(*arguments)
        else:
            whole = reader_gradients(*arguments, NEXT_CLICK_BLOCK if terms.next_click else 1)
            gradients = [replace(each, dense=each.dense[terms.learned]) for each in whole]
    return [_update(terms, d, g, len(union)) for d, g in zip(devices, gradients, strict=True)]


def _update(terms: FederationTerms, device: Device, gradient: Gradient, rows: int) -> Update:
    """Steps the personal parameters, and gives the rest of the gradient."""
    state, update = device.holdings.state, terms.blank_update(rows)
    parts = gradient.rows, gradient.dense, gradient.personal
    # NaN fails the comparison too.
    if not gradient.clicks or not all((np.abs(part) <= PAPER_BOUND).all() for part in parts):
        state.blank_updates += 1
        return update
    # The mean over clicks, no longer than 1.
    step = gradient.personal / max(gradient.clicks, float(np.linalg.norm(gradient.personal)))
    state.personal = state.personal - terms.recipe.training.personal_learning_rate * step
    terms.level.fill(update, gradient)
    if terms.pairs:
        share_clip(update, terms.head, terms.recipe.privacy.clip)
    return update


def among(clicks: Impressions, sent: NDArray[np.bool_]) -> Impressions:
    """Returns the same impressions without the articles whose vectors were not sent."""

    def kept(lists: Ragged) -> tuple[Ragged, Indices]:
        rows, places = lists.places()
        known = sent[lists.values[places]]
        lengths = np.bincount(rows[known], minlength=len(clicks))
        return Ragged.from_lengths(lists.values[places[known]], lengths), places[known]

    (history, _), (candidates, places) = kept(clicks.history), kept(clicks.candidates)
    left = replace(clicks, history=history, candidates=candidates, clicked=clicks.clicked[places])
    return left.take(np.flatnonzero(candidates.ends > candidates.starts))
