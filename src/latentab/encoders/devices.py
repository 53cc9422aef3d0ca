"""Choosing the device and the floating-point precision for training."""

from typing import Literal

import torch

from latentab.errors import InputError

# Pass this wherever a floating-point tensor is created. torch's default dtype belongs to the
# calling program, which may have changed it. Setting it temporarily would affect other threads.
FLOAT = torch.float32


def choose_device(name: Literal["auto", "cpu", "cuda"]) -> torch.device:
    """Return the device for the ``device`` setting. ``auto`` prefers CUDA if it is available."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(f"--device cuda: torch {torch.__version__} finds no CUDA device.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware supports bfloat16 natively. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def training_precision(device: torch.device) -> torch.autocast:
    """Return a context that computes in bfloat16 if the hardware supports it.

    It is used only during training. The embeddings themselves are always computed in float32.
    """
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
