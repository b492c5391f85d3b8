"""The click predictor and its loss (FedNRM, Eqs. 5 and 7), and predictors with learned weights."""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

Signal = Literal["clicks", "rate", "category", "counts"]

# A content start's dot products are far too sure of themselves. A power of two keeps their order.
_DOT_SHARE = 0.25
# Each scales a part of the score, and so sets its share of a clipped gradient and its pace.
# They suit a clip of 1 and plain steps of 1, and were chosen on MIND's validation splits.
_LIKENESS_SCALE = 6.0
_PRIOR_SCALE = 4.5
_AFFINITY_SCALE = 12.0
# These bring the features of a head to about one spread, and give their weights at the start.
_HEAD_SCALES = 3.0, 1.2, 0.2, 0.3, 0.3, 1.2, 1.0, 1.0
_HEAD_START = 0.0, 0.0, 0.0, 0.25, 0.3, 0.0, -0.7, 0.0
_UNSURE_CLICKS = 3  # a history this long shows half of its reader's taste
_SHARPNESS = 3.0
_UNSEEN_CATEGORY = 0.3  # clicks


def click_scores(readers: Tensor, candidates: Tensor) -> Tensor:
    """Return the dot product of each `[..., candidates, width]` with its `[..., width]` reader."""
    # A matrix product may round equal rows differently, and so break a tie.
    return (candidates * readers.unsqueeze(-2)).sum(-1)


def click_loss(scores: Tensor) -> Tensor:
    """The softmax loss of each row, whose first score is the click's and the rest negatives'."""
    return -scores.log_softmax(-1)[..., 0]


class Scorer(nn.Module):
    """The base of all scorers, which replace the dot product of a reader and a candidate.

    A subclass writes `forward(readers, history, mask, candidates, signals)`, which returns
    `[batch, candidates]` scores.
    `readers` is a user encoder's output for `history` and `mask`. `candidates` is
    `[batch, candidates, width]`, and `signals` has the number that `signal` names for each.
    `forward` must work for a history with any amount of padding.
    Under noise only the scorer trains, unless it sets `trains_encoder`.

    `class Mine(Scorer, name="mine")` registers a subclass, so that a recipe can name it.
    """

    named: ClassVar[dict[str, type["Scorer"]]] = {}
    signal: Signal | None = None
    trains_encoder = False

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name:
            Scorer.named[name] = cls


class LikenessScorer(Scorer, name="likeness"):
    """The dot product, and a few weights that can be learned under noise. They start at zero.

    Four weigh a candidate's mean, largest and root-sum-square cosine to the articles read, and its
    category's share of them. The rest are a prior on topics, and the affinity of each topic read
    for each topic offered. Topics are the first `components` coordinates, which a content start
    makes the catalogue's leading principal components. No weight belongs to an article or a
    category, so new ones are scored like any other.
    """

    signal = "category"

    def __init__(self, width: int, *, components: int = 32) -> None:
        super().__init__()
        self.topics = min(width, components)
        self.likeness = nn.Parameter(torch.zeros(4))
        self.prior = nn.Parameter(torch.zeros(self.topics))
        self.affinity = nn.Parameter(torch.zeros(self.topics, self.topics))

    def forward(
        self, readers: Tensor, history: Tensor, mask: Tensor, candidates: Tensor, signals: Tensor
    ) -> Tensor:
        """Return `[batch, candidates]` scores. `Scorer` describes the arguments."""
        read, offered, cosines = _cosines(history, mask, candidates)
        mean, alike = cosines.sum(-1) / mask.sum(-1, keepdim=True).clamp(min=1), cosines.relu()
        features = torch.stack([mean, alike.amax(-1), alike.norm(dim=-1), signals], -1)
        taste = nn.functional.normalize(read[..., : self.topics].sum(-2), dim=-1, eps=1e-6)
        wanted = _PRIOR_SCALE * self.prior + _AFFINITY_SCALE * (taste @ self.affinity.T)
        return (
            _DOT_SHARE * click_scores(readers, candidates)
            + _LIKENESS_SCALE * click_scores(self.likeness, features)
            + click_scores(wanted, offered[..., : self.topics])
        )


class PairScorer(Scorer, name="pairs"):
    """The dot product, and a head that weighs eight features of a candidate.

    Three compare it with the articles read: the mean and root-sum-square cosine, and the
    clicks in its category. The others use `topics`, the directions along which articles are read
    together, which the server sets and no gradient moves. They compare it with the articles read
    in three ways, say how narrow its audience is, and give it a prior. Until `topics` is set they
    are the same for every candidate.
    """

    signal = "category"
    trains_encoder = True

    def __init__(self, width: int, *, components: int = 32) -> None:
        super().__init__()
        self.head = nn.Parameter(torch.tensor(_HEAD_START) / torch.tensor(_HEAD_SCALES))
        self.centre = nn.Parameter(torch.zeros(width), requires_grad=False)
        self.prior = nn.Parameter(torch.zeros(width), requires_grad=False)
        self.topics = nn.Parameter(torch.zeros(width, min(width, components)), requires_grad=False)

    def forward(
        self, readers: Tensor, history: Tensor, mask: Tensor, candidates: Tensor, signals: Tensor
    ) -> Tensor:
        """Return `[batch, candidates]` scores. `Scorer` describes the arguments."""
        read, offered, cosines = _cosines(history, mask, candidates)
        topics_read, topics_offered = ((x - self.centre) @ self.topics for x in (read, offered))
        *_, agreement = _cosines(topics_read, mask, topics_offered)
        count = mask.sum(-1, keepdim=True).clamp(min=1)
        taste = (topics_read * mask.unsqueeze(-1)).sum(-2) / (count + _UNSURE_CLICKS)
        features = [
            cosines.sum(-1) / count,
            cosines.relu().norm(dim=-1),
            (signals * count + _UNSEEN_CATEGORY).log(),
            agreement.sum(-1) / count.sqrt(),
            ((_SHARPNESS * agreement).exp() * mask.unsqueeze(-2)).sum(-1).log1p(),
            (2 * click_scores(taste, topics_offered)).tanh(),
            topics_offered.square().sum(-1) * count / (count + _UNSURE_CLICKS),
            click_scores(self.prior, offered),
        ]
        weighed = click_scores(self.head * torch.tensor(_HEAD_SCALES), torch.stack(features, -1))
        return _DOT_SHARE * click_scores(readers, candidates) + weighed


def _cosines(history: Tensor, mask: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Both at length 1, with zeros for padding, and each candidate's cosine to each click."""
    offered = nn.functional.normalize(candidates, dim=-1)
    read = history * (mask / history.norm(dim=-1).clamp(min=1e-6)).unsqueeze(-1)
    return read, offered, offered @ read.transpose(-1, -2)
