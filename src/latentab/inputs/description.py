"""``Input``: where a log or side table is, and how to read it."""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Literal

import polars as pl

from latentab.base.errors import InputError
from latentab.config.derive import Covers
from latentab.config.fields import Section
from latentab.config.sections import CsvSettings
from latentab.data.clock import Clock
from latentab.data.keys import Fold, check_whole, folded
from latentab.data.kinds import as_datetime, as_text, kind_of
from latentab.data.spelling import normalised
from latentab.places.database import DatabasePlace, is_database
from latentab.readers.source import Source, open_source

SEPARATOR = "\x1f"
"""Joins the parts of a key that has several columns."""


class Input(Section):
    role: Literal["log", "side table", "rows"]
    """``rows`` is what a step gathers from the feature set's own rows, so it has no ``table``."""
    name: str
    """That of its step. A lookup's is ``STEP.LOOKUP``."""
    table: str | None = None
    key: list[str] = []
    row_keys: list[str] = []
    """The keys' names in the feature set's rows."""
    date_keys: list[str] = []
    time: str | None = None
    numeric_time: bool = False
    clock: Clock = Clock()
    folds: list[list[Fold]] = []
    """For each of a log's keys, the differences in spelling that do not count."""
    event_id: str | None = None
    keeps_repeats: bool = False
    ended: bool = False
    columns: list[str] = []
    """The other columns that it must have."""
    codes: list[str] = []
    """The columns that a CSV reader must not turn into numbers if that changes their spelling."""
    covers: Covers = "auto"
    csv: CsvSettings = CsvSettings()
    is_needed: bool = True
    """If not, a log that is gone is only worth a warning, as a side table always is."""
    keeps_editions: bool = False
    """For a side table without a time: whether a stored row or event keeps the values it got."""
    row_id: str | None = None
    row_time: str | None = None
    """With ``row_id``, the columns by which a stored row is known again."""

    @property
    def shape(self) -> tuple[object, ...]:
        """Two inputs can stand for each other only if this is equal."""
        return self.role, self.key, self.time

    @property
    def cursor(self) -> str | None:
        return (is_database(self.table) and DatabasePlace.parse(str(self.table)).cursor) or None

    def setting(self, key: str) -> str:
        return f"derive.{self.name}.{key}"

    def open(self, only: Collection[str] | None = None) -> Source:
        """Open the source, or ``only`` those of its files. A log's nested fields become columns."""
        codes = {*self.key, *self.codes, *filter(None, [self.event_id])} - set(self.date_keys)
        expected = (*self.columns, *filter(None, [self.time]))
        try:
            source = open_source(str(self.table), self.csv, codes, expected=expected, only=only)
        except InputError as error:
            # The reader's message suggests csv.* settings, which would apply to the main table.
            own = self.setting("csv.")
            raise InputError(re.sub(r"(?<= )csv\.(?=[a-z])", lambda _: own, str(error))) from error
        return source.flattened() if self.role == "log" else source

    def key_of(self, columns: Mapping[str, pl.Series]) -> pl.Series:
        """Return the key of the source's rows. A side table's stays as it is spelled."""
        parts = [as_datetime(columns[n]) if n in self.date_keys else columns[n] for n in self.key]
        for part in parts:
            check_whole(part)
        if self.role == "log":
            return joined_key(parts)
        return joined(
            [as_text(part) for part in parts], len(columns[str(self.time or self.key[0])])
        )


def joined_key(parts: Sequence[pl.Series]) -> pl.Series:
    """Return a key of one or more columns as one text, which is null if any part is."""
    times = (as_datetime(v) if kind_of(v.dtype) == "datetime" else v for v in parts)
    return joined(list(map(normalised, times)), len(parts[0]))


def joined(texts: Sequence[pl.Series], n_rows: int) -> pl.Series:
    if len(texts) < 2:
        return (texts[0] if texts else pl.repeat("", n_rows, eager=True)).alias("key")
    return pl.select(key=pl.concat_str(map(pl.lit, texts), separator=SEPARATOR)).to_series()


def key_part(keys: pl.Series, position: int, n_parts: int) -> pl.Series:
    return keys if n_parts == 1 else keys.str.split(SEPARATOR).list.get(position)


def folded_key(keys: pl.Series, folds: Sequence[Collection[Fold]]) -> pl.Series:
    parts = [folded(key_part(keys, i, len(folds)), own) for i, own in enumerate(folds)]
    return joined(parts, len(keys)) if folds else keys


def ticks(times: pl.Series, numeric: bool = False) -> pl.Series:
    """Convert times to ticks, where there is no second column whose zone could differ."""
    return Clock().ticks(times, numeric)


def in_ticks(span: float | timedelta) -> float:
    return span / timedelta(microseconds=1) if isinstance(span, timedelta) else span


def shown(tick: float, numeric: bool) -> str:
    """Return a time as it is written in messages."""
    if numeric:
        return f"{tick:.15g}"
    text = pl.Series([int(tick)]).cast(pl.Datetime("us")).dt.strftime("%Y-%m-%d %H:%M")[0]
    return text.removesuffix(" 00:00")
