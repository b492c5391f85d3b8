"""DFM (Lian et al. 2018): an inception module for each channel, and attention over channels."""

import torch
from torch import Tensor, nn

from newsmodels.baselines.parts import dense
from newsmodels.layers import AdditiveAttention, mean
from newsmodels.news import NewsEncoder
from newsmodels.users import UserEncoder

_DEPTHS = 1, 2, 3


class Inception(nn.Module):
    """Dense networks of several depths side by side, and a linear layer over all their outputs."""

    def __init__(self, given: int, hidden: int, width: int) -> None:
        super().__init__()
        self.towers = nn.ModuleList(dense(given, *[hidden] * depth) for depth in _DEPTHS)
        self.join = nn.Linear(len(_DEPTHS) * hidden, width)

    def forward(self, features: Tensor) -> Tensor:
        joined: Tensor = self.join(torch.cat([tower(features) for tower in self.towers], -1))
        return joined


class Fusion(nn.Module):
    def __init__(self, given: list[int], hidden: int, width: int, attention: int) -> None:
        super().__init__()
        self.channels = nn.ModuleList(Inception(each, hidden, width) for each in given)
        self.pool = AdditiveAttention(width, attention)

    def forward(self, *features: Tensor) -> Tensor:
        views = torch.stack([net(x) for net, x in zip(self.channels, features, strict=True)], 1)
        fused: Tensor = self.pool(views, views.new_ones(views.shape[:2], dtype=torch.bool))
        return fused


class DFMNewsEncoder(NewsEncoder, name="dfm"):
    """Its channels are the mean word of the title and that of the category."""

    reads = "title", "category"

    def __init__(self, words: nn.Embedding, width: int, hidden: int, attention: int) -> None:
        super().__init__()
        self.words = words
        self.fusion = Fusion([words.embedding_dim] * 2, hidden, width, attention)

    def forward(self, title: Tensor, mask: Tensor, category: Tensor, real: Tensor) -> Tensor:
        fused: Tensor = self.fusion(mean(self.words(title), mask), mean(self.words(category), real))
        return fused


class DFMUserEncoder(UserEncoder, name="dfm"):
    """Its channels are the mean of the history, that of the `recent` clicks, and the ID."""

    ignores_padding = True

    def __init__(self, width: int, hidden: int, attention: int, id_width: int, recent: int) -> None:
        super().__init__()
        if not (id_width and recent):
            raise ValueError("id_width and recent must be above 0")
        self.personal_width, self.recent = id_width, recent
        self.fusion = Fusion([width, width, id_width], hidden, width, attention)

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor) -> Tensor:
        lately = mean(history[:, -self.recent :], mask[:, -self.recent :])
        fused: Tensor = self.fusion(mean(history, mask), lately, personal)
        return fused
