"""The input layer of the entity encoder and TabTransformer: category vectors and scaled numbers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from latentab.encoders.base import Shape
from latentab.encoders.column_embeddings import RobustScaler
from latentab.encoders.devices import FLOAT
from latentab.encoders.inputs import UNSEEN, Inputs
from latentab.encoders.layers import packed, rows_of, uniform


class PlainInputs(nn.Module):
    """An embedding table for each categorical column, and a scaler for the numeric columns.

    Row ``UNSEEN`` of a table is the vector for unseen categories. Every other row is stored as an
    offset from that vector, and starts at zero. A category that a member was never trained on
    therefore gets the unseen vector. Since all members start alike, they also tend to move each
    category in the same direction.
    """

    counts: Tensor
    offsets: Tensor

    def __init__(
        self, shape: Shape, widths: Sequence[int], spread: float, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.scaler, self.tables = RobustScaler(len(shape.sources)), nn.ParameterList()
        for n_codes, width in zip(shape.cardinalities, widths, strict=True):
            table = torch.zeros(n_codes, width, dtype=FLOAT)
            table[UNSEEN] = uniform(width, bound=spread, generator=generator)
            self.tables.append(packed(table, shape.n_members))
        self.register_buffer("offsets", torch.tensor((0, *shape.cardinalities)).cumsum(0)[:-1])
        self.register_buffer("counts", torch.zeros(sum(shape.cardinalities), dtype=FLOAT))

    def observe(self, train: Inputs) -> None:
        self.scaler.observe(train.sample().numbers)
        rows = (train.codes + self.offsets.numpy()).ravel()
        self.counts.copy_(torch.from_numpy(np.bincount(rows, minlength=len(self.counts))))

    def tensors(self, inputs: Inputs) -> tuple[Tensor, ...]:
        numbers, codes = (
            torch.as_tensor(x, device=self.counts.device) for x in (inputs.numbers, inputs.codes)
        )
        return self.scaler(numbers), codes.long()

    def forward(
        self, codes: Tensor, dropout: float, generator: torch.Generator | None
    ) -> list[Tensor]:
        """Return the vectors of each column, of shape ``[members, rows, width]``.

        Pass a generator in training. Categories are then replaced with the unseen one at random,
        and rare categories most often.
        """
        known = codes != UNSEEN
        if generator is not None:
            counts = self.counts[codes + self.offsets]
            draws = torch.rand(codes.shape, generator=generator, device=codes.device, dtype=FLOAT)
            known &= draws < (1 - dropout) * counts / (counts + 1)
        members, vectors = torch.arange(len(codes), device=codes.device)[:, None], []
        for column, table in enumerate(self.tables):
            rows = (codes[..., column] + members * table.shape[1]).flatten()
            own = rows_of(table.flatten(0, 1), rows).view(*codes.shape[:2], -1)
            vectors.append(table[:, UNSEEN, None] + own * known[..., column, None])
        return vectors

    def vectors(self) -> list[Tensor]:
        """Return each column's table of complete vectors, rather than offsets."""
        whole = [(table + table[:, UNSEEN, None]).detach() for table in self.tables]
        for vectors in whole:
            # The line above added the unseen vector to itself.
            vectors[:, UNSEEN] /= 2
        return whole

    def set_vectors(self, column: int, codes: Tensor, vectors: Tensor, unknown: Tensor) -> None:
        """Set the vectors of the given codes, and the unseen vector, for one column."""
        table = self.tables[column].data
        table[:, UNSEEN], table[:, codes] = unknown, vectors - unknown
