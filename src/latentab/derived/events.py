"""The ``holidays`` and ``flag`` steps, which count the days since an event and until the next."""

from datetime import date
from typing import Literal, Self

import polars as pl
from pydantic import model_validator

from latentab.config import ColumnName, RunConfig
from latentab.data.kinds import as_datetime, as_flag
from latentab.data.spelling import folded, respelled
from latentab.derived.base import Columns, DatedStep, Warn, nearest_in_time
from latentab.errors import InputError, did_you_mean, quoted

_YEARS_BEFORE, _YEARS_AFTER = 10, 30


class Holidays(DatedStep):
    """Counts the days since the last public holiday and until the next.

    The calendar is saved with the version, so upgrading the ``holidays`` package changes no
    feature.
    """

    country: str
    region: str | None = None
    region_column: ColumnName | None = None
    aliases: dict[str, str] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.region and self.region_column:
            raise ValueError("give region or region_column, not both")
        return self

    @property
    def reads(self) -> list[str]:
        return [*super().reads, *filter(None, [self.region_column])]

    def reference(self, columns: Columns, saved: pl.DataFrame | None) -> pl.DataFrame:
        """Return the holidays of each region. The region "" is used for rows that have none."""
        if saved is not None:
            return saved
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

    def apply(self, columns: Columns, reference: pl.DataFrame, warn: Warn) -> dict[str, pl.Series]:
        rows = pl.DataFrame({"at": self.local_times(columns).dt.truncate("1d")}).with_columns(
            entity=pl.lit("")
        )
        if self.region_column:
            regions = folded(columns[self.region_column]).replace(self.aliases).fill_null("")
            known = regions.is_in(reference["entity"].unique().implode())
            if len(unknown := regions.filter(~known)):
                warn(
                    f"column {self.region_column!r} names no region of {self.country} in "
                    f"{len(unknown):,} rows, such as "
                    f"{quoted(unknown.unique(maintain_order=True))}. They get national holidays "
                    "only. Use the step's 'aliases' to map these names to region codes."
                )
            rows = rows.with_columns(entity=pl.when(known).then(regions).otherwise("entity"))
        since, until = (_days_to(rows, reference, way) for way in ("backward", "forward"))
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


class Flag(DatedStep):
    """Counts the days since ``column`` was last true in a row with the same value of ``by``."""

    column: ColumnName
    by: ColumnName | None = None
    until: bool | None = None
    """Whether to count the days until it is next true, too. That needs ``known_in_advance``."""
    revisable: bool | None = None
    """Whether a new row in which the flag is false removes the saved event for its entity and date.

    This is safe only if an entity has at most one row for each date.
    """

    @property
    def reads(self) -> list[str]:
        return [*super().reads, self.column, *filter(None, [self.by])]

    def inputs_of(self, made: str) -> list[str]:
        return [self.column]

    @property
    def reference_keys(self) -> dict[str, str]:
        return {self.by: "entity"} if self.by else {}

    def resolved(self, config: RunConfig, columns: Columns) -> Self:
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

    def reference(self, columns: Columns, saved: pl.DataFrame | None) -> pl.DataFrame:
        """Return the entity and time of every event, both those saved and those in these rows."""
        if saved is not None and self.revisable:
            stated = self._rows(columns, saved).filter(columns[self.column].is_not_null())
            saved = saved.join(stated, on=["entity", "at"], how="anti")
        events = self._rows(columns, saved).filter(as_flag(columns[self.column])).drop_nulls()
        return (
            pl.concat([events] if saved is None else [saved, events]).unique().sort("entity", "at")
        )

    def apply(self, columns: Columns, reference: pl.DataFrame, warn: Warn) -> dict[str, pl.Series]:
        rows, name = self._rows(columns, reference), self.name or self.column
        made = {f"{name}_days_since": _days_to(rows, reference, "backward")}
        if self.until:
            made[f"{name}_days_until"] = _days_to(rows, reference, "forward")
        return made

    def _rows(self, columns: Columns, saved: pl.DataFrame | None) -> pl.DataFrame:
        times = pl.DataFrame({"at": as_datetime(columns[str(self.date)])})
        known = pl.Series(dtype=pl.String) if saved is None else saved["entity"]
        return times.with_columns(
            entity=respelled(columns[self.by], known) if self.by else pl.lit("")
        )


def _days_to(
    rows: pl.DataFrame, events: pl.DataFrame, way: Literal["backward", "forward"]
) -> pl.Series:
    """Return the days from each row to its entity's nearest event in the direction ``way``.

    The result is 0 on the event itself, and null if there is no such event.
    """
    found = nearest_in_time(rows, events.with_columns(event="at"), ["entity"], way)
    return (found["event"] - rows["at"]).cast(pl.Int64).abs() / 86_400e6
