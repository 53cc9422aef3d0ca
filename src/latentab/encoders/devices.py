"""Choosing the device and the floating-point precision for training."""

import logging
from typing import Literal

import torch

from latentab.base.errors import InputError

# Pass this wherever a floating-point tensor is created. torch's default dtype belongs to the
# calling program, which may have changed it. Setting it temporarily would affect other threads.
FLOAT = torch.float32


def choose_device(name: Literal["auto", "cpu", "cuda"]) -> torch.device:
    """Return the device for the ``device`` setting. ``auto`` prefers a GPU that works."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(f"--device cuda: torch {torch.__version__} finds no CUDA device.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if fault := _gpu_fault():
        if name == "cuda":
            raise InputError(f"--device cuda: {fault}")
        logging.getLogger("latentab").warning("%s The CPU is used instead.", fault)
    return torch.device("cpu" if fault else "cuda")


def _gpu_fault() -> str | None:
    """Run one kernel, since torch also reports as available a card that its build has none for."""
    try:
        torch.ones(1, device="cuda", dtype=FLOAT).add_(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        return (
            f"torch {torch.__version__} cannot use the GPU ({cause}). An older card, such as a "
            "V100 or a P100, needs a build of torch for an older CUDA."
        )
    return None


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware supports bfloat16 natively. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def training_precision(device: torch.device) -> torch.autocast:
    """Return a context that computes in bfloat16 if the hardware supports it.

    It is used only during training. The embeddings themselves are always computed in float32.
    """
    native = has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16 if native else None, enabled=native)
