"""The interface of a step that derives columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Literal, Self

import polars as pl

from latentab.config import ColumnName, RunConfig, Section
from latentab.data.kinds import as_datetime
from latentab.errors import InputError

Columns = Mapping[str, pl.Series]
Warn = Callable[[str], None]


class Step(Section, ABC):
    kind: str
    name: str | None = None
    """Starts the names of its columns, and names the step in ``--set``."""
    enabled: bool = True

    @property
    def label(self) -> str:
        return f"derive step {self.name or self.kind!r}"

    @property
    @abstractmethod
    def reads(self) -> list[str]:
        """The columns that it needs, once resolved."""

    @property
    def replaces(self) -> list[str]:
        """Columns that stop being features."""
        return []

    def categories(self, config: RunConfig) -> list[str]:
        """Numbers that it may make which are really categories."""
        return []

    def resolved(self, config: RunConfig, columns: Columns) -> Self:
        """With every default fixed that depends on the run, so that a replay needs neither."""
        return self

    def reference(self, columns: Columns, saved: pl.DataFrame | None) -> pl.DataFrame | None:
        """The calendar or side table to use and to save, given the one saved so far."""
        return None

    @abstractmethod
    def apply(self, columns: Columns, reference: pl.DataFrame, warn: Warn) -> dict[str, pl.Series]:
        """The new columns. ``reference`` is empty if the step has none."""


class DatedStep(Step):
    date: ColumnName | None = None
    time_zone: str | None = None

    @property
    def reads(self) -> list[str]:
        return [self.date] if self.date else []

    def resolved(self, config: RunConfig, columns: Columns) -> Self:
        if (date := self.date or config.time) is None:
            raise InputError("it needs 'date: COLUMN', or --time.")
        own_zone = getattr(columns[date].dtype, "time_zone", None) if date in columns else None
        zone = self.time_zone or own_zone or "UTC"
        try:
            pl.Series(dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
        except pl.exceptions.ComputeError:
            raise InputError(f"unknown time_zone {zone!r}; write it as in Europe/Berlin.") from None
        return self.model_copy(update={"date": date, "time_zone": zone})

    def local_times(self, columns: Columns) -> pl.Series:
        """What a clock on the wall says. A plain date is the same day in every zone."""
        values = columns[str(self.date)]
        if values.dtype == pl.Date:
            return as_datetime(values)
        zoned = (
            as_datetime(values)
            .dt.replace_time_zone("UTC")
            .dt.convert_time_zone(str(self.time_zone))
        )
        return zoned.dt.replace_time_zone(None)


def nearest_in_time(
    rows: pl.DataFrame,
    side: pl.DataFrame,
    keys: list[str],
    way: Literal["backward", "forward"] = "backward",
) -> pl.DataFrame:
    """For each row in order, the nearest row of ``side`` by their columns ``at``; or nulls."""
    numbered = rows.with_row_index("_row")
    found = (
        numbered.drop_nulls()
        .sort("at")
        .join_asof(side.sort("at"), on="at", by=keys or None, strategy=way, check_sortedness=False)
    )
    return numbered.select("_row").join(found, on="_row", how="left", maintain_order="left")
