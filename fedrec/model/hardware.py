"""Where the news encoder runs. Hide a GPU with CUDA_VISIBLE_DEVICES=''."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def accelerator() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def uses_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def accelerated(device: torch.device) -> torch.autocast:
    """Multiply in bfloat16 where the hardware has it, which is precise enough for gradients."""
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16(device))


@contextmanager
def precise() -> Iterator[None]:
    """Do without cuDNN, which by default rounds a convolution's inputs to ten bits.

    `cudnn.flags` would raise in a program that has set a precision by torch's newer interface.
    """
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before
