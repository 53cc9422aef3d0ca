"""Keeping a data set on the training device, and drawing batches from it by indexing."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from latentab.encoders.base import Batch, Encoder
from latentab.encoders.devices import FLOAT
from latentab.encoders.inputs import Examples

_STEPS_PER_SHUFFLE = 64


class Resident:
    """A data set whose tensors stay on the encoder's device for the whole of training."""

    def __init__(
        self, encoder: Encoder, examples: Examples, sees: np.ndarray | None = None
    ) -> None:
        """``sees`` is a ``[members, rows]`` mask of the labels that each member may use.

        By default every member may use every label.
        """
        self.features = encoder.tensors(examples.inputs)
        self.device = self.features[0].device
        size = (encoder.shape.n_members, len(examples.labels))
        visible = np.broadcast_to(~np.isnan(examples.labels), size) & (
            True if sees is None else sees
        )
        # A hidden label is overwritten as well as given zero weight, so that it cannot leak through
        # a loss that ignores the weights.
        self.labels = self._tensor(np.where(visible, examples.labels, 0))
        self.weights = self._tensor(np.where(visible, examples.weights, 0))

    def __len__(self) -> int:
        return self.labels.shape[1]

    def take(self, index: Tensor) -> Batch:
        """Return the batch for ``index``, a ``[members, rows]`` tensor of row numbers."""
        features = tuple(tensor[index] for tensor in self.features)
        return Batch(features, self.labels.gather(1, index), self.weights.gather(1, index))

    def in_order(self, size: int) -> Iterator[Batch]:
        """Yield all rows once, in order, with the same rows for every member."""
        for index in torch.arange(len(self), device=self.device).split(size):
            yield self.take(index.expand(len(self.labels), -1))

    def shuffled(
        self, size: int, labelled_share: float, generator: torch.Generator
    ) -> Iterator[Batch]:
        """Yield random batches of ``size`` rows without end, with different rows for each member.

        The first ``labelled_share`` of a batch is drawn from the rows whose labels the member may
        use, and the rest is drawn from all rows.
        """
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
    """Yield ``[steps, size]`` blocks of row numbers from repeated shuffles of ``rows``.

    A batch can span two shuffles, so every batch has the full size.
    """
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
