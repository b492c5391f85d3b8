"""Attention and recurrence over padded sequences.

Inputs are `[batch, length, width]` with a boolean `[batch, length]` mask that is true on real
items. Padding never changes an output, and every layer works under `torch.vmap`.
"""

import torch
from torch import Tensor, nn

# One number has to travel as far as a whole layer, which Adam moves by a step in each weight.
GATE_SPEED = 10


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Softmax over the last axis. A row with nothing real gets zeros, where -inf would give NaN."""
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1) * mask


def pool(items: Tensor, scores: Tensor, mask: Tensor) -> Tensor:
    return (masked_softmax(scores, mask).unsqueeze(-2) @ items).squeeze(-2)


def mean(items: Tensor, mask: Tensor) -> Tensor:
    return pool(items, items.new_zeros(mask.shape), mask)


def zero_(layer: nn.Module) -> None:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)


class AdditiveAttention(nn.Module):
    """Pools a sequence with weights from a small network."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, hidden)
        self.score = nn.Linear(hidden, 1, bias=False)

    def forward(self, items: Tensor, mask: Tensor) -> Tensor:
        return pool(items, self.score(self.project(items).tanh()).squeeze(-1), mask)


class PersonalisedAttention(nn.Module):
    """Pools a sequence with a query made from the reader's ID embedding (FedNRM, Eqs. 1-4)."""

    def __init__(self, width: int, id_width: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(id_width, hidden)
        self.query = nn.Linear(hidden, width)

    def forward(self, items: Tensor, mask: Tensor, identity: Tensor) -> Tensor:
        query = self.query(self.hidden(identity).relu()).tanh()
        return pool(items, (items @ query.unsqueeze(-1)).squeeze(-1), mask)


class SelfAttention(nn.Module):
    """Multi-head self-attention. The heads' outputs are concatenated to `hidden` values."""

    def __init__(self, width: int, hidden: int, heads: int) -> None:
        super().__init__()
        if hidden % heads:
            raise ValueError(f"{heads} heads do not divide a hidden width of {hidden}")
        self.heads = heads
        self.project = nn.Linear(width, 3 * hidden)

    def forward(self, items: Tensor, mask: Tensor) -> Tensor:
        by_head = self.project(items).unflatten(-1, (3 * self.heads, -1)).transpose(1, 2)
        query, key, value = by_head.chunk(3, dim=1)
        scores = (query * query.shape[-1] ** -0.5) @ key.transpose(-1, -2)
        mixed: Tensor = masked_softmax(scores, mask[:, None, None, :]) @ value
        return mixed.transpose(1, 2).flatten(2)


class Convolution(nn.Module):
    """A window of three items and a ReLU."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.window = nn.Conv1d(width, hidden, 3, padding=1)

    def forward(self, items: Tensor, mask: Tensor) -> Tensor:
        mixed: Tensor = self.window((items * mask.unsqueeze(-1)).transpose(1, 2))
        return mixed.transpose(1, 2).relu()


class MaskedGRU(nn.Module):
    """The last state of a GRU that skips padding. `nn.GRU` has no mask and no vmap rule."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(width, 3 * hidden)
        self.from_state = nn.Linear(hidden, 3 * hidden)

    def forward(self, items: Tensor, mask: Tensor, first: Tensor | None = None) -> Tensor:
        state = items.new_zeros(len(items), self.from_state.in_features) if first is None else first
        for step, real in zip(self.from_input(items).unbind(1), mask.unbind(1), strict=True):
            reset_input, keep_input, new_input = step.chunk(3, -1)
            reset_state, keep_state, new_state = self.from_state(state).chunk(3, -1)
            new = (new_input + (reset_input + reset_state).sigmoid() * new_state).tanh()
            stepped = new + (keep_input + keep_state).sigmoid() * (state - new)
            state = torch.where(real.unsqueeze(-1), stepped, state)
        return state


class MaskedLSTM(nn.Module):
    """Every state of an LSTM that skips padding. `nn.LSTM` has no mask and no vmap rule."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(width, 4 * hidden)
        self.from_state = nn.Linear(hidden, 4 * hidden, bias=False)

    def forward(self, items: Tensor, mask: Tensor) -> Tensor:
        state = cell = items.new_zeros(len(items), self.from_state.in_features)
        states = []
        for step, real in zip(self.from_input(items).unbind(1), mask.unbind(1), strict=True):
            enter, keep, new, show = (step + self.from_state(state)).chunk(4, -1)
            stepped = keep.sigmoid() * cell + enter.sigmoid() * new.tanh()
            cell = torch.where(real.unsqueeze(-1), stepped, cell)
            state = torch.where(real.unsqueeze(-1), show.sigmoid() * cell.tanh(), state)
            states.append(state)
        return torch.stack(states, 1)


class Gain(nn.Module):
    """A few learned numbers, which move `GATE_SPEED` times as fast as a weight."""

    def __init__(self, start: list[float]) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(start) / GATE_SPEED)

    def forward(self) -> Tensor:
        return GATE_SPEED * self.gain
