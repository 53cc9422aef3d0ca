"""The ``aggregate`` step, which gives each row counts and statistics of the rows in its group."""

import math
from itertools import pairwise
from typing import Self

import polars as pl

from latentab.base.errors import InputError, Warn
from latentab.config import Roles
from latentab.config.derive import (
    AggregateSettings,
)
from latentab.data.kinds import as_number, as_text
from latentab.data.spelling import normalised
from latentab.derived.base import Columns, Step
from latentab.inputs.pinned import PinnedInput

_STATISTICS = ("sum", "mean", "min", "max", "std")


class Aggregate(AggregateSettings, Step):
    """Summarises each group, either as a whole or in bands of the column ``band_by``."""

    @property
    def reads(self) -> list[str]:
        summarised = (name for statistic in _STATISTICS for name in getattr(self, statistic))
        return [*filter(None, (self.by, self.band_by)), *summarised]

    def inputs_of(self, made: str) -> list[str]:
        own = [
            n for kind in _STATISTICS for n in getattr(self, kind) if made.endswith(f"_{kind}_{n}")
        ]
        return [*own, *filter(None, [self.band_by])] or [str(self.by)]

    def resolved(self, config: Roles, columns: Columns) -> Self:
        if config.group is None or self.by not in (None, config.group):
            raise InputError(
                "it aggregates over --group, so that no statistic mixes training and test rows. "
                "Set --group to the column to aggregate by."
            )
        if config.time:
            rows = pl.DataFrame(
                {"group": as_text(columns[config.group]), "time": columns[config.time]}
            )
            spans = rows.drop_nulls("group").group_by("group").agg(pl.col("time").n_unique() > 1)
            if n_spanning := spans["time"].sum():
                raise InputError(
                    f"{n_spanning:,} groups have rows at different times, so a row's aggregate "
                    "would look ahead to later rows. Give all the rows of a group the same time, "
                    "or run without --time."
                )
        return self.model_copy(update={"by": config.group})

    def apply(self, columns: Columns, pinned: PinnedInput, warn: Warn) -> dict[str, pl.Series]:
        groups = pl.DataFrame({"group": normalised(columns[str(self.by)])})
        # A row with no group is a group of its own.
        groups = groups.with_columns(
            alone=pl.when(pl.col("group").is_null()).then(pl.int_range(pl.len()))
        )
        made = {}
        for prefix, inside in self._bands(columns, len(groups)).items():
            if self.count:
                counted = groups.with_columns(x=inside).select(
                    pl.col("x").sum().over("group", "alone")
                )
                made[f"{prefix}_count"] = counted.to_series().cast(pl.Int64)
            for statistic in _STATISTICS:
                for name in getattr(self, statistic):
                    members = groups.with_columns(x=pl.when(inside).then(as_number(columns[name])))
                    summary = getattr(pl.col("x"), statistic)().over("group", "alone")
                    made[f"{prefix}_{statistic}_{name}"] = members.select(summary).to_series()
        return made

    def _bands(self, columns: Columns, n_rows: int) -> dict[str, pl.Series]:
        """Return each band's column prefix and row mask. A band includes its lower edge."""
        name = self.name or "group"
        if self.band_by is None:
            return {name: pl.repeat(True, n_rows, eager=True)}
        values, bands = as_number(columns[self.band_by]), {}
        for low, high in pairwise((-math.inf, *self.edges, math.inf)):
            label = f"under_{high:.15g}" if low == -math.inf else f"from_{low:.15g}"
            bands[f"{name}_{self.band_by}_{label}"] = values.is_between(
                low, high, "left"
            ).fill_null(False)
        return bands
