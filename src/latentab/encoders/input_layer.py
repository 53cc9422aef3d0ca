"""The input layer of the ``auto`` encoder, which concatenates all representations of a row."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from latentab.encoders import corruption
from latentab.encoders.base import Shape
from latentab.encoders.column_embeddings import (
    Crosses,
    EntityTables,
    ExactValues,
    Periodic,
    PiecewiseLinear,
    RobustScaler,
)
from latentab.encoders.inputs import UNSEEN, Inputs

# With more numeric columns than this, they are only scaled. Embedding each would be too slow.
_MAX_EMBEDDED_NUMBERS = 100
_NUMBER_WIDTH, CATEGORY_WIDTH, _CROSS_WIDTH = 4, 8, 2
# Two columns are crossed only if one has at least this many levels. The MLP can learn the
# interactions of smaller columns without help.
_MIN_CROSSED_LEVELS = 50
_MAX_CROSSED_COLUMNS, _MAX_CROSS_VALUES = 10, 30_000


def plan_inputs(train: Inputs, max_exact_values: int, max_crosses: int) -> dict[str, Any]:
    """Choose which numeric columns also get category codes, and which pairs of columns to cross."""
    sample, exact, crosses = train.sample(), [], []
    if len(train.sources) <= _MAX_EMBEDDED_NUMBERS:
        for position, values in enumerate(sample.numbers.T):
            n_distinct = len(np.unique(values[~np.isnan(values)]))
            n_values = n_distinct if 2 < n_distinct <= max_exact_values else 0
            if n_values or np.isnan(train.numbers[:, position]).any():
                exact.append([position, n_values])
    levels = [len(np.unique(codes)) for codes in sample.codes.T]
    richest = sorted(range(len(levels)), key=lambda i: -levels[i])[:_MAX_CROSSED_COLUMNS]
    for first, second in combinations(richest, 2):
        keys = sample.codes[:, first].astype(np.int64) * 2**32 + sample.codes[:, second]
        n_distinct = len(np.unique(keys))
        # If the pair has hardly more distinct values than its larger column, it adds nothing.
        if levels[first] >= _MIN_CROSSED_LEVELS and n_distinct >= 1.2 * levels[first]:
            crosses.append([first, second, min(n_distinct, _MAX_CROSS_VALUES)])
    return {"exact": exact, "crosses": crosses[:max_crosses]}


class InputLayer(nn.Module):
    """Turns a row into the input vector of the MLP.

    ``tensors`` precomputes four features, which the other methods take as a tuple: the scaled
    numbers, their positions among the bins, the category codes, and the codes of crossed columns.
    """

    def __init__(
        self, shape: Shape, n_bins: int, frequency_scale: float, generator: torch.Generator
    ) -> None:
        super().__init__()
        members, n_numbers = shape.n_members, len(shape.sources)
        plan: Mapping[str, Any] = shape.plan
        self.n_numbers, self.n_categories = n_numbers, len(shape.cardinalities)
        self.scaler = RobustScaler(n_numbers)
        self.piecewise = self.periodic = None
        if 0 < n_numbers <= _MAX_EMBEDDED_NUMBERS:
            if n_bins:
                self.piecewise = PiecewiseLinear(members, n_numbers, n_bins, _NUMBER_WIDTH)
            if frequency_scale:
                self.periodic = Periodic(
                    members, n_numbers, _NUMBER_WIDTH, frequency_scale, generator
                )
        self.exact, self.crosses = ExactValues(dict(plan["exact"])), Crosses(plan["crosses"])
        self.tables = EntityTables(
            members, shape.cardinalities + self.exact.cardinalities, CATEGORY_WIDTH
        )
        self.cross_tables = EntityTables(members, self.crosses.cardinalities, _CROSS_WIDTH)

    def observe(self, train: Inputs, sees: np.ndarray, dropout: float) -> None:
        sample = train.sample()
        self.scaler.observe(sample.numbers)
        self.exact.observe(sample.numbers)
        self.crosses.observe(torch.from_numpy(sample.codes))
        if self.piecewise:
            self.piecewise.observe(self.scaler.impute(torch.from_numpy(sample.numbers)))
        _, _, codes, crossed = self.tensors(train)
        self.tables.observe(codes, sees, dropout)
        self.cross_tables.observe(crossed, sees, dropout)

    def tensors(self, inputs: Inputs) -> tuple[Tensor, ...]:
        numbers = torch.as_tensor(inputs.numbers, device=self.scaler.medians.device)
        codes = torch.as_tensor(inputs.codes, device=numbers.device)
        positions = numbers[:, :0]
        if self.piecewise:
            positions = self.piecewise.positions(self.scaler.impute(numbers))
        with_exact = torch.cat([codes, self.exact(numbers)], dim=1)
        return self.scaler(numbers), positions, with_exact, self.crosses(codes)

    def forward(self, features: tuple[Tensor, ...], generator: torch.Generator | None) -> Tensor:
        """Return inputs of shape ``[members, inputs, rows]``. A generator turns dropout on."""
        scaled, positions, codes, crossed = features
        scaled = scaled.mT.contiguous()
        parts = [scaled, self.tables(codes, generator), self.cross_tables(crossed, generator)]
        if self.piecewise:
            positions = positions if positions.stride(0) else positions[:1]
            parts.append(self.piecewise(positions.mT.contiguous()).flatten(1, 2))
        if self.periodic:
            parts.append(self.periodic(scaled).flatten(1, 2))
        dtype = torch.bfloat16 if torch.is_autocast_enabled(scaled.device.type) else torch.float32
        # An empty table among them would make autograd compute a gradient for every plain number.
        return torch.cat([part.to(dtype) for part in parts if part.shape[1]], dim=1)

    def owners(self) -> Tensor:
        """Return the index of the column behind each output of ``forward``.

        Numeric columns are numbered first, then categorical ones. A crossed pair is attributed to
        its first column.
        """
        numbers, _, coded = self._columns()
        crossed = self.n_numbers + self.crosses.pairs[0]
        tables = (
            coded.repeat_interleave(CATEGORY_WIDTH),
            coded,
            crossed.repeat_interleave(_CROSS_WIDTH),
            crossed,
        )
        embedded = [
            numbers.repeat_interleave(_NUMBER_WIDTH)
            for layer in (self.piecewise, self.periodic)
            if layer
        ]
        return torch.cat([numbers, *tables, *embedded])

    def corrupt(
        self,
        features: tuple[Tensor, ...],
        rows: Tensor,
        pool: tuple[Tensor, ...],
        ratio: float,
        generator: torch.Generator,
    ) -> tuple[Tensor, ...]:
        """Replace some columns with random rows' values, where the mask ``rows`` is true.

        All representations of a column are replaced together. A crossed pair becomes ``UNSEEN`` if
        either of its columns was replaced.
        """
        n_columns = self.n_numbers + self.n_categories
        chosen = (
            corruption.choose_columns(rows.shape, n_columns, ratio, generator) & rows[..., None]
        )
        donors = corruption.draw_donors(chosen, len(pool[0]), generator)
        swapped = (
            corruption.resample(x, donors, source, columns)
            for x, source, columns in zip(features[:3], pool[:3], self._columns(), strict=True)
        )
        spoiled = chosen[..., self.n_numbers + self.crosses.pairs].any(-2)
        return *swapped, torch.where(spoiled, UNSEEN, features[3])

    def _columns(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the column index of each scaled number, each bin position and each code."""
        every = torch.arange(self.n_numbers + self.n_categories, device=self.scaler.medians.device)
        numbers, categories = every.split([self.n_numbers, self.n_categories])
        return (
            numbers,
            numbers if self.piecewise else numbers[:0],
            torch.cat([categories, self.exact.columns]),
        )
