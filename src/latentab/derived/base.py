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
    """The base class of steps. Its fields are the step's settings in the config.

    On the first run, ``resolved`` fills in the defaults. Then, and at every replay, ``reference``
    provides any table that the step looks values up in, and ``apply`` computes the columns.
    """

    kind: str
    name: str | None = None
    """The prefix of the new columns' names, and the step's name in ``--set derive.NAME.KEY``."""
    enabled: bool = True

    @property
    def label(self) -> str:
        """The name of the step in error messages."""
        return f"derive step {self.name or self.kind!r}"

    @property
    @abstractmethod
    def reads(self) -> list[str]:
        """The input columns. The list is complete only after ``resolved``."""

    def inputs_of(self, made: str) -> list[str]:
        """Return the columns whose values go into one of the step's new columns."""
        return self.reads

    @property
    def replaces(self) -> list[str]:
        """The input columns that are no longer used as features after this step."""
        return []

    def categories(self, config: RunConfig) -> list[str]:
        """Return the names of the new numeric columns that should be treated as categorical."""
        return []

    def resolved(self, config: RunConfig, columns: Columns) -> Self:
        """Return a copy with every default that depends on the config or the data filled in.

        This copy is saved, so that a replay needs neither the config nor the original rows.
        """
        return self

    @property
    def reference_keys(self) -> dict[str, str]:
        """For each column that the reference table is keyed by, its name in that table."""
        return {}

    def reference(self, columns: Columns, saved: pl.DataFrame | None) -> pl.DataFrame | None:
        """Return the calendar or side table that ``apply`` needs, or None if it needs none.

        The result is saved with the version. ``saved`` is the previously saved table, if any.
        """
        return None

    @abstractmethod
    def apply(self, columns: Columns, reference: pl.DataFrame, warn: Warn) -> dict[str, pl.Series]:
        """Return the new columns by name. ``reference`` is empty if the step has no such table."""


class DatedStep(Step):
    """The base class of steps that read a date column, by default the run's time column."""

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
        """Return the dates as naive local times in ``time_zone``. Plain dates are not shifted."""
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
    """As-of join: for each row, find the nearest row of ``side`` that has the same ``keys``.

    Both frames have their time in the column ``at``, and ``way`` is the direction to search in. The
    result is in the order of ``rows``, with nulls where there is no match.
    """
    numbered = rows.with_row_index("_row")
    found = (
        numbered.drop_nulls()
        .sort("at")
        .join_asof(side.sort("at"), on="at", by=keys or None, strategy=way, check_sortedness=False)
    )
    return numbered.select("_row").join(found, on="_row", how="left", maintain_order="left")
