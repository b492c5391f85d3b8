"""A Hugging Face encoder cut in two, so that the frozen part runs once per title."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn


class _Reached(Exception):
    """Stops a forward pass at the first trained layer."""


class SplitLanguageModel(nn.Module):
    """An encoder whose top `trained_layers` layers train, with its dropout always off.

    `frozen` gives the states below those layers, which callers can cache, and `forward` finishes
    from them. Both run the encoder's own forward pass, so they need not know how its architecture
    builds masks and positions.
    """

    def __init__(self, encoder: nn.Module, trained_layers: int) -> None:
        super().__init__()
        config: Any = encoder.config
        self.encoder = encoder.eval().requires_grad_(False)
        self.width: int = config.hidden_size
        self.trained_layers = trained_layers
        depth = config.num_hidden_layers
        if not 0 <= trained_layers <= depth:
            raise ValueError(f"cannot train {trained_layers} layers of an encoder with {depth}")
        if trained_layers:
            self._stack_name = _find_stack(encoder, depth)
            self._stack[-trained_layers:].requires_grad_(True)
            self._check_split()

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode whatever `mode` says, so that dropout stays off."""
        return super().train(False)

    @torch.no_grad()
    def frozen(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Return each token's state below the trained layers, with no gradient."""
        if not self.trained_layers:
            return self._run(tokens, mask)

        def stop(states: Tensor) -> Tensor:
            raise _Reached(states)

        try:
            return self._run_through(stop, tokens, mask)
        except _Reached as reached:
            states: Tensor = reached.args[0]
            return states

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Run the trained layers on the output of `frozen`, and return each token's state."""
        if not self.trained_layers:
            return states
        stack = self._stack
        self.encoder.set_submodule(self._stack_name, stack[-self.trained_layers :])
        try:
            # The embeddings of these stand-in tokens are replaced before any layer reads them.
            return self._run_through(lambda _: states, mask.long(), mask)
        finally:
            self.encoder.set_submodule(self._stack_name, stack)

    @property
    def _stack(self) -> Any:
        return self.encoder.get_submodule(self._stack_name)

    def _run(self, tokens: Tensor, mask: Tensor) -> Tensor:
        states: Tensor = self.encoder(input_ids=tokens, attention_mask=mask.long())[0]
        return states

    def _run_through(
        self, swap: Callable[[Tensor], Tensor], tokens: Tensor, mask: Tensor
    ) -> Tensor:
        """Runs the encoder with `swap` applied to the input of its first trained layer."""
        first = self._stack[-self.trained_layers]
        with first.register_forward_pre_hook(lambda _, args: (swap(args[0]), *args[1:])):
            return self._run(tokens, mask)

    @torch.no_grad()
    def _check_split(self) -> None:
        device = next(self.parameters()).device
        tokens = torch.arange(2, 14, device=device).view(2, 6)
        mask = tokens < 12
        try:
            halves = self(self.frozen(tokens, mask), mask)
            same = torch.allclose(halves[mask], self._run(tokens, mask)[mask], atol=1e-4)
        except (IndexError, RuntimeError):
            same = False
        if not same:
            raise _unsplittable(self.encoder)


def _find_stack(encoder: nn.Module, depth: int) -> str:
    for name, module in encoder.named_modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return str(name)
    raise _unsplittable(encoder)


def _unsplittable(encoder: nn.Module) -> ValueError:
    return ValueError(f"{type(encoder).__name__} cannot be cut between layers; train 0 of them")
