"""The ``cross`` step, which combines several columns into one categorical column."""

from typing import Annotated, Self

import polars as pl
from pydantic import Field

from latentab.config import ColumnNames, RunConfig
from latentab.data.kinds import as_datetime, as_text
from latentab.data.spelling import folded
from latentab.derived.base import Columns, Step, Warn


class Cross(Step):
    columns: Annotated[ColumnNames, Field(min_length=2)]
    replace: bool = False
    folds: bool = False
    """Whether space and Unicode form are ignored. Only steps saved in formats 1 and 2 do not."""

    def resolved(self, config: RunConfig, columns: Columns) -> Self:
        return self.model_copy(update={"folds": True})

    @property
    def reads(self) -> list[str]:
        return self.columns

    @property
    def replaces(self) -> list[str]:
        return self.columns if self.replace else []

    def apply(self, columns: Columns, reference: pl.DataFrame, warn: Warn) -> dict[str, pl.Series]:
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
        return folded(values) if self.folds else as_text(values)
