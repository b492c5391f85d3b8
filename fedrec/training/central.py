"""Training without secure aggregation: on pooled clicks, or as FedRec does, with local noise."""

import secrets
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from randomgen import ChaCha
from torch import Tensor, nn
from torch.optim import SGD, Adam

from fedrec.data.dataset import PADDING, Dataset, Floats, Indices
from fedrec.errors import DataError, RecipeError
from fedrec.federation.levels import level_of
from fedrec.model.batches import (
    Examples,
    articles_in,
    batches_by_length,
    draw_examples,
    needs_trends,
    unpadded,
    user_inputs,
)
from fedrec.model.building import build_model, seeded
from fedrec.model.gradients import Gradient, flatten_weights, gradients_of, reader_gradients
from fedrec.model.vectors import ArticleTable, article_table
from fedrec.progress import Progress, no_progress
from fedrec.recipes import Recipe
from fedrec.recipes.streams import Stream
from fedrec.training.loop import BaseTrainer
from fedrec.trends.building import exact_trends
from fedrec.trends.carrying import Carry
from fedrec.trends.table import Trends
from newsmodels import UserEncoder, click_loss

_HISTORIES_PER_BATCH = 96


def summed_loss(
    user: UserEncoder,
    union: Indices,
    vectors: Tensor,
    examples: Sequence[Sequence[Examples]],
    personal: Tensor,
) -> Tensor:
    """Returns the loss of all readers' clicks together. `personal` has a row for each reader."""
    losses = [
        _batch_loss(user, union, vectors, batch, personal[readers])
        for readers, batch in batches_by_length(examples, _HISTORIES_PER_BATCH)
    ]
    return torch.stack(losses).sum()


def _batch_loss(
    user: UserEncoder, union: Indices, vectors: Tensor, batch: Sequence[Examples], personal: Tensor
) -> Tensor:
    def look_up(articles: Indices) -> Tensor:
        return nn.functional.embedding(torch.from_numpy(np.searchsorted(union, articles)), vectors)

    history = unpadded(user, np.array([each.history for each in batch]))
    read = np.hstack([history, [each.trending for each in batch]])
    mask = torch.from_numpy(read != PADDING)
    inputs = user_inputs(look_up(read), mask, personal, history.shape[1])
    rows = torch.repeat_interleave(torch.tensor([len(each.candidates) for each in batch]))
    shown = look_up(np.concatenate([each.candidates for each in batch]))
    signals = torch.from_numpy(np.concatenate([each.signals for each in batch]))
    readers = user(*inputs)[rows]
    if user.scorer is None:
        return user.loss(readers, shown, signals).sum()
    return click_loss(user.scorer(readers, inputs[0][rows], inputs[1][rows], shown, signals)).sum()


class _PlainTrainer(BaseTrainer[None]):
    """A round takes `group_size` readers, in shuffled passes over all. Nobody drops out."""

    def __init__(
        self,
        data: Dataset,
        recipe: Recipe,
        *,
        cache: Path | None = None,
        progress: Progress = no_progress,
        table: ArticleTable | None = None,
        trends: Trends | None = None,
        carry: Carry | None = None,
    ) -> None:
        super().__init__(recipe, progress)
        self._clicks = data.train
        self._rows = data.train.rows_by_reader()
        self._readers = np.unique(data.train.reader)
        if not len(self._readers):
            raise DataError("no reader has impressions to train on")
        self._passes: dict[int, list[Indices]] = {}
        self._personal: dict[int, Floats] = {}
        table = table or article_table(recipe, data)
        self.model = build_model(recipe, data.articles, cache, progress, table)
        if needs_trends(self.model.user, data.train.next_click, recipe.model):
            if recipe.training.method != "central":
                raise RecipeError(f"training={recipe.training.method} has no way to collect trends")
            self.model.trends = trends or exact_trends(
                data, recipe.trends, carry.build if carry else None
            )
        news = self.model.news.parameters() if recipe.model.trains_news else ()
        self._news = [weight for weight in news if weight.requires_grad]
        self._user = [weight for weight in self.model.user.parameters() if weight.requires_grad]
        settings = recipe.training
        groups = [
            {"params": self._news, "lr": settings.news_learning_rate},
            {"params": list(self.model.user.parameters()), "lr": settings.learning_rate},
        ]
        adam = settings.optimizer == "adam"
        self.optimizer = Adam(groups, **settings.adam) if adam else SGD(groups)
        self.check_trends(data)

    @property
    def rounds(self) -> int:
        return self.recipe.training.rounds if self._user or self._news else 0

    def personal(self) -> dict[int, Floats]:
        return self._personal

    def restore_personal(self, personal: Mapping[int, Floats]) -> None:
        self._personal = dict(personal)

    def group(self, number: int) -> list[int]:
        groups = max(1, len(self._readers) // self.recipe.training.group_size)
        epoch, place = divmod(number, groups)
        if epoch not in self._passes:
            order = Stream.CENTRAL_PASSES.rng(self.recipe.training.seed, epoch).permutation(
                self._readers
            )
            self._passes = {epoch: list(np.array_split(order, groups))}
        return sorted(self._passes[epoch][place].tolist())

    def examples(self, number: int, reader: int) -> list[Examples]:
        rng = Stream.NEGATIVES.rng(self.recipe.training.seed, number, reader)
        clicks = self._clicks.take(self._rows[reader])
        return draw_examples(clicks, self.recipe.model, rng, self.model.surroundings)

    def _round(self, number: int) -> None:
        drawn = {r: own for r in self.group(number) if (own := self.examples(number, r))}
        if not drawn:
            self.rounds_lost += 1
            return
        union = articles_in([each for own in drawn.values() for each in own])
        new = np.zeros(self.model.user.personal_width, np.float32)
        personal = np.stack([self._personal.get(reader, new) for reader in drawn])
        self.optimizer.zero_grad()
        self.model.user.train()
        with seeded(self.recipe.training.seed, Stream.DROPOUT_LAYERS, number):
            means = self._set_gradients(union, list(drawn.values()), personal)
        self.model.user.eval()
        self.optimizer.step()
        if level_of(self.recipe).recentres_after(number):
            self.model.recentre(union)
        # The step that a device takes, so that federation is the only difference.
        steps = means / np.maximum(1, np.linalg.norm(means, axis=1, keepdims=True))
        stepped = personal - self.recipe.training.personal_learning_rate * steps
        self._personal.update(zip(drawn, stepped, strict=True))

    @abstractmethod
    def _set_gradients(
        self, union: Indices, examples: list[list[Examples]], personal: Floats
    ) -> Floats:
        """Sets the model's gradients, and returns each reader's mean one of its ID embedding."""


class CentralTrainer(_PlainTrainer):
    """Ordinary mini-batches over pooled clicks. It has no privacy."""

    def _set_gradients(
        self, union: Indices, examples: list[list[Examples]], personal: Floats
    ) -> Floats:
        clicks = torch.tensor([sum(len(each.candidates) for each in own) for own in examples])
        vectors = self.model.encode(union).requires_grad_(bool(self._news))
        own = torch.from_numpy(personal).requires_grad_()
        loss = summed_loss(self.model.user, union, vectors, examples, own)
        self.losses.append(loss.item() / int(clicks.sum()))
        leaves = [own, *self._user, vectors] if self._news else [own, *self._user]
        by_reader, *dense = gradients_of(loss, leaves)
        if self._news:
            self.model.backpropagate(union, dense.pop() / clicks.sum())
        for weight, gradient in zip(self._user, dense, strict=True):
            weight.grad = gradient / clicks.sum()
        return (by_reader / clicks[:, None]).numpy()


class LocalNoiseTrainer(_PlainTrainer):
    """FedRec: each device sends its gradient of the whole model, clipped by value and noised.

    The server sees each of these and its click count, which weights the mean.
    """

    def _set_gradients(
        self, union: Indices, examples: list[list[Examples]], personal: Floats
    ) -> Floats:
        user = self.model.user
        gradients = reader_gradients(
            user,
            flatten_weights(user),
            union,
            self.model.encode(union).numpy(),
            list(zip(examples, personal, strict=True)),
        )
        noise = np.random.Generator(ChaCha(key=secrets.randbits(256)))
        total = sum(each.clicks * self.upload(union, each, noise) for each in gradients)
        mean = torch.as_tensor(total / sum(each.clicks for each in gradients)).float()
        weights = [*self._news, *user.parameters()]
        parts = torch.split(mean, [weight.numel() for weight in weights])
        for weight, part in zip(weights, parts, strict=True):
            weight.grad = part.view_as(weight).to(weight.device) if weight.requires_grad else None
        self.cost.download += 4 * len(mean)
        self.cost.upload += 4 * len(mean)
        return np.stack([each.personal / each.clicks for each in gradients])

    def upload(self, union: Indices, gradient: Gradient, noise: np.random.Generator) -> Floats:
        self.model.news.zero_grad()
        if self._news:
            self.model.backpropagate(union[gradient.positions], torch.from_numpy(gradient.rows))
        news = [torch.zeros_like(w) if w.grad is None else w.grad for w in self._news]
        whole = np.concatenate([*(part.flatten().cpu().numpy() for part in news), gradient.dense])
        limit = self.recipe.training.local_clip
        clipped = np.clip(whole / gradient.clicks, -limit, limit)
        # The difference of two exponentials is Laplace, and several times quicker to draw.
        first, second = noise.standard_exponential((2, len(whole)), np.float32)
        noised: Floats = clipped + self.recipe.training.local_noise * (first - second)
        return noised
