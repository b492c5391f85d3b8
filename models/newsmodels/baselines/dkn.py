"""DKN (Wang et al. 2018), on words alone: it has no channels for entities and their contexts."""

import torch
from torch import Tensor, nn

from newsmodels.baselines.parts import predictor
from newsmodels.layers import masked_softmax, mean
from newsmodels.news import NewsEncoder
from newsmodels.scoring import Scorer
from newsmodels.users import UserEncoder

_WINDOWS = 1, 2, 3, 4


class KimNewsEncoder(NewsEncoder, name="dkn"):
    """Convolutions with several windows, and each filter's largest value over the title."""

    def __init__(self, words: nn.Embedding, width: int) -> None:
        super().__init__()
        if width % len(_WINDOWS):
            raise ValueError(f"{len(_WINDOWS)} windows do not divide width={width}")
        self.words = words
        self.windows = nn.ModuleList(
            nn.Conv1d(words.embedding_dim, width // len(_WINDOWS), size) for size in _WINDOWS
        )

    def forward(self, title: Tensor, mask: Tensor) -> Tensor:
        words = (self.words(title) * mask.unsqueeze(-1)).transpose(1, 2)
        maps = [
            window(nn.functional.pad(words, (0, size - 1))).relu()
            for size, window in zip(_WINDOWS, self.windows, strict=True)
        ]
        return (torch.cat(maps, 1) * mask.unsqueeze(1)).amax(-1)


class MeanUserEncoder(UserEncoder, name="mean"):
    """The mean of the history. It has no weights, and suits a scorer that reads the history."""

    ignores_padding = True

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor) -> Tensor:
        return mean(history, mask)


class CandidateAttentionScorer(Scorer, name="dkn"):
    """A network H weighs each click for the candidate, and a network G scores their sum."""

    def __init__(self, width: int, hidden: int, attention: int) -> None:
        super().__init__()
        # H's first layer in two halves, so that no click is joined to every candidate.
        self.from_click = nn.Linear(width, attention)
        self.from_candidate = nn.Linear(width, attention, bias=False)
        self.weigh = nn.Linear(attention, 1, bias=False)
        self.predict = predictor(2 * width, hidden)

    def forward(
        self, readers: Tensor, history: Tensor, mask: Tensor, candidates: Tensor, signals: Tensor
    ) -> Tensor:
        pairs = self.from_click(history).unsqueeze(1) + self.from_candidate(candidates).unsqueeze(2)
        weights = masked_softmax(self.weigh(pairs.relu()).squeeze(-1), mask.unsqueeze(1))
        scores: Tensor = self.predict(torch.cat([weights @ history, candidates], -1))
        return scores
