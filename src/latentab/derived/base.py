"""The interface of a step that derives columns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Literal, Self

import polars as pl

from latentab.base.errors import InputError, Warn
from latentab.config import Roles
from latentab.config.derive import DatedSettings, StepSettings
from latentab.data.kinds import as_datetime
from latentab.data.zones import check_zone
from latentab.inputs.description import Input
from latentab.inputs.pinned import PinnedInput

Columns = Mapping[str, pl.Series]


class Step(StepSettings, ABC):
    """The base class of steps, each of which also extends its settings in ``config/derive.py``.

    On the first run, ``resolved`` fills in the defaults. Then, and for all later rows, ``apply``
    computes the columns.
    """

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

    def categories(self, config: Roles) -> list[str]:
        """Return the names of the new numeric columns that should be treated as categorical."""
        return []

    def resolved(self, config: Roles, columns: Columns) -> Self:
        """Return a copy with every default that depends on the config or the data filled in.

        This copy is saved, so that later rows need neither the config nor the original rows.
        """
        return self

    @property
    def input(self) -> Input | None:
        """What it looks values up in: a side table, or what it has gathered from the rows."""
        return None

    def gathered(self, columns: Columns, pinned: PinnedInput) -> PinnedInput:
        """Return its input with whatever these rows add to it."""
        return pinned

    @abstractmethod
    def apply(self, columns: Columns, pinned: PinnedInput, warn: Warn) -> dict[str, pl.Series]:
        """Return the new columns by name. ``pinned`` is empty if the step has no input."""

    def reached(self, columns: Columns, pinned: PinnedInput, changes: pl.DataFrame) -> pl.Series:
        """Return a mask of the rows that these ``changes`` to its input can reach."""
        raise NotImplementedError


class DatedStep(DatedSettings, Step):
    """The base class of steps that read a date column, by default the run's time column."""

    @property
    def reads(self) -> list[str]:
        return [self.date] if self.date else []

    def resolved(self, config: Roles, columns: Columns) -> Self:
        if (date := self.date or config.time) is None:
            raise InputError("it needs 'date: COLUMN', or --time.")
        own_zone = getattr(columns[date].dtype, "time_zone", None) if date in columns else None
        zone = check_zone(self.time_zone or own_zone or "UTC")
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


def reached_by(rows: pl.DataFrame, changes: pl.DataFrame) -> pl.Series:
    """Return a mask of the rows whose ``key`` has changed at their time ``at``, or before it."""
    found = rows.join(changes, on="key", how="left", maintain_order="left")
    return (found["at"] >= found["at_right"]).fill_null(False)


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
