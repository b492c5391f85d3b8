"""PGT (Koo, Jeon and Kang 2020), its two ablations, and the recurrent baselines of its paper.

Each reads only the clicks before the one that it predicts, so a session takes one pass a click.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from newsmodels.layers import Gain, MaskedGRU, MaskedLSTM, masked_softmax, zero_
from newsmodels.scoring import click_loss, click_scores
from newsmodels.trends import GlobalPreference
from newsmodels.users import UserEncoder

# A content start predicts this much of the trending articles' mean, and of the history's.
_TRENDING_SHARE = 0.5
_HISTORY_SHARE = 0.01
_LIKENESS = 0.5
# At full strength the network soon learns by heart articles that are stale by the next day.
_NETWORK_SHARE = 0.1


class _Shares(nn.Module):
    """Scales a vector by one learned number for each band of coordinates: 0-3, 4-15, 16-63 and on.

    On principal components, the first bands hold an article's topic and the last what is its own.
    So a few numbers, which noise does not drown, can say "more on this topic, but not this again".
    """

    def __init__(self, width: int, start: float) -> None:
        super().__init__()
        self.bands = [max(0, coordinate.bit_length() - 1) // 2 for coordinate in range(width)]
        self.shares = Gain([start] * (self.bands[-1] + 1))

    def forward(self, vectors: Tensor) -> Tensor:
        scaled: Tensor = vectors * self.shares()[self.bands]
        return scaled


class PGTUserEncoder(UserEncoder, name="pgt"):
    """Predicts the next article's vector from the global preference tau and a personal one.

    The personal preference pools a BiLSTM's states by an attention whose context is tau. That
    attention has a tanh layer: in a linear score tau would add the same to every state, and cancel.

    `content_start`, which the paper lacks, lets both weighted means of articles bypass the network,
    and adds each click's likeness to the trending articles to its attention score.
    `objective` is the paper's distance to the click's vector, or a softmax loss over the distances
    to the click and some negatives. Only that one learns not to rank every article on a topic high.
    """

    reads_trending = True
    attends = True

    def __init__(
        self,
        width: int,
        *,
        hidden: int,
        attention: int,
        popular: int = 5,
        fresh: int = 3,
        dropout: float = 0.0,
        content_start: bool = False,
        objective: Literal["distance", "ranking"] = "distance",
    ) -> None:
        super().__init__()
        self.needs_negatives = objective == "ranking"
        self.dropout = nn.Dropout(dropout)
        self.forwards = MaskedLSTM(width, hidden)
        self.backwards = MaskedLSTM(width, hidden)
        tau = hidden if self.reads_trending else 0
        if tau:
            self.preference = GlobalPreference(width, tau, attention, popular, fresh, content_start)
        if self.attends:
            self.from_context = nn.Linear(tau or 2 * hidden, attention, bias=False)
            self.from_state = nn.Linear(2 * hidden, attention)
            self.score = nn.Linear(attention, 1, bias=False)
        self.predict = nn.Linear(tau + 2 * hidden, width)
        self.content_start = content_start
        if content_start:
            zero_(self.predict)
            self.from_history = _Shares(width, _HISTORY_SHARE)
        if content_start and tau:
            self.from_trending = _Shares(width, _TRENDING_SHARE)
        self.likeness = Gain([_LIKENESS]) if content_start and tau and self.attends else None

    def states(self, history: Tensor, mask: Tensor) -> Tensor:
        """Return the BiLSTM's `[batch, clicks, 2 * hidden]` states over the history."""
        later = self.backwards(history.flip(1), mask.flip(1)).flip(1)
        return torch.cat([self.forwards(history, mask), later], -1)

    def personal_weights(
        self, states: Tensor, mask: Tensor, context: Tensor, offsets: Tensor | float = 0.0
    ) -> Tensor:
        """Return each click's attention weight. `offsets` are added before the softmax."""
        if not self.attends:
            return masked_softmax(torch.zeros_like(states[..., 0]), mask)
        joined = self.from_state(states) + self.from_context(context).unsqueeze(-2)
        return masked_softmax(self.score(joined.tanh()).squeeze(-1) + offsets, mask)

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor, *trending: Tensor) -> Tensor:
        """Return a vector for each reader. `UserEncoder` describes the arguments."""
        history = self.dropout(history)
        states = self.states(history, mask)
        context, mean = self.preference(*trending) if self.reads_trending else (states[:, -1], None)
        offsets: Tensor | float = 0.0
        if mean is not None and self.likeness is not None:
            offsets = self.likeness() * click_scores(mean, history)
        weights = self.personal_weights(states, mask, context, offsets).unsqueeze(-2)
        own = (weights @ states)[:, 0]
        prediction: Tensor = self.predict(own if mean is None else torch.cat([context, own], -1))
        if self.content_start:
            prediction = _NETWORK_SHARE * prediction + self.from_history((weights @ history)[:, 0])
        if self.content_start and mean is not None:
            prediction += self.from_trending(mean)
        return prediction

    def scores(self, readers: Tensor, candidates: Tensor, signals: Tensor) -> Tensor:
        return -(candidates - readers.unsqueeze(-2)).square().mean(-1)

    def loss(self, readers: Tensor, candidates: Tensor, signals: Tensor) -> Tensor:
        scores = self.scores(readers, candidates, signals)
        if self.needs_negatives:
            # For candidates of one length, the same as a softmax over dot products.
            return click_loss(scores * candidates.shape[-1] / 2)
        return -scores[..., 0]


class PGTWithoutTau(PGTUserEncoder, name="pgt-no-tau"):
    """No global preference. The last state is the attention's context."""

    reads_trending = False


class PGTWithoutAttention(PGTUserEncoder, name="pgt-no-attention"):
    """Every state of the BiLSTM has the same weight."""

    attends = False


class OkuraUserEncoder(UserEncoder, name="okura"):
    """A GRU over the articles' vectors, and a dot product (Okura et al. 2017)."""

    def __init__(self, width: int, *, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.gru = MaskedGRU(width, hidden)
        self.output = nn.Linear(hidden, width)

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor, *trending: Tensor) -> Tensor:
        """Return a vector for each reader. `UserEncoder` describes the arguments."""
        reader: Tensor = self.output(self.gru(self.dropout(history), mask))
        return reader


class ParkUserEncoder(UserEncoder, name="park"):
    """An LSTM, re-ranked by each category's share of the history (Park, Lee and Choi 2017)."""

    signal = "category"

    def __init__(self, width: int, *, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.lstm = MaskedLSTM(width, hidden)
        self.output = nn.Linear(hidden, width)
        self.category = Gain([1.0])

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor, *trending: Tensor) -> Tensor:
        """Return a vector for each reader. `UserEncoder` describes the arguments."""
        reader = self.output(self.lstm(self.dropout(history), mask)[:, -1])
        return torch.cat([reader, self.category().expand(len(reader), 1)], -1)
