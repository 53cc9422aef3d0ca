"""The ``holidays`` and ``flag`` steps, which count the days since an event and until the next."""

import math
from datetime import date
from typing import Any, Literal, Self

import polars as pl
from pydantic import Field

from latentab.base.errors import InputError, Warn, did_you_mean, quoted
from latentab.config import Roles
from latentab.config.derive import (
    FlagSettings,
    HolidaysSettings,
)
from latentab.data.clock import DAY
from latentab.data.kinds import as_flag
from latentab.data.spelling import normalised, respelled
from latentab.derived.base import Columns, DatedStep, nearest_in_time, reached_by
from latentab.inputs.description import Input, ticks
from latentab.inputs.pinned import PinnedInput

_YEARS_BEFORE, _YEARS_AFTER = 10, 30


class Holidays(HolidaysSettings, DatedStep):
    """Counts the days since the last public holiday and until the next.

    The calendar is saved with the version, so upgrading the ``holidays`` package changes no
    feature.
    """

    calendar: Any = Field(default=None, exclude=True)

    @property
    def reads(self) -> list[str]:
        return [*super().reads, *filter(None, [self.region_column])]

    def resolved(self, config: Roles, columns: Columns) -> Self:
        step = super().resolved(config, columns)
        return step.model_copy(
            update={"calendar": step.date in columns and step._calendar(columns)}
        )

    def _calendar(self, columns: Columns) -> pl.DataFrame:
        """Return the holidays of each region. The region "" is used for rows that have none."""
        import holidays

        known, country = holidays.list_supported_countries(), self.country.upper()
        if country not in known:
            raise InputError(
                f"no holidays for the country {self.country!r}; give its ISO code, such as DE or "
                "US."
            )
        for region in filter(None, (self.region, *self.aliases.values())):
            if region not in known[country]:
                raise InputError(
                    f"{country} has no region {region!r}. {did_you_mean(region, known[country])}"
                )
        years = self.local_times(columns).dt.year().drop_nulls().unique().to_list() or [
            date.today().year
        ]
        # Limit the years, so that a placeholder such as 9999-12-31 does not make a huge calendar.
        first, last = max(min(years), 1900), min(max(years), 2100)
        span = range(first - _YEARS_BEFORE, last + _YEARS_AFTER + 1)
        regions = {"": self.region, **{r: r for r in known[country] if self.region_column}}
        events = [
            (name, day)
            for name, region in regions.items()
            for day in holidays.country_holidays(country, region, span)
        ]
        table = pl.DataFrame(events, {"entity": pl.String, "at": pl.Date}, orient="row")
        return table.cast({"at": pl.Datetime("us")}).sort("entity", "at")

    def apply(self, columns: Columns, pinned: PinnedInput, warn: Warn) -> dict[str, pl.Series]:
        rows = (
            ticks(self.local_times(columns).dt.truncate("1d"))
            .to_frame()
            .with_columns(key=pl.lit(""))
        )
        calendar = self.calendar.select(key="entity", at=pl.col("at").cast(pl.Float64))
        if self.region_column:
            regions = normalised(columns[self.region_column]).replace(self.aliases).fill_null("")
            known = regions.is_in(calendar["key"].unique().implode())
            if len(unknown := regions.filter(~known)):
                warn(
                    f"column {self.region_column!r} names no region of {self.country} in "
                    f"{len(unknown):,} rows, such as "
                    f"{quoted(unknown.unique(maintain_order=True))}. They get national holidays "
                    "only. Use the step's 'aliases' to map these names to region codes."
                )
            rows = rows.with_columns(key=pl.when(known).then(regions).otherwise("key"))
        since, until = (_days_to(rows, calendar, way) for way in ("backward", "forward"))
        # Outside the saved years the true nearest holiday is unknown, so both values are null.
        covered, unknown = since.is_not_null() & until.is_not_null(), since.clear(len(since))
        if n_outside := (~covered & rows["at"].is_not_null()).sum():
            warn(
                f"{n_outside:,} rows of {self.date!r} lie outside the calendar of holidays, and "
                "get nulls."
            )
        name = self.name or "holiday"
        return {
            f"{name}_days_since": since.zip_with(covered, unknown),
            f"{name}_days_until": until.zip_with(covered, unknown),
        }


class Flag(FlagSettings, DatedStep):
    """Counts the days since ``column`` was last true in a row with the same value of ``by``."""

    @property
    def reads(self) -> list[str]:
        return [*super().reads, self.column, *filter(None, [self.by])]

    def inputs_of(self, made: str) -> list[str]:
        return [self.column]

    @property
    def input(self) -> Input:
        keys = list(filter(None, [self.by]))
        return Input(
            role="rows", name=f"flag {self.column}", key=keys, row_keys=keys, time=self.date
        )

    def resolved(self, config: Roles, columns: Columns) -> Self:
        ahead = self.column in config.known_in_advance
        if self.until and not ahead:
            raise InputError(
                f"days until {self.column!r} would look ahead to later rows. If its values are "
                "known beforehand, as a planned promotion is, list it under known_in_advance."
            )
        by = self.by if "by" in self.model_fields_set else config.id
        keyed = [by, self.date or config.time] == config.key_columns
        update = {
            "by": by,
            "until": ahead if self.until is None else self.until,
            "revisable": keyed if self.revisable is None else self.revisable,
        }
        if by and by in columns and len(columns[by]) > 1 and columns[by].is_unique().all():
            raise InputError(
                f"every row has its own {by!r}, so none has a history. Set 'by' to a column that "
                "several rows share, or to null to treat all rows as one series."
            )
        return super().resolved(config, columns).model_copy(update=update)

    def gathered(self, columns: Columns, pinned: PinnedInput) -> PinnedInput:
        rows, flags = self._rows(columns, pinned), columns[self.column]
        saved, events = pinned.read(["key", "at"]), rows.filter(as_flag(flags)).drop_nulls()
        stated = rows.filter(flags.is_not_null()) if self.revisable else events
        return pinned.replacing(saved.join(stated, on=["key", "at"], how="semi"), events.unique())

    def apply(self, columns: Columns, pinned: PinnedInput, warn: Warn) -> dict[str, pl.Series]:
        rows, name = self._rows(columns, pinned), self.name or self.column
        events = pinned.read(["key", "at"])
        made = {f"{name}_days_since": _days_to(rows, events, "backward")}
        if self.until:
            made[f"{name}_days_until"] = _days_to(rows, events, "forward")
        return made

    def reached(self, columns: Columns, pinned: PinnedInput, changes: pl.DataFrame) -> pl.Series:
        since = changes.with_columns(at=-math.inf) if self.until else changes
        return reached_by(self._rows(columns, pinned), since)

    def _rows(self, columns: Columns, pinned: PinnedInput) -> pl.DataFrame:
        key = respelled(columns[self.by], pinned.known_keys) if self.by else pl.lit("")
        return ticks(columns[str(self.date)]).to_frame().with_columns(key=key)["key", "at"]


def _days_to(
    rows: pl.DataFrame, events: pl.DataFrame, way: Literal["backward", "forward"]
) -> pl.Series:
    """Return the days from each row to its entity's nearest event in the direction ``way``.

    The result is 0 on the event itself, and null if there is no such event.
    """
    found = nearest_in_time(rows, events.with_columns(event="at"), ["key"], way)
    return (found["event"] - rows["at"]).abs() / DAY
