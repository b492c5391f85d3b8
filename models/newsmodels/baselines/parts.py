"""What several baselines share."""

from itertools import pairwise

import torch
from torch import Tensor, nn

_ID_ROWS = 2**15
_ID_DEVIATION = 0.1


def dense(*widths: int) -> nn.Sequential:
    """Linear layers, each with a ReLU."""
    layers = ((nn.Linear(before, after), nn.ReLU()) for before, after in pairwise(widths))
    return nn.Sequential(*(part for layer in layers for part in layer))


def predictor(*widths: int) -> nn.Sequential:
    """Dense layers that end in one number. A bias there would cancel in a softmax."""
    return nn.Sequential(dense(*widths), nn.Linear(widths[-1], 1, bias=False), nn.Flatten(-2))


def side_by_side(words: Tensor, mask: Tensor, width: int) -> Tensor:
    """A title's first words as one vector, for a model that pools them on the reader's side."""
    flat = (words * mask.unsqueeze(-1)).flatten(1)
    return nn.functional.pad(flat, (0, width - flat.shape[1]))


def check_words_fit(width: int, key: str, values: int) -> None:
    if width % values:
        raise ValueError(f"{key}={values}, the width of a word, does not divide width={width}")


class IdFactors(nn.Module):
    """An article's own factors: the sum of the rows that two hashes of its id choose."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rows = nn.Parameter(_ID_DEVIATION * torch.randn(_ID_ROWS, width))

    def forward(self, hashes: Tensor) -> Tensor:
        return nn.functional.embedding(hashes % _ID_ROWS, self.rows).sum(-2)
