"""User encoders: from the vectors of a reader's clicks to the reader's vector."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from newsmodels.layers import (
    GATE_SPEED,
    AdditiveAttention,
    MaskedGRU,
    PersonalisedAttention,
    SelfAttention,
    mean,
    zero_,
)
from newsmodels.scoring import Scorer, Signal, click_loss, click_scores

# Each scales the input of a layer that trains under noise, and so sets its share of the clip.
_GRU_GAIN = 2.0
_QUERY_GAIN = 0.3
_KEEP_BIAS = 1.0  # the GRU then keeps 73% of its state at each click


class UserEncoder(nn.Module):
    """The base of all user encoders, which turn a reader's history into a `[batch, width]` vector.

    A subclass writes `forward(history, mask, personal)`. `history` is `[batch, length, width]`,
    oldest first and padded on the left, and `mask` is false on the padding. `personal` is
    `[batch, personal_width]`, and holds each reader's own parameters, which are zero for a new
    reader. They are an argument so that no table of readers has to exist. Training is quicker if
    `torch.vmap` can run `forward`.

    A subclass may set these attributes:

    - With `reads_trending`, `forward` also gets the trending articles' vectors and their mask.
    - `signal` names a number for each candidate: its recent `clicks`, the log of its click `rate`,
      or its `category`'s share of the history. `forward` then returns one more value, which is
      that number's weight in the score.
    - `needs_negatives` is false if `loss` reads only the clicked article.
    - `ignores_padding` promises the same output for a history with less padding, which is quicker.

    Any encoder can have a content start, where `history` holds the titles' principal components,
    largest first. A constructor that wants to know of it takes the argument `content_start`.

    `class Mine(UserEncoder, name="mine")` registers a subclass, so that a recipe can name it.
    """

    named: ClassVar[dict[str, type["UserEncoder"]]] = {}
    personal_width = 0
    reads_trending = False
    signal: Signal | None = None
    needs_negatives = True
    ignores_padding = False

    def __init__(self) -> None:
        super().__init__()
        self.scorer: Scorer | None = None

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name:
            UserEncoder.named[name] = cls

    @property
    def unfrozen(self) -> tuple[str, ...]:
        """The names of the parameters that train where there is no noise."""
        return tuple(name for name, weight in self.named_parameters() if weight.requires_grad)

    @property
    def noise_tolerant(self) -> tuple[str, ...]:
        """The names of the parameters that train under noise.

        If a scorer has weights, only those train, unless the scorer sets `trains_encoder`.
        """
        names = self.unfrozen
        if self.scorer is not None and self.scorer.trains_encoder:
            return names
        return tuple(name for name in names if name.startswith("scorer.")) or names

    def score_with(self, scorer: Scorer) -> None:
        """Let `scorer` replace `scores` and `loss`.

        Raises `ValueError` if the encoder has a `signal` of its own, or needs no negatives.
        """
        if self.signal or not self.needs_negatives:
            raise ValueError(f"{type(self).__name__} scores in a way of its own")
        self.scorer, self.signal = scorer, scorer.signal

    def rank(
        self, readers: Tensor, history: Tensor, mask: Tensor, candidates: Tensor, signals: Tensor
    ) -> Tensor:
        """Return `[batch, candidates]` scores from the scorer, or else from `scores`."""
        if self.scorer is None:
            return self.scores(readers, candidates, signals)
        scores: Tensor = self.scorer(readers, history, mask, candidates, signals)
        return scores

    def scores(self, readers: Tensor, candidates: Tensor, signals: Tensor) -> Tensor:
        """Score `[batch, candidates, width]` candidates for `readers`, the output of `forward`.

        The score is the dot product, plus the weighted `[batch, candidates]` signal if one is set.
        """
        if self.signal is None:
            return click_scores(readers, candidates)
        return click_scores(readers[..., :-1], candidates) + readers[..., -1:] * signals

    def loss(self, readers: Tensor, candidates: Tensor, signals: Tensor) -> Tensor:
        """Return the training loss of each row, whose first candidate is the click."""
        return click_loss(self.scores(readers, candidates, signals))


def _output(hidden: int, width: int) -> nn.Module:
    """Widen a hidden state to `width`. At the published sizes the two agree, and need no layer."""
    return nn.Identity() if hidden == width else nn.Linear(hidden, width)


class FedNRMUserEncoder(UserEncoder, name="fednrm"):
    """Long-term and short-term interest, joined by additive attention.

    Long term is self-attention pooled by personalised attention, or by additive attention where
    `id_width` is 0. Short term is a GRU over the last `recent` clicks, or absent where that is 0.
    `residual`, which the paper lacks, lets the clicks bypass self-attention through a learned gate
    that starts closed. `content_start` holds that path open, and makes the untrained output a
    multiple of the mean of the history.
    """

    ignores_padding = True

    def __init__(
        self,
        width: int,
        *,
        hidden: int,
        heads: int,
        attention: int,
        id_width: int,
        recent: int,
        dropout: float = 0.0,
        residual: bool = False,
        content_start: bool = False,
    ) -> None:
        super().__init__()
        self.personal_width = id_width
        self.recent = recent
        self.content_start = content_start
        self.gate = nn.Parameter(torch.zeros(1)) if residual and not content_start else None
        self.dropout = nn.Dropout(dropout)
        self.default_id = nn.Parameter(torch.randn(id_width)) if id_width else None
        self.self_attention = SelfAttention(width, hidden, heads)
        if id_width:
            self.personalised = PersonalisedAttention(width, id_width, attention)
        else:
            self.additive = AdditiveAttention(width, attention)
        if recent:
            self.gru = MaskedGRU(width, hidden)
            self.join = AdditiveAttention(width, attention)
        output = nn.Linear if content_start else _output
        self.long_output = output(hidden, width)
        if recent:
            self.short_output = output(hidden, width)
        if content_start:
            zero_(self._closed_at_start())

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor) -> Tensor:
        """Return a vector for each reader. `UserEncoder` describes the arguments."""
        history = self.dropout(history)
        if self._is_mean():
            return mean(history, mask) / 2 if self.recent else mean(history, mask)
        long_term = self._long_term(history, mask, personal)
        if not self.recent:
            return long_term
        short_term = self.short_output(
            self.gru(history[:, -self.recent :], mask[:, -self.recent :])
        )
        both = torch.stack([long_term, short_term], dim=1)
        reader: Tensor = self.join(both, mask.new_ones(len(mask), 2))
        return reader

    def score_with(self, scorer: Scorer) -> None:
        super().score_with(scorer)
        if self.content_start and scorer.trains_encoder:
            self._read_components()

    @torch.no_grad()
    def _read_components(self) -> None:
        """Fixes the inner layers to pass on the leading components, and leaves the rest to train.

        Behind output layers that start at zero they would get little but noise in a few rounds.
        """
        project = self.self_attention.project
        leading = torch.eye(project.out_features // 3, project.in_features)
        inner: list[nn.Module] = [project]
        zero_(project)
        project.weight.copy_(leading.repeat(3, 1))
        if self.recent:
            inner += [self.gru, self.join.project]
            zero_(self.gru)
            self.gru.from_input.weight.chunk(3)[2].copy_(_GRU_GAIN * leading)
            self.gru.from_input.bias.chunk(3)[1].fill_(_KEEP_BIAS)
            self.short_output.bias.requires_grad_(False)  # `long_output` has one too
        if self.personal_width:
            for weight in self.personalised.hidden.parameters():
                weight.mul_(_QUERY_GAIN)
            self.personalised.query.bias.requires_grad_(False)
        inner.append(self.personalised.hidden if self.personal_width else self.additive.project)
        nn.ModuleList(inner).requires_grad_(False)

    def _closed_at_start(self) -> nn.Module:
        pooling = self.personalised.query if self.personal_width else self.additive.score
        short_term = [self.short_output, self.join.score] if self.recent else []
        return nn.ModuleList([self.long_output, pooling, *short_term])

    def _is_mean(self) -> bool:
        """Whether the output is still the history's mean, so that the layers can be skipped."""
        if not self.content_start or torch.is_grad_enabled() or torch.compiler.is_compiling():
            return False
        return not any(weight.any() for weight in self._closed_at_start().parameters())

    def _long_term(self, history: Tensor, mask: Tensor, personal: Tensor) -> Tensor:
        clicks = self.long_output(self.self_attention(history, mask))
        if self.content_start:
            clicks = clicks + history
        elif self.gate is not None:
            clicks = clicks + GATE_SPEED * self.gate * history
        pooled: Tensor = (
            self.additive(clicks, mask)
            if self.default_id is None
            else self.personalised(clicks, mask, self.default_id + personal)
        )
        return pooled


class NRMSUserEncoder(FedNRMUserEncoder, name="nrms"):
    """Self-attention and additive attention over the clicks (Wu et al. 2019)."""

    def __init__(
        self, width: int, *, hidden: int, heads: int, attention: int, dropout: float = 0.0
    ) -> None:
        super().__init__(
            width,
            hidden=hidden,
            heads=heads,
            attention=attention,
            id_width=0,
            recent=0,
            dropout=dropout,
        )


class NAMLUserEncoder(UserEncoder, name="naml"):
    """Additive attention over the clicks (Wu et al. 2019)."""

    ignores_padding = True

    def __init__(self, width: int, *, attention: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.pool = AdditiveAttention(width, attention)

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor) -> Tensor:
        """Return a vector for each reader. `UserEncoder` describes the arguments."""
        reader: Tensor = self.pool(self.dropout(history), mask)
        return reader


class LSTURUserEncoder(UserEncoder, name="lstur"):
    """A GRU that starts from the ID embedding, masked half the time (An et al. 2019)."""

    ignores_padding = True

    def __init__(self, width: int, *, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.personal_width = hidden
        self.dropout = nn.Dropout(dropout)
        self.gru = MaskedGRU(width, hidden)
        self.output = _output(hidden, width)

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor) -> Tensor:
        """Return a vector for each reader. `UserEncoder` describes the arguments."""
        kept = nn.functional.dropout(torch.ones_like(personal[:, :1]), 0.5, self.training) > 0
        reader: Tensor = self.output(self.gru(self.dropout(history), mask, personal * kept))
        return reader
