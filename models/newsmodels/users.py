"""User encoders: from the vectors of a reader's clicks to the reader's vector."""

import torch
from torch import Tensor, nn

from newsmodels.layers import (
    AdditiveAttention,
    MaskedGRU,
    PersonalisedAttention,
    SelfAttention,
    zero_,
)

# One number has to travel as far as a whole layer, which Adam moves by a step in each weight.
_GATE_SPEED = 10


class UserEncoder(nn.Module):
    """`forward(history, mask, personal)` gives `[batch, width]`.

    `history` is `[batch, length, width]`, oldest first and padded on the left. `personal` is
    `[batch, personal_width]`: parameters that belong to one reader, zero for a new one. They are
    an argument so that no table of readers has to exist. `forward` must work under `torch.vmap`.
    """

    personal_width = 0


class FedNRMUserEncoder(UserEncoder):
    """Long-term and short-term interest, joined by additive attention.

    Long term is self-attention pooled by personalised attention; short term is a GRU over the
    last `recent` clicks. `residual`, which the paper lacks, lets the clicks bypass self-attention
    through a learned gate that starts closed. `content_start` holds that path open, and makes the
    untrained output half the mean of the history.
    """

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
        self.default_id = nn.Parameter(torch.randn(id_width))
        self.self_attention = SelfAttention(width, hidden, heads)
        self.personalised = PersonalisedAttention(width, id_width, attention)
        self.gru = MaskedGRU(width, hidden)
        self.join = AdditiveAttention(width, attention)
        # The paper's sizes need no output layers.
        output = nn.Linear if content_start or hidden != width else nn.Identity
        self.long_output = output(hidden, width)
        self.short_output = output(hidden, width)
        if content_start:
            for layer in self.long_output, self.short_output:
                zero_(layer)
            zero_(self.personalised.query)
            zero_(self.join.score)

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor) -> Tensor:
        history = self.dropout(history)
        clicks = self.long_output(self.self_attention(history, mask))
        if self.content_start:
            clicks = clicks + history
        elif self.gate is not None:
            clicks = clicks + _GATE_SPEED * self.gate * history
        long_term = self.personalised(clicks, mask, self.default_id + personal)
        short_term = self.short_output(
            self.gru(history[:, -self.recent :], mask[:, -self.recent :])
        )
        both = torch.stack([long_term, short_term], dim=1)
        reader: Tensor = self.join(both, mask.new_ones(len(mask), 2))
        return reader
