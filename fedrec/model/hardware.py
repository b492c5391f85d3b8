"""Where the news encoder runs. Hide a GPU with CUDA_VISIBLE_DEVICES=''."""

from contextlib import AbstractContextManager, nullcontext

import torch


def accelerator() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def uses_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def accelerated(device: torch.device) -> torch.autocast:
    """Multiply in bfloat16 where the hardware has it, which is precise enough for gradients."""
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16(device))


def precise(device: torch.device) -> AbstractContextManager[object]:
    """Keep to float32, where cuDNN would round a convolution's inputs to ten bits."""
    if device.type != "cuda":
        return nullcontext()
    flags: AbstractContextManager[object] = torch.backends.cudnn.flags(True, allow_tf32=False)
    return flags
