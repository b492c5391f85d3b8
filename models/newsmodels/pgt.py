"""PGT (Koo, Jeon and Kang 2020), its two ablations, and the recurrent baselines of its paper.

Each reads only the clicks before the one that it predicts, so a session takes one pass a click.
"""

import torch
from torch import Tensor, nn

from newsmodels.layers import Gain, MaskedGRU, MaskedLSTM, masked_softmax, zero_
from newsmodels.trends import GlobalPreference
from newsmodels.users import UserEncoder

# A content start predicts this much of the trending articles' mean and of the history's.
_TRENDING_SHARE = 0.5
_HISTORY_SHARE = 0.1


class PGTUserEncoder(UserEncoder, name="pgt"):
    """Predicts the next article's vector from the global preference tau and a personal one.

    The personal preference pools a BiLSTM's states by an attention whose context is tau. That
    attention has a tanh layer: in a linear score tau would add the same to every state, and cancel.
    `content_start`, which the paper lacks, lets both weighted means of articles bypass the network.
    """

    reads_trending = True
    needs_negatives = False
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
    ) -> None:
        super().__init__()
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
        self.bypass = None
        if content_start:
            zero_(self.predict)
            self.bypass = Gain([_TRENDING_SHARE, _HISTORY_SHARE] if tau else [_HISTORY_SHARE])

    def states(self, history: Tensor, mask: Tensor) -> Tensor:
        later = self.backwards(history.flip(1), mask.flip(1)).flip(1)
        return torch.cat([self.forwards(history, mask), later], -1)

    def personal_weights(self, states: Tensor, mask: Tensor, context: Tensor) -> Tensor:
        if not self.attends:
            return masked_softmax(torch.zeros_like(states[..., 0]), mask)
        joined = self.from_state(states) + self.from_context(context).unsqueeze(-2)
        return masked_softmax(self.score(joined.tanh()).squeeze(-1), mask)

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor, *trending: Tensor) -> Tensor:
        history = self.dropout(history)
        states = self.states(history, mask)
        preferences, means = [], []
        if self.reads_trending:
            tau, mean = self.preference(*trending)
            preferences, means = [tau], [mean]
        context = preferences[0] if preferences else states[:, -1]
        weights = self.personal_weights(states, mask, context).unsqueeze(-2)
        prediction: Tensor = self.predict(torch.cat([*preferences, (weights @ states)[:, 0]], -1))
        if self.bypass is None:
            return prediction
        bypassed: Tensor = self.bypass() @ torch.stack([*means, (weights @ history)[:, 0]], 1)
        return prediction + bypassed

    def scores(self, readers: Tensor, candidates: Tensor, signals: Tensor) -> Tensor:
        return -(candidates - readers.unsqueeze(-2)).square().mean(-1)

    def loss(self, readers: Tensor, candidates: Tensor, signals: Tensor) -> Tensor:
        return -self.scores(readers, candidates, signals)[..., 0]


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
        reader = self.output(self.lstm(self.dropout(history), mask)[:, -1])
        return torch.cat([reader, self.category().expand(len(reader), 1)], -1)
