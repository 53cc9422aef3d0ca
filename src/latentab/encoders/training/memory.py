"""Carrying on with smaller batches when the device runs out of memory."""

from collections.abc import Callable
from typing import TypeVar

import torch

from latentab.base.errors import InputError

T = TypeVar("T")
_SMALLEST_BATCH = 8


def halving(size: int, work: Callable[[int], T]) -> T:
    """Return ``work(size)``. While it runs out of memory, start it again with half the size."""
    while True:
        try:
            return work(size)
        except torch.OutOfMemoryError as error:
            if size < 2 * _SMALLEST_BATCH:
                raise InputError(
                    "the device is out of memory even with small batches. Lower --memory-budget, "
                    "so that fewer training rows are kept on the device."
                ) from error
        size //= 2
