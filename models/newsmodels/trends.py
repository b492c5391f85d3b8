"""What is popular now, as a model sees it: a few trending articles, and a number for each."""

import torch
from torch import Tensor, nn

from newsmodels.layers import Gain, SelfAttention, masked_softmax, zero_
from newsmodels.scoring import Scorer, click_scores
from newsmodels.users import FedNRMUserEncoder, UserEncoder

# Where a content start begins: each popular article counts a little less than the one before it,
# and a fresh one, which few have read yet, far less.
_RANK_DECAY = 0.15
_FRESH_DECAY = 2.0
_RATE_WEIGHT = 0.6
_READER_LENGTH = 0.6
_NEARLY_EMPTY = 0.1  # a reader vector shorter than this is not stretched to that length
# Each scales a signal, and so sets its share of a clipped gradient and its pace.
_COUNT_SCALES = 1.0, 1.0, 4.0, 6.0, 4.0
_COUNT_START = 1.0, 1.0, 0.0, 0.0, 0.0


class GlobalPreference(nn.Module):
    """PGT's tau, from the vectors of the `popular` most read articles and the `fresh` newest.

    The scores are those of each article after self-attention and its residual. Without the
    residual every article gets nearly the same mixture, and so the same weight.
    With `content_start` the untrained weights follow the list's order, which the paper ignores.
    """

    def __init__(
        self, width: int, hidden: int, attention: int, popular: int, fresh: int, content_start: bool
    ) -> None:
        super().__init__()
        self.others = SelfAttention(width, attention, heads=1)
        self.own = nn.Linear(width, attention)
        self.score = nn.Linear(attention, 1, bias=False)
        self.project = nn.Linear(width, hidden)
        self.place = None
        if content_start:
            zero_(self.score)
            decay = [_RANK_DECAY * rank for rank in range(popular)]
            self.place = Gain([-each for each in decay + [decay[-1] + _FRESH_DECAY] * fresh])

    def weights(self, trending: Tensor, mask: Tensor) -> Tensor:
        """Return the weight of each trending article in tau."""
        scores = self.score((self.own(trending) + self.others(trending, mask)).tanh()).squeeze(-1)
        return masked_softmax(scores if self.place is None else scores + self.place(), mask)

    def forward(self, trending: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """tau, and the weighted mean of the articles that it is made from."""
        mean = (self.weights(trending, mask).unsqueeze(-2) @ trending).squeeze(-2)
        return self.project(mean).tanh(), mean


class CountScorer(Scorer, name="counts"):
    """The dot product, and five weights that can be learned under noise.

    They weigh a candidate's recent and lasting clicks, how often it follows the reader's last
    click, whether the reader has read it, and its likeness to the mean of the history. The first
    two start at one and the rest at zero, so an untrained model ranks by popularity.
    """

    signal = "counts"

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.tensor(_COUNT_START) / torch.tensor(_COUNT_SCALES))

    def forward(
        self, readers: Tensor, history: Tensor, mask: Tensor, candidates: Tensor, signals: Tensor
    ) -> Tensor:
        """Return `[batch, candidates]` scores. `Scorer` describes the arguments."""
        weights = self.weights * torch.tensor(_COUNT_SCALES)
        taste = nn.functional.normalize((history * mask.unsqueeze(-1)).sum(-2), dim=-1, eps=1e-6)
        wanted = readers + weights[-1] * taste
        return click_scores(wanted, candidates) + click_scores(weights[:-1], signals)


class PopularityUserEncoder(UserEncoder, name="pop"):
    """POP: an article's score is its recent clicks, whoever the reader. It has no weights."""

    signal = "clicks"

    def __init__(self, width: int, *, content_start: bool = False) -> None:
        super().__init__()

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor, *trending: Tensor) -> Tensor:
        """Return a vector for each reader. `UserEncoder` describes the arguments."""
        return nn.functional.pad(torch.zeros_like(history[:, 0]), (0, 1), value=1)


class TrendUserEncoder(UserEncoder, name="fednrm-trend"):
    """FedNRM's reader vector plus a projection of tau, and a learned weight on the click rate.

    With `content_start` the reader vector gets one length. The mean of a long history is short,
    and would otherwise lose to the click rate just where most is known of the reader.
    """

    reads_trending = True
    signal = "rate"

    def __init__(
        self,
        width: int,
        *,
        hidden: int,
        heads: int,
        attention: int,
        id_width: int,
        recent: int,
        popular: int = 5,
        fresh: int = 3,
        dropout: float = 0.0,
        residual: bool = False,
        content_start: bool = False,
    ) -> None:
        super().__init__()
        self.personal_width = id_width
        self.reader = FedNRMUserEncoder(
            width,
            hidden=hidden,
            heads=heads,
            attention=attention,
            id_width=id_width,
            recent=recent,
            dropout=dropout,
            residual=residual,
            content_start=content_start,
        )
        self.preference = GlobalPreference(width, hidden, attention, popular, fresh, content_start)
        self.from_tau = nn.Linear(hidden, width, bias=False)
        self.rate = Gain([_RATE_WEIGHT])
        self.length = None
        if content_start:
            zero_(self.from_tau)
            self.length = Gain([_READER_LENGTH])

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor, *trending: Tensor) -> Tensor:
        """Return a vector for each reader. `UserEncoder` describes the arguments."""
        tau, _ = self.preference(*trending)
        reader = self.reader(history, mask, personal)
        if self.length is not None:
            squares = reader.square().sum(-1, keepdim=True)
            reader = self.length() * reader * (squares + _NEARLY_EMPTY**2).rsqrt()
        return torch.cat([reader + self.from_tau(tau), self.rate().expand(len(reader), 1)], -1)
