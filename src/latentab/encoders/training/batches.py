"""Rows held as tensors on the device, and batches drawn from them as slices of an index."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from latentab.encoders.base import Batch, Encoder
from latentab.encoders.devices import FLOAT
from latentab.encoders.inputs import Examples

_STEPS_PER_SHUFFLE = 64


class Resident:
    def __init__(
        self, encoder: Encoder, examples: Examples, sees: np.ndarray | None = None
    ) -> None:
        """``sees`` is ``[members, rows]``; without it, every member sees every label."""
        self.features = encoder.tensors(examples.inputs)
        self.device = self.features[0].device
        size = (encoder.shape.n_members, len(examples.labels))
        visible = np.broadcast_to(~np.isnan(examples.labels), size) & (
            True if sees is None else sees
        )
        # A label that a member may not see is erased, not merely given no weight.
        self.labels = self._tensor(np.where(visible, examples.labels, 0))
        self.weights = self._tensor(np.where(visible, examples.weights, 0))

    def __len__(self) -> int:
        return self.labels.shape[1]

    def take(self, index: Tensor) -> Batch:
        """``index`` is ``[members, rows]``."""
        features = tuple(tensor[index] for tensor in self.features)
        return Batch(features, self.labels.gather(1, index), self.weights.gather(1, index))

    def in_order(self, size: int) -> Iterator[Batch]:
        for index in torch.arange(len(self), device=self.device).split(size):
            yield self.take(index.expand(len(self.labels), -1))

    def shuffled(
        self, size: int, labelled_share: float, generator: torch.Generator
    ) -> Iterator[Batch]:
        """Endless full batches, each member's own: its labelled rows first, then any rows."""
        every = torch.arange(len(self), device=self.device)
        labelled = [every[weights > 0] if weights.any() else every for weights in self.weights]
        n_labelled = 2 * round(size * labelled_share / 2) if labelled_share < 1 else size
        parts = ((labelled, n_labelled), ([every] * len(labelled), size - n_labelled))
        streams = [[_cycle(rows, n, generator) for rows in pools] for pools, n in parts if n]
        while True:
            blocks = [torch.stack([next(stream) for stream in part], dim=1) for part in streams]
            yield from map(self.take, torch.cat(blocks, dim=2))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)


def _cycle(rows: Tensor, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """``[steps, size]`` blocks from one shuffle after another, so no batch is ever short."""
    needed, waiting = _STEPS_PER_SHUFFLE * size, rows[:0]
    while True:
        n_shuffles = max(-((len(waiting) - needed) // len(rows)), 0)
        if n_shuffles:
            draws = torch.rand(
                n_shuffles, len(rows), generator=generator, device=rows.device, dtype=FLOAT
            )
            waiting = torch.cat([waiting, rows[draws.argsort(dim=1)].flatten()])
        yield waiting[:needed].view(_STEPS_PER_SHUFFLE, size)
        waiting = waiting[needed:]
