"""News encoders that read word vectors, with no language model. They take tokens and a mask."""

import torch
from torch import Tensor, nn

from newsmodels.layers import AdditiveAttention, Convolution, SelfAttention
from newsmodels.news import NewsEncoder


class _TextEncoder(nn.Module):
    def __init__(
        self, word_width: int, width: int, attention: int, convolution: bool, heads: int | None
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList([Convolution(word_width, width)] if convolution else [])
        if heads:
            self.layers.append(SelfAttention(width if convolution else word_width, width, heads))
        self.pool = AdditiveAttention(width, attention)

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        for layer in self.layers:
            words = layer(words, mask)
        pooled: Tensor = self.pool(words, mask)
        return pooled


class WordNewsEncoder(NewsEncoder):
    """For each field: a convolution, self-attention or both, then attention over its words.

    Several `fields` are joined by attention. `forward` takes tokens and a mask for each in turn.
    """

    def __init__(
        self,
        words: nn.Embedding,
        width: int,
        attention: int,
        *,
        convolution: bool,
        heads: int | None,
        fields: int = 1,
    ) -> None:
        super().__init__()
        if heads and width % heads:
            raise ValueError(f"heads={heads} does not divide width={width}")
        self.words = words
        self.fields = nn.ModuleList(
            _TextEncoder(words.embedding_dim, width, attention, convolution, heads)
            for _ in range(fields)
        )
        self.join = AdditiveAttention(width, attention) if fields > 1 else None

    def forward(self, *inputs: Tensor) -> Tensor:
        """Return the `[batch, width]` vectors of these articles."""
        tokens, masks = inputs[::2], inputs[1::2]
        views: list[Tensor] = [
            field(self.words(words), mask)
            for field, words, mask in zip(self.fields, tokens, masks, strict=True)
        ]
        if self.join is None:
            return views[0]
        present = torch.stack([mask.any(-1) for mask in masks], dim=1)
        joined: Tensor = self.join(torch.stack(views, dim=1), present)
        return joined


class NRMSNewsEncoder(WordNewsEncoder, name="attention"):
    def __init__(self, words: nn.Embedding, width: int, attention: int, heads: int) -> None:
        super().__init__(words, width, attention, convolution=False, heads=heads)


class LSTURNewsEncoder(WordNewsEncoder, name="cnn"):
    def __init__(self, words: nn.Embedding, width: int, attention: int) -> None:
        super().__init__(words, width, attention, convolution=True, heads=None)


class FedRecNewsEncoder(WordNewsEncoder, name="cnn-attention"):
    def __init__(self, words: nn.Embedding, width: int, attention: int, heads: int) -> None:
        super().__init__(words, width, attention, convolution=True, heads=heads)


class NAMLNewsEncoder(WordNewsEncoder, name="fields"):
    reads = "title", "category", "abstract"

    def __init__(self, words: nn.Embedding, width: int, attention: int) -> None:
        super().__init__(words, width, attention, convolution=True, heads=None, fields=3)
