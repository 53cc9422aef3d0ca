"""The ``date_parts`` step: calendar fields, starts and ends of periods, and cyclic encodings."""

import math
from typing import Self

import polars as pl
from pydantic import field_validator

from latentab.base.errors import Warn, did_you_mean
from latentab.config import Roles
from latentab.config.derive import (
    DatePartsSettings,
)
from latentab.derived.base import Columns, DatedStep
from latentab.inputs.pinned import PinnedInput

_at = pl.first().dt
_FIELDS = {
    "year": _at.year(),
    "quarter": _at.quarter(),
    "month": _at.month(),
    "week": _at.week(),
    "day": _at.day(),
    "weekday": _at.weekday(),
    "day_of_year": _at.ordinal_day(),
    "hour": _at.hour(),
}
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
_EDGES = {
    **{
        f"is_{p}_start": (_at.day() == 1) & ((_at.month() - 1) % n == 0)
        for p, n in _MONTHS_IN.items()
    },
    **{
        f"is_{p}_end": (_at.day() == _at.days_in_month()) & (_at.month() % n == 0)
        for p, n in _MONTHS_IN.items()
    },
}
# The position of each field within its cycle, as a fraction from 0 to 1.
_TURNS = {
    "month": (_at.month() - 1) / 12,
    "weekday": (_at.weekday() - 1) / 7,
    "day_of_year": (_at.ordinal_day() - 1) / (365 + _at.is_leap_year().cast(pl.Int32)),
    "hour": (_at.hour() + _at.minute() / 60) / 24,
}
_CYCLIC = {
    f"{field}_{wave}": getattr(2 * math.pi * turn, wave)()
    for field, turn in _TURNS.items()
    for wave in ("sin", "cos")
}
PARTS = {**{name: field.cast(pl.Int32) for name, field in _FIELDS.items()}, **_EDGES, **_CYCLIC}


class DateParts(DatePartsSettings, DatedStep):
    @field_validator("parts")
    @classmethod
    def _known(cls, parts: list[str]) -> list[str]:
        for part in parts:
            if part not in PARTS:
                raise ValueError(f"unknown part {part!r}. {did_you_mean(part, PARTS)}")
        return parts

    def categories(self, config: Roles) -> list[str]:
        prefix = self.name or self.date or config.time
        return [f"{prefix}_{field}" for field in _FIELDS if self.categorical]

    def resolved(self, config: Roles, columns: Columns) -> Self:
        step = super().resolved(config, columns)
        daily = step.date in columns and columns[str(step.date)].dtype == pl.Date
        usual = [part for part in PARTS if not (daily and part.startswith("hour"))]
        return step.model_copy(update={"parts": self.parts or usual})

    def apply(self, columns: Columns, pinned: PinnedInput, warn: Warn) -> dict[str, pl.Series]:
        parts = (
            self.local_times(columns)
            .to_frame()
            .select(**{part: PARTS[part] for part in self.parts})
        )
        return {f"{self.name or self.date}_{part.name}": part for part in parts}
