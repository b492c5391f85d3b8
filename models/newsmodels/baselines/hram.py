"""HRAM (Khattar et al. 2018): neural matrix factorisation, joined with an attentive BiLSTM.

A news vector is `id_width` factors and then the content; so is the user encoder's output.
"""

import torch
from torch import Tensor, nn

from newsmodels.baselines.parts import IdFactors, dense, predictor
from newsmodels.layers import AdditiveAttention, MaskedLSTM, mean
from newsmodels.news import NewsEncoder
from newsmodels.scoring import Scorer
from newsmodels.users import UserEncoder


class HRAMNewsEncoder(NewsEncoder, name="hram"):
    reads = "id", "title"

    def __init__(self, words: nn.Embedding, width: int, id_width: int) -> None:
        super().__init__()
        self.words = words
        self.factors = IdFactors(id_width)
        self.content = nn.Linear(words.embedding_dim, width - id_width)

    def forward(self, hashes: Tensor, both: Tensor, title: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([self.factors(hashes), self.content(mean(self.words(title), mask))], -1)


class HRAMUserEncoder(UserEncoder, name="hram"):
    ignores_padding = True

    def __init__(self, width: int, hidden: int, attention: int, id_width: int) -> None:
        super().__init__()
        if not 0 < id_width < width:
            raise ValueError(f"id_width must be above 0 and below width={width}")
        self.personal_width = id_width
        self.forwards, self.backwards = (MaskedLSTM(width - id_width, hidden) for _ in range(2))
        self.pool = AdditiveAttention(2 * hidden, attention)

    def forward(self, history: Tensor, mask: Tensor, personal: Tensor) -> Tensor:
        read = history[..., self.personal_width :]
        states = self.forwards(read, mask), self.backwards(read.flip(1), mask.flip(1)).flip(1)
        return torch.cat([personal, self.pool(torch.cat(states, -1), mask)], -1)


class HRAMScorer(Scorer, name="hram"):
    def __init__(self, width: int, hidden: int, id_width: int) -> None:
        super().__init__()
        self.factors = id_width
        self.collaborative = dense(2 * id_width, 2 * hidden, hidden)
        self.offered = dense(width - id_width, 2 * hidden)
        self.content = dense(2 * hidden, hidden)
        self.predict = predictor(2 * hidden, 2 * hidden)

    def forward(
        self, readers: Tensor, history: Tensor, mask: Tensor, candidates: Tensor, signals: Tensor
    ) -> Tensor:
        reader, cut = readers.unsqueeze(1).expand(-1, candidates.shape[1], -1), self.factors
        left = self.collaborative(torch.cat([reader[..., :cut], candidates[..., :cut]], -1))
        right = self.content(reader[..., cut:] * self.offered(candidates[..., cut:]))
        scores: Tensor = self.predict(torch.cat([left, right], -1))
        return scores
