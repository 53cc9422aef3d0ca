"""The base class of the encoders that take min-max scaled input, which are ReConTab and VIME."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentab.encoders.base import Encoder, Shape
from latentab.encoders.devices import FLOAT
from latentab.encoders.inputs import Inputs


class ScaledEncoder(Encoder):
    """Records the mean and standard deviation of each input, and the column that it comes from."""

    view = "scaled"

    columns: Tensor
    centres: Tensor
    spreads: Tensor

    def __init__(self, settings: Any, shape: Shape, generator: torch.Generator) -> None:
        super().__init__(settings, shape, generator)
        columns = np.unique(shape.sources, return_inverse=True)[1]
        self.n_columns = int(columns.max()) + 1
        self.register_buffer("columns", torch.from_numpy(columns))
        self.register_buffer("centres", torch.zeros(len(columns), dtype=FLOAT))
        self.register_buffer("spreads", torch.ones(len(columns), dtype=FLOAT))

    def observe(self, train: Inputs, sees: np.ndarray) -> None:
        numbers = torch.from_numpy(train.numbers)
        self.centres.copy_(numbers.mean(0))
        # The lower bound stops standardisation from magnifying a nearly constant column.
        self.spreads.copy_(numbers.std(0, correction=0).clamp_min(0.05))

    def tensors(self, inputs: Inputs) -> tuple[Tensor, ...]:
        return (torch.as_tensor(inputs.numbers, device=self.centres.device),)

    def standardised(self, x: Tensor) -> Tensor:
        """Standardise the inputs to zero mean and unit variance.

        Min-max scaling squeezes most values of a skewed column close to 0. The first layer could
        learn to undo that, but only slowly.
        """
        return (x - self.centres) / self.spreads
