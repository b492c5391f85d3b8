"""News encoders: from an article's text to its vector."""

from collections.abc import Iterable
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from newsmodels.language import SplitLanguageModel
from newsmodels.layers import AdditiveAttention, mean, zero_

Field = Literal["title", "category", "abstract", "id"]

# Dot products of vectors this long suit a softmax over a click and a few negatives.
VECTOR_LENGTH = 5.0


class NewsEncoder(nn.Module):
    """The base of all news encoders, which turn a batch of articles into `[batch, width]` vectors.

    `class Mine(NewsEncoder, name="mine")` registers a subclass, so that a recipe can name it.
    For each field in `reads`, its `forward` gets two arguments: `[batch, length]` whole numbers,
    and a mask that is false on padding. For a text, the numbers are rows of `words`, an
    `nn.Embedding` that the constructor may ask for. For `id`, they are two hashes of the article's
    id, each below 2**31.
    """

    named: ClassVar[dict[str, type["NewsEncoder"]]] = {}
    reads: tuple[Field, ...] = ("title",)

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name:
            NewsEncoder.named[name] = cls

    def start_from_content(self, batches: Iterable[tuple[Tensor, ...]]) -> None:
        """Set the weights so that the dot product measures how alike two articles are.

        Each batch holds the arguments of `forward` for a sample of the catalogue. An encoder that
        does not override this raises `ValueError`, and needs a random start.
        """
        raise ValueError(f"{type(self).__name__} has no content start")

    def recentre(self, batches: Iterable[tuple[Tensor, ...]]) -> None:
        """Moves a content start's origin to the middle of these articles, where it can."""


class LanguageNewsEncoder(NewsEncoder):
    """FedNRM's news encoder: a language model, additive attention over tokens, a projection.

    It reads the output of `SplitLanguageModel.frozen` and the token mask. With `normalise`, which
    the paper lacks, every vector has the same length, before the projection and after it.
    """

    def __init__(
        self, language: SplitLanguageModel, width: int, attention: int, normalise: bool = False
    ) -> None:
        super().__init__()
        self.language = language
        self.pool = AdditiveAttention(language.width, attention)
        self.project = nn.Linear(language.width, width)
        self.normalise = normalise

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Return the `[batch, width]` vectors of these articles."""
        return self._scaled(self._projected(states, mask))

    @torch.no_grad()
    def recentre(self, batches: Iterable[tuple[Tensor, ...]]) -> None:
        self.project.bias.sub_(torch.cat([self._projected(*batch) for batch in batches]).mean(0))

    def _projected(self, states: Tensor, mask: Tensor) -> Tensor:
        vectors: Tensor = self.project(self._scaled(self.pool(self.language(states, mask), mask)))
        return vectors

    def _scaled(self, vectors: Tensor) -> Tensor:
        if self.normalise:
            return VECTOR_LENGTH * nn.functional.normalize(vectors, dim=-1)
        return vectors

    @torch.no_grad()
    def start_from_content(self, batches: Iterable[tuple[Tensor, ...]]) -> None:
        """Pools evenly, and projects on the leading principal components of these titles."""
        zero_(self.pool.score)
        means = torch.cat([mean(self.language(states, mask), mask) for states, mask in batches])
        _project_on_components(self.project, self._scaled(means))


class GivenNewsEncoder(NewsEncoder):
    """For articles that come as vectors. It gives all one length.

    With `given`, their width, they are first projected; without it there are no weights.
    """

    def __init__(self, width: int, given: int | None = None) -> None:
        super().__init__()
        self.project = nn.Linear(given, width) if given else None

    def forward(self, vectors: Tensor) -> Tensor:
        """Return the `[batch, width]` vectors of these articles."""
        projected = vectors if self.project is None else self.project(vectors)
        return VECTOR_LENGTH * nn.functional.normalize(projected, dim=-1)

    @torch.no_grad()
    def start_from_content(self, batches: Iterable[tuple[Tensor, ...]]) -> None:
        if self.project is not None:
            _project_on_components(self.project, torch.cat([vectors for (vectors,) in batches]))


def _project_on_components(layer: nn.Linear, samples: Tensor) -> None:
    centre = samples.double().mean(0)
    centred = samples - centre
    components = torch.linalg.eigh(centred.T @ centred).eigenvectors.T.flip(0)
    components = components[: layer.out_features]
    spread = (centred @ components.T).square().sum(-1).mean().sqrt()
    components *= VECTOR_LENGTH / spread.clamp(min=1e-6)
    # A width above the samples' leaves the further coordinates at zero.
    zero_(layer)
    layer.weight[: len(components)] = components
    layer.bias[: len(components)] = -components @ centre
