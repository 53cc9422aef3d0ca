"""The ``cross`` step, which combines several columns into one categorical column."""

import polars as pl

from latentab.base.errors import Warn
from latentab.config.derive import (
    CrossSettings,
)
from latentab.data.kinds import as_datetime, as_text
from latentab.data.spelling import normalised
from latentab.derived.base import Columns, Step
from latentab.inputs.pinned import PinnedInput


class Cross(CrossSettings, Step):
    normalises: bool = True
    """Whether space and Unicode form are ignored."""

    @property
    def reads(self) -> list[str]:
        return self.columns

    @property
    def replaces(self) -> list[str]:
        return self.columns if self.replace else []

    def apply(self, columns: Columns, pinned: PinnedInput, warn: Warn) -> dict[str, pl.Series]:
        # The separator is escaped, so that ("a|b", "c") and ("a", "b|c") stay different.
        texts = (
            self._spelled(columns[name]).str.replace_all(r"[|\\]", r"\$0").fill_null("")
            for name in self.columns
        )
        parts = pl.DataFrame({str(i): text for i, text in enumerate(texts)})
        crossed = parts.select(pl.concat_str(pl.all(), separator="|")).to_series()
        return {self.name or "_x_".join(self.columns): crossed}

    def _spelled(self, values: pl.Series) -> pl.Series:
        """Convert to strings. A timestamp gives the same string whatever its unit and time zone."""
        values = as_datetime(values) if values.dtype == pl.Datetime else values
        return normalised(values) if self.normalises else as_text(values)
