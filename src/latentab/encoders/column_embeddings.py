"""The layers with which the ``auto`` encoder represents individual columns.

The learned layers put the rows on the last axis of their output, as in ``[members, width, rows]``.
The small matrix product for each column then needs no transpose, and element-wise operations run
along the longest axis, which is faster.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from latentab.encoders.devices import FLOAT
from latentab.encoders.inputs import FIRST_LEVEL, MISSING, UNSEEN
from latentab.encoders.layers import packed, rows_of, uniform

_N_FREQUENCIES = 16
# Before the usual dropout, a category that occurs n times is kept with probability n / (n + _RARE).
_RARE = 3.0


class RobustScaler(nn.Module):
    """Centre on the median, divide by the interquartile range, and clip smoothly to ±3."""

    medians: Tensor
    spreads: Tensor

    def __init__(self, n_numbers: int) -> None:
        super().__init__()
        self.register_buffer("medians", torch.zeros(n_numbers, dtype=FLOAT))
        self.register_buffer("spreads", torch.ones(n_numbers, dtype=FLOAT))

    def observe(self, numbers: np.ndarray) -> None:
        if numbers.size:
            ordered = torch.from_numpy(numbers).sort(0).values  # NaN sorts last
            last = (~ordered.isnan()).sum(0).clamp_min(1) - 1
            places = (torch.linspace(0, 1, 5, dtype=FLOAT)[:, None] * last).round().long()
            low, first, median, third, high = ordered.gather(0, places).nan_to_num()
            spread = torch.where(third > first, third - first, (high - low) / 2)
            self.medians.copy_(median)
            self.spreads.copy_(torch.where(spread > 1e-30, spread, 1))

    def impute(self, numbers: Tensor) -> Tensor:
        return torch.where(numbers.isnan(), self.medians, numbers)

    def forward(self, numbers: Tensor) -> Tensor:
        x = ((self.impute(numbers) - self.medians) / self.spreads).clamp(-1e4, 1e4)
        return x / (1 + (x / 3).square()).sqrt()


class PiecewiseLinear(nn.Module):
    """A learned piecewise-linear function of each number, which can model sharp thresholds."""

    edges: Tensor
    means: Tensor

    def __init__(self, n_members: int, n_numbers: int, n_bins: int, width: int) -> None:
        super().__init__()
        self.register_buffer("edges", torch.full((n_numbers, n_bins + 1), math.inf, dtype=FLOAT))
        self.register_buffer("means", torch.zeros(n_numbers, n_bins, 1, dtype=FLOAT))
        self.weight = packed(torch.zeros(n_numbers, width, n_bins, dtype=FLOAT), n_members)

    def observe(self, numbers: Tensor) -> None:
        """Choose the bin edges from the training values.

        Half of the edges are quantiles of all values, and the rest are quantiles of the distinct
        values. That way a column that is mostly zeros still has bins across its tail.
        """
        n_edges = self.edges.shape[1]
        for position, column in enumerate(numbers.T.numpy()):
            edges = distinct = np.unique(column)
            if len(distinct) > n_edges:
                edges = np.unique(np.quantile(column, np.linspace(0, 1, n_edges // 2 + 1)))
                rest = np.quantile(distinct, np.linspace(0, 1, n_edges + 2 - len(edges))[1:-1])
                edges = np.unique(np.concatenate([edges, rest]).astype(np.float32))
            self.edges[position, : len(edges)] = torch.from_numpy(edges)
        sample = self.positions(numbers[:: max(len(numbers) // 4096, 1)])
        self.means.copy_(self._fill(sample.T[None])[0].mean(-1, keepdim=True))

    def positions(self, numbers: Tensor) -> Tensor:
        """Return each value's bin index plus its fractional position within that bin.

        The input and the result both have shape ``[rows, numbers]``.
        """
        x = numbers.T.contiguous()
        bins = (torch.searchsorted(self.edges, x, right=True) - 1).clamp(0, self.means.shape[1] - 1)
        low, high = self.edges.gather(1, bins), self.edges.gather(1, bins + 1)
        return (bins + ((x - low) / (high - low)).clamp(0, 1)).T.contiguous()

    def forward(self, positions: Tensor) -> Tensor:
        """``positions`` is ``[members, numbers, rows]``, or has 1 for members if they share it."""
        filled = self._fill(positions).sub_(self.means)
        if len(filled) == len(self.weight):
            return self.weight @ filled
        return torch.einsum("mnwb,nbr->mnwr", self.weight, filled[0])

    def _fill(self, positions: Tensor) -> Tensor:
        steps = torch.arange(self.means.shape[1], device=positions.device, dtype=positions.dtype)
        return (positions[:, :, None] - steps[:, None]).clamp_(0, 1)


class Periodic(nn.Module):
    """A linear mix of cosines of each number, with learned frequencies and phases.

    It models smooth effects, and so complements ``PiecewiseLinear``.
    """

    def __init__(
        self, n_members: int, n_numbers: int, width: int, scale: float, generator: torch.Generator
    ) -> None:
        super().__init__()
        size = (n_numbers, _N_FREQUENCIES, 1)
        self.frequencies = packed(
            torch.randn(size, generator=generator, dtype=FLOAT) * scale, n_members
        )
        self.phases = packed(uniform(*size, bound=math.pi, generator=generator), n_members)
        mix = uniform(
            n_numbers, width, _N_FREQUENCIES, bound=_N_FREQUENCIES**-0.5, generator=generator
        )
        self.weight = packed(mix, n_members)

    def forward(self, scaled: Tensor) -> Tensor:
        angles = torch.addcmul(self.phases, math.tau * self.frequencies, scaled[:, :, None])
        return self.weight @ angles.cos()


class ExactValues(nn.Module):
    """Gives category codes to numeric columns that have few distinct values or some missing."""

    columns: Tensor
    values: Tensor

    def __init__(self, n_values: dict[int, int]) -> None:
        """``n_values`` maps a numeric column's position to how many of its values get a code."""
        super().__init__()
        self.n_values = n_values
        self.cardinalities = tuple(FIRST_LEVEL + n for n in n_values.values())
        size = (len(n_values), max(n_values.values(), default=0) + 1)
        self.register_buffer("columns", torch.tensor(list(n_values), dtype=torch.long))
        self.register_buffer("values", torch.full(size, math.inf, dtype=FLOAT))

    def observe(self, numbers: np.ndarray) -> None:
        for row, (column, n) in enumerate(self.n_values.items()):
            self.values[row, :n] = torch.from_numpy(np.unique(numbers[:, column])[:n])

    def forward(self, numbers: Tensor) -> Tensor:
        x = numbers[:, self.columns].T.contiguous()
        return torch.where(x.isnan(), MISSING, _look_up(self.values, x)).T


class EntityTables(nn.Module):
    """Looks up a learned vector and a log frequency for each category.

    All columns share one table. Vectors start at zero, and dropout also replaces a vector with
    zero. A category that a member never saw in training therefore looks like a dropped one, which
    the member has learned to handle.
    """

    offsets: Tensor
    counts: Tensor
    mean_counts: Tensor
    keep_rates: Tensor

    def __init__(self, n_members: int, cardinalities: tuple[int, ...], width: int) -> None:
        super().__init__()
        n_rows = sum(cardinalities)
        self.register_buffer("offsets", torch.tensor((0, *cardinalities)).cumsum(0)[:-1])
        self.register_buffer("counts", torch.zeros(n_members, n_rows, dtype=FLOAT))
        self.register_buffer("mean_counts", torch.zeros(len(cardinalities), dtype=FLOAT))
        self.register_buffer("keep_rates", torch.ones(n_rows, dtype=FLOAT))
        self.weight = packed(torch.zeros(n_rows, width, dtype=FLOAT), n_members)

    def observe(self, codes: Tensor, sees: np.ndarray, dropout: float) -> None:
        """Count the categories, and set how often each is dropped in training.

        A member counts only the rows whose labels it trains on. The rows of its held-out fold then
        get counts like those that new rows will get.
        """

        def count(rows: Tensor) -> Tensor:
            counts = torch.bincount(rows.flatten(), minlength=len(self.keep_rates)).float()
            return counts.index_fill_(0, self.offsets + UNSEEN, 0)

        rows = codes + self.offsets
        overall = count(rows)
        self.counts.copy_(torch.stack([count(rows[torch.tensor(mask)]) for mask in sees]))
        self.mean_counts.copy_(self.counts.mean(0)[rows].log1p().mean(0))
        self.keep_rates.copy_((1 - dropout) * overall / (overall + _RARE))

    def forward(self, codes: Tensor, generator: torch.Generator | None) -> Tensor:
        """Return the vectors and log counts, of shape ``[members, features, rows]``.

        Pass a generator in training. Vectors are then dropped at random, those of rare categories
        most often, and each row is left out of its own category's count.
        """
        n_members, n_rows, width = self.weight.shape
        rows = codes + self.offsets
        flat = rows + n_rows * torch.arange(n_members, device=codes.device)[:, None, None]
        vectors = rows_of(self.weight.view(-1, width), flat.flatten()).view(*rows.shape, width)
        counts = self.counts.take(flat)
        if generator is not None:
            draws = torch.rand(rows.shape, generator=generator, device=rows.device, dtype=FLOAT)
            vectors = vectors * (draws < self.keep_rates.take(rows))[..., None]
            counts = (counts - 1).clamp_min(0)
        return torch.cat([vectors.flatten(2), (counts.log1p() - self.mean_counts) / 2], dim=2).mT


class Crosses(nn.Module):
    """Gives a category code to each combination of values in chosen pairs of columns."""

    pairs: Tensor
    keys: Tensor

    def __init__(self, crosses: Sequence[Sequence[int]]) -> None:
        """Each cross is ``(first column, second column, number of combinations with a code)``.

        Columns are given by their position among the categorical columns.
        """
        super().__init__()
        self.n_values = [n for _, _, n in crosses]
        self.cardinalities = tuple(FIRST_LEVEL + n for n in self.n_values)
        pairs = torch.tensor([cross[:2] for cross in crosses], dtype=torch.long).view(-1, 2)
        size = (len(crosses), max(self.n_values, default=0) + 1)
        self.register_buffer("pairs", pairs.T.contiguous())
        self.register_buffer("keys", torch.full(size, torch.iinfo(torch.long).max))

    def observe(self, codes: Tensor) -> None:
        for row, (keys, n) in enumerate(zip(self._keys(codes), self.n_values, strict=True)):
            distinct, counts = keys.unique(return_counts=True)
            commonest = counts.argsort(descending=True, stable=True)[:n]
            self.keys[row, :n] = distinct[commonest].sort().values

    def forward(self, codes: Tensor) -> Tensor:
        return _look_up(self.keys, self._keys(codes)).T

    def _keys(self, codes: Tensor) -> Tensor:
        first, second = codes.T.long()[self.pairs]
        return (first * 2**32 + second).contiguous()


def _look_up(known: Tensor, values: Tensor) -> Tensor:
    """Return the codes of ``[columns, rows]`` values, with ``UNSEEN`` for those not in ``known``.

    Each row of ``known`` is sorted, and is padded at the end with a value larger than any real one.
    """
    places = torch.searchsorted(known, values).clamp_max(known.shape[1] - 1)
    return torch.where(known.gather(1, places) == values, places + FIRST_LEVEL, UNSEEN)
