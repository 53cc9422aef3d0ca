"""The ``join`` step, which adds columns from a second table, called the side table."""

import math
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError, Warn, quoted
from latentab.config import Roles
from latentab.config.derive import JoinSettings
from latentab.data.clock import Clock
from latentab.data.keys import respelled_key
from latentab.data.kinds import as_datetime, as_text, kind_of
from latentab.derived.base import Columns, Step, nearest_in_time, reached_by
from latentab.inputs import editions
from latentab.inputs.description import Input, in_ticks, joined, key_part
from latentab.inputs.pinned import PinnedInput
from latentab.places.paths import absolute
from latentab.readers.source import blaming


class Join(JoinSettings, Step):
    """A left join on a key, as of a date, or both. Each row matches at most one side row."""

    date_keys: list[str] = []
    """The side table's key columns that hold dates."""
    clock: Clock = Clock()

    @property
    def reads(self) -> list[str]:
        return [*self.key, *filter(None, [self.date])]

    def inputs_of(self, made: str) -> list[str]:
        return [f"{self.name}.{made.removeprefix(f'{self.name}_')}", *(self.key or self.reads)]

    @property
    def input(self) -> Input:
        return Input(
            **self.model_dump(include={"table", "columns", "covers", "csv", "date_keys"}),
            clock=self.clock,
            role="side table",
            name=self.title,
            key=self.side_key or self.key,
            row_keys=self.key,
            time=self.as_of,
        )

    def resolved(self, config: Roles, columns: Columns) -> Self:
        """Of the side table, this reads only the header."""
        date = self.as_of and (self.date or config.time)
        if self.as_of and not date:
            raise InputError("as_of needs 'date: COLUMN', or --time.")
        keys = self.side_key or self.key
        pairs = ((own, side) for own, side in zip(self.key, keys, strict=True) if own in columns)
        dates = [side for own, side in pairs if kind_of(columns[own].dtype) == "datetime"]
        side = self.model_copy(update={"date_keys": dates}).input.open()
        for name in filter(None, (*keys, self.as_of, *self.columns)):
            side.require(name, "which the join needs")
        if not self.columns and config.target in side.schema:
            raise InputError(
                f"{self.table} has a column {config.target!r}, like the target. List the "
                "columns to take under 'columns'."
            )
        clock = Clock()
        if self.as_of and date and date in columns:
            with blaming(side.label):
                setting, starts = f"derive.{self.title}.time_zone", side.read([self.as_of])
                clock = Clock.between(columns[date], starts.to_series(), self.time_zone, setting)
        update = {
            "clock": clock,
            "name": self.title,
            "table": absolute(self.table),
            "date": date,
            "date_keys": [n for n in keys if n in dates or kind_of(side.schema[n]) == "datetime"],
            "columns": self.columns or [n for n in side.schema if n not in (*keys, self.as_of)],
        }
        return self.model_copy(update=update)

    def apply(
        self, columns: Columns, pinned: PinnedInput, warn: Warn, known_at: pl.Series | None = None
    ) -> dict[str, pl.Series]:
        """``known_at`` says when each row was first stored, if the side table has no record."""
        as_given = joined([as_text(columns[n]) for n in self.key], len(columns[self.reads[0]]))
        rows = self._key(columns, pinned.known_near(as_given), pinned.input).to_frame()
        values, keys = [f".{name}" for name in self.columns], rows["key"].drop_nulls().unique()
        side = pinned.read(["key", "at", "known_at", "gone", *values], keys=keys)
        if self.as_of:
            times = self.clock.ticks(columns[str(self.date)]).to_numpy()
            rows = rows.with_columns(at=self._before(times, self.lag))
            found = nearest_in_time(rows, side.with_columns(since="at"), ["key"])
            oldest = -math.inf if self.max_age is None else self._before(times, self.max_age)
            matched = found["since"] >= oldest
        else:
            known_at = editions.known_at(pinned, columns) if known_at is None else known_at
            if known_at is None or pinned.editions.len() < 2:
                found = rows.join(
                    editions.latest(side), on="key", how="left", maintain_order="left"
                )
            else:
                rows = rows.with_columns(at=known_at.fill_null(math.inf).clip(pinned.editions[0]))
                found = nearest_in_time(rows, side.with_columns(at="known_at"), ["key"])
            matched = ~found["gone"]
        if n_unmatched := (~(matched := matched.fill_null(False))).sum():
            first = (~matched).arg_true()[0]
            example = " + ".join(f"{name} {quoted([columns[name][first]])}" for name in self.reads)
            warn(
                f"{n_unmatched:,} of {len(found):,} rows match nothing in {self.name!r}, such as "
                f"{example}."
            )
            found = found.select(pl.when(matched).then(pl.col(values)))
        return {f"{self.name}_{name}": found[f".{name}"] for name in self.columns}

    def reached(self, columns: Columns, pinned: PinnedInput, changes: pl.DataFrame) -> pl.Series:
        known = pl.concat([pinned.known_keys, changes["key"]])
        rows = self._key(columns, known, pinned.input).to_frame()
        if not self.as_of:
            is_tied = editions.known_at(pinned, columns)
            touched = rows["key"].is_in(changes["key"].implode()).fill_null(False)
            return touched if is_tied is None else touched & is_tied.is_null()
        return reached_by(rows.with_columns(self.clock.ticks(columns[str(self.date)])), changes)

    def _before(self, times: np.ndarray, span: timedelta) -> pl.Series:
        return pl.Series(self.clock.later(times, -in_ticks(span)), nan_to_null=True)

    def _key(self, columns: Columns, known: pl.Series, side: Input) -> pl.Series:
        """Spell the rows' keys as the side table does, so that ``7`` matches ``"7.0"``."""
        parts = [
            as_text(as_datetime(columns[own]))
            if theirs in side.date_keys
            else respelled_key(columns[own], key_part(known, position, len(self.key)))
            for position, (own, theirs) in enumerate(zip(self.key, side.key, strict=True))
        ]
        return joined(parts, len(columns[self.reads[0]]))
