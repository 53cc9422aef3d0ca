"""The ``join`` step, which adds columns from a second table, called the side table."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Self

import polars as pl
from pydantic import Field, model_validator

from latentab.config import ColumnName, ColumnNames, CsvSettings, Names, RunConfig
from latentab.data.kinds import as_datetime, as_text, kind_of
from latentab.data.spelling import respelled
from latentab.derived.base import Columns, Step, Warn, nearest_in_time
from latentab.errors import InputError, quoted
from latentab.places import absolute
from latentab.readers.source import Source, blaming, open_source


class Join(Step):
    """A left join on a key, as of a date, or both. Each row matches at most one side row."""

    table: str
    key: ColumnNames = []
    side_key: Names = []
    columns: Names = []
    as_of: str | None = None
    """The side table's date column, which says when each of its rows became valid."""
    date: ColumnName | None = None
    lag: timedelta = Field(default=timedelta(0), ge=timedelta(0))
    max_age: timedelta | None = Field(default=None, ge=timedelta(0))
    csv: CsvSettings = CsvSettings()

    @model_validator(mode="before")
    @classmethod
    def _durations_have_units(cls, values: object) -> object:
        for name in ("lag", "max_age") if isinstance(values, dict) else ():
            if str(values.get(name)).replace(".", "").strip("0").isdigit():  # type: ignore[attr-defined]
                raise ValueError(f"{name} needs a unit, as in 7d or PT12H")
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.key and not self.as_of:
            raise ValueError("give key, as_of or both")
        if self.side_key and len(self.side_key) != len(self.key):
            raise ValueError("side_key must name as many columns as key")
        if not self.as_of and (self.date or self.lag or self.max_age is not None):
            raise ValueError("date, lag and max_age need as_of")
        return self

    @property
    def reads(self) -> list[str]:
        return [*self.key, *filter(None, [self.date])]

    def inputs_of(self, made: str) -> list[str]:
        return [f"{self.name}.{made.removeprefix(f'{self.name}_')}", *(self.key or self.reads)]

    @property
    def reference_keys(self) -> dict[str, str]:
        return {name: f"key_{i}" for i, name in enumerate(self.key)}

    def resolved(self, config: RunConfig, columns: Columns) -> Self:
        date = self.as_of and (self.date or config.time)
        if self.as_of and not date:
            raise InputError("as_of needs 'date: COLUMN', or --time.")
        side, matched = self._open(columns), (*(self.side_key or self.key), self.as_of)
        if not self.columns and config.target in side.schema:
            raise InputError(
                f"{self.table} has a column {config.target!r}, like the target. List the "
                "columns to take under 'columns'."
            )
        update = {
            "name": self.name or Path(self.table).stem,
            "table": absolute(self.table),
            "date": date,
            "columns": self.columns or [name for name in side.schema if name not in matched],
        }
        return self.model_copy(update=update)

    def reference(self, columns: Columns, saved: pl.DataFrame | None) -> pl.DataFrame:
        """Read the side table, and check that it cannot match a row twice.

        Its columns are renamed ``key_N``, ``at`` and ``value_N``, so that no names can clash.
        """
        if saved is not None:
            return saved
        source, keys = self._open(columns), self.side_key or self.key
        matched = [*keys, *filter(None, [self.as_of])]
        for name in (*matched, *self.columns):
            source.require(name, "which the join needs")
        side = {values.name: values for values in source.read([*matched, *self.columns])}
        with blaming(source.label):
            side |= {name: as_datetime(side[name]) for name in self._date_keys(columns)}
            match = {
                f"key_{i}": _as_key(side[name], side[name].dtype) for i, name in enumerate(keys)
            }
            match |= {"at": as_datetime(side[self.as_of])} if self.as_of else {}
            values = {f"value_{i}": side[name] for i, name in enumerate(self.columns)}
            table = pl.DataFrame(match | values).drop_nulls(list(match)).unique(maintain_order=True)
            if len(twice := table.filter(table.select(list(match)).is_duplicated())):
                examples = twice.select(pl.concat_str(list(match), separator=" + ")).to_series()
                raise InputError(
                    f"{len(twice):,} rows differ but share their {' + '.join(map(repr, matched))}, "
                    f"such as {quoted(examples.unique(maintain_order=True), 3)}, so the join would "
                    "multiply rows."
                )
        return table

    def reread(self, saved: pl.DataFrame) -> pl.DataFrame:
        """Return the side table as it is now, with its keys in the types of the ``saved`` one."""
        return self.reference({name: saved[f"key_{i}"] for i, name in enumerate(self.key)}, None)

    def apply(self, columns: Columns, reference: pl.DataFrame, warn: Warn) -> dict[str, pl.Series]:
        keys = {
            f"key_{i}": _matching(columns[name], reference[f"key_{i}"])
            for i, name in enumerate(self.key)
        }
        if self.as_of:
            times = as_datetime(columns[str(self.date)])
            rows = pl.DataFrame({**keys, "at": times - self.lag})
            found = nearest_in_time(rows, reference.with_columns(matched="at"), list(keys))
            if self.max_age is not None:
                found = found.select(
                    pl.when(times - found["matched"] <= self.max_age).then(pl.all())
                )
        else:
            side = reference.with_columns(matched=True)
            found = pl.DataFrame(keys).join(side, on=list(keys), how="left", maintain_order="left")
        if n_unmatched := found["matched"].null_count():
            first = found["matched"].is_null().arg_true()[0]
            example = " + ".join(f"{name} {quoted([columns[name][first]])}" for name in self.reads)
            warn(
                f"{n_unmatched:,} of {len(found):,} rows match nothing in {self.name!r}, such as "
                f"{example}."
            )
        return {f"{self.name}_{name}": found[f"value_{i}"] for i, name in enumerate(self.columns)}

    def _open(self, columns: Columns) -> Source:
        codes = set(self.side_key or self.key) - self._date_keys(columns)
        try:
            return open_source(
                self.table, self.csv, codes, expected=[*self.columns, *filter(None, [self.as_of])]
            )
        except InputError as error:
            # The reader's message suggests csv.* settings, which would apply to the main table.
            # Point to this step's own settings instead.
            own = f"derive.{self.name or Path(self.table).stem}.csv."
            raise InputError(re.sub(r"(?<= )csv\.(?=[a-z])", lambda _: own, str(error))) from error

    def _date_keys(self, columns: Columns) -> set[str]:
        """Return the side table's key columns whose counterparts in the main table are dates."""
        pairs = zip(self.key, self.side_key or self.key, strict=True)
        return {
            side
            for own, side in pairs
            if own in columns and kind_of(columns[own].dtype) == "datetime"
        }


def _matching(values: pl.Series, side: pl.Series) -> pl.Series:
    return as_datetime(values) if kind_of(side.dtype) == "datetime" else respelled(values, side)


def _as_key(values: pl.Series, side_type: pl.DataType) -> pl.Series:
    """Convert a key column so that ``7`` matches ``"7"``, and a date matches its midnight."""
    return as_datetime(values) if kind_of(side_type) == "datetime" else as_text(values)
