"""The ``missing`` step, which makes placeholder and out-of-range values null in a column's copy."""

from typing import Self

import polars as pl

from latentab.base.errors import InputError, Warn
from latentab.config import Roles
from latentab.config.derive import (
    MissingSettings,
)
from latentab.data.kinds import as_datetime, as_number, as_text, kind_of, parse_iso
from latentab.derived.base import Columns, Step
from latentab.inputs.pinned import PinnedInput


def cleaned_name(column: str) -> str:
    """Return the name of a column's cleaned copy."""
    return f"{column}_clean"


class Missing(MissingSettings, Step):
    @property
    def reads(self) -> list[str]:
        return self.columns

    def inputs_of(self, made: str) -> list[str]:
        return [name for name in self.columns if cleaned_name(name) == made]

    @property
    def has_words(self) -> bool:
        """Whether any of the placeholder ``values`` is not a number."""
        return pl.Series(self.values, dtype=pl.String).cast(pl.Float64, strict=False).has_nulls()

    def resolved(self, config: Roles, columns: Columns) -> Self:
        numeric = []
        for values in (columns[name] for name in self.columns if name in columns):
            kind = kind_of(values.dtype)
            if (
                kind == "datetime"
                and not parse_iso(pl.Series(self.values, dtype=pl.String)).count()
            ):
                raise InputError(
                    f"{values.name!r} holds dates, so write the step's values as in 9999-12-31."
                )
            if kind == "text" and self.has_words:
                rest = as_text(self._without_sentinels(values)).str.strip_chars().drop_nulls()
                if (
                    not rest.cast(pl.Float64, strict=False).has_nulls()
                    and not rest.str.contains(r"^0\d").any()
                ):
                    numeric.append(values.name)
        return self.model_copy(
            update={"numeric": numeric if self.numeric is None else self.numeric}
        )

    def apply(self, columns: Columns, pinned: PinnedInput, warn: Warn) -> dict[str, pl.Series]:
        return {cleaned_name(name): self._cleaned(columns[name]) for name in self.columns}

    def _without_sentinels(self, values: pl.Series) -> pl.Series:
        sentinels, kind = pl.Series(self.values, dtype=pl.String), kind_of(values.dtype)
        if kind == "datetime":
            bad = as_datetime(values).is_in(parse_iso(sentinels).implode())
        else:
            # Compare as normalised text, so that -9.90 matches -9.9, even in a Float32 column.
            if kind == "number":
                numbers = sentinels.cast(pl.Float64, strict=False)
                sentinels = sentinels.append(as_text(numbers))
            bad = as_text(values).is_in(sentinels.implode())
        return values.zip_with(~bad.fill_null(False), values.clear(len(values)))

    def _cleaned(self, values: pl.Series) -> pl.Series:
        values = self._without_sentinels(values)
        if values.name in (self.numeric or ()):
            values = as_number(values)
        if self.min is not None or self.max is not None:
            low, high = (
                (-float("inf") if self.min is None else self.min),
                (float("inf") if self.max is None else self.max),
            )
            numbers = as_number(values)
            values = numbers if kind_of(values.dtype) == "text" else values
            values = values.zip_with(
                numbers.is_between(low, high).fill_null(False), values.clear(len(values))
            )
        return values
