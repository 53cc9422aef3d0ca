"""A history step with every default filled in. A version stores this, so it needs no config."""

from datetime import timedelta
from typing import Literal

import polars as pl

from latentab.config import Section
from latentab.data.kinds import as_datetime, as_number, as_text, kind_of
from latentab.data.spelling import folded
from latentab.derived.history.settings import HistorySettings

Role = Literal["number", "category"]
DAY = 86_400e6
"""In ticks. A tick is a microsecond or, where the time column is numeric, that column's unit."""


class Feature(Section):
    """One column to make. ``computing.py`` has a method for each ``function``."""

    name: str
    function: str
    column: str | None = None
    window: float | None = None
    """In ticks. None means all earlier events."""
    n: int = 1
    """Which of the last events to take, or a half-life in events."""
    level: str | None = None


class Definition(Section):
    settings: HistorySettings
    """With the name, the key, the time and the absolute paths filled in."""
    prefix: str
    row_time: str
    row_id: str | None
    numeric_time: bool
    inputs: dict[str, Role]
    """The events' columns that are summarised."""
    target: str | None = None
    """The input that is the run's target, and so is known only after ``label_delay``."""
    label_delay: float = 0
    features: list[Feature] = []
    folds: bool = False
    """Whether space and Unicode form are ignored. Only steps saved in format 2 do not."""

    @property
    def name(self) -> str:
        return str(self.settings.name)

    @property
    def label(self) -> str:
        """The name of the step in messages."""
        return f"derive step {self.name!r}"

    @property
    def lag(self) -> float:
        return in_ticks(self.settings.lag)

    @property
    def day(self) -> float:
        """The unit, in ticks, of the columns that hold a length of time."""
        return 1 if self.numeric_time else DAY

    def slot(self, column: str) -> str:
        """Return the name under which a log keeps an input, which can clash with no other."""
        return f"value_{list(self.inputs).index(column)}"

    def ticks(self, times: pl.Series) -> pl.Series:
        """Convert times to ticks. A float holds microseconds exactly from 1685 to 2255."""
        return as_number(times) if self.numeric_time else as_datetime(times).cast(pl.Float64)

    def shown(self, tick: float) -> str:
        """Return a time as it is written in messages."""
        if self.numeric_time:
            return f"{tick:.15g}"
        text = pl.Series([int(tick)]).cast(pl.Datetime("us")).dt.strftime("%Y-%m-%d %H:%M")[0]
        return text.removesuffix(" 00:00")

    def spelled(self, values: pl.Series) -> pl.Series:
        return folded(values) if self.folds else as_text(values)

    def joined_key(self, frame: pl.DataFrame, columns: list[str]) -> pl.Series:
        """Return a key of one or more columns as one text, which is null if any part is."""
        values = (frame.get_column(name) for name in columns)
        texts = (
            self.spelled(as_datetime(v) if kind_of(v.dtype) == "datetime" else v) for v in values
        )
        parts = pl.DataFrame({str(position): text for position, text in enumerate(texts)})
        return parts.select(key=pl.concat_str(pl.all(), separator="\x1f")).to_series()

    def placed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the ``key`` and the time ``at`` of the table's rows."""
        key = self.joined_key(rows, self.settings.key)
        return pl.DataFrame({"key": key, "at": self.ticks(rows.get_column(self.row_time))})


def in_ticks(span: float | timedelta) -> float:
    return span / timedelta(microseconds=1) if isinstance(span, timedelta) else span
