"""What a model should warn of in new rows: it gives an answer, but the answer may be wrong."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from latentab.base.errors import quoted
from latentab.data.kinds import as_text
from latentab.data.spelling import zone_note
from latentab.encoders.inputs import UNSEEN, Inputs
from latentab.preprocessing.columns import Columns

_MAX_NAMED = 3


@dataclass
class Doubts:
    """The findings in one batch of rows or, after ``add``, in several."""

    n_rows: int = 0
    n_unseen: int = 0
    unseen: dict[str, str] = field(default_factory=dict)
    """For each column with categories that the model does not know, one of them."""
    outside: dict[str, tuple[int, float, float]] = field(default_factory=dict)
    """For each column with values far outside its training range: how many, and its range now."""
    zones: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Columns, rows: pl.DataFrame, typed: Inputs) -> Self:
        is_unseen, is_far = typed.codes == UNSEEN, columns.far_outside(typed)
        found = cls(len(typed), int(is_unseen.any(axis=1).sum()))
        for position in np.flatnonzero(is_unseen.any(axis=0)):
            values = rows.get_column(typed.category_names[position])
            first = values.slice(int(is_unseen[:, position].argmax()), 1)
            found.unseen[values.name] = quoted(as_text(first))
        for position in np.flatnonzero(is_far.any(axis=0)):
            column, numbers = columns.columns[typed.sources[position]], typed.numbers[:, position]
            ends = (
                float(end(numbers)) * column.scale + column.offset for end in (np.nanmin, np.nanmax)
            )
            found.outside[column.name] = int(is_far[:, position].sum()), next(ends), next(ends)
        for column in columns.columns:
            if column.dtype.startswith("Datetime") and (
                note := zone_note(rows.get_column(column.name), column.dtype)
            ):
                found.zones[column.name] = note
        return found

    def add(self, other: "Doubts") -> None:
        self.n_rows, self.n_unseen = self.n_rows + other.n_rows, self.n_unseen + other.n_unseen
        self.unseen, self.zones = self.unseen | other.unseen, self.zones | other.zones
        for name, (count, low, high) in other.outside.items():
            before, least, most = self.outside.get(name, (0, low, high))
            self.outside[name] = before + count, min(low, least), max(high, most)

    def messages(self, columns: Columns, label: str) -> list[str]:
        """``label`` is what the messages call the model."""
        found = list(self.zones.values())
        if self.unseen:
            examples = [f"{value} in {name!r}" for name, value in self.unseen.items()]
            found.append(
                f"{self.n_unseen:,} of {self.n_rows:,} rows have a category that {label} does not "
                f"know, such as {', '.join(examples[:_MAX_NAMED])}. All such values of a column "
                "are treated alike."
            )
        ranges = {c.name: c.extent for c in columns.columns if c.name in self.outside and c.extent}
        for name, (count, low, high) in list(self.outside.items())[:_MAX_NAMED]:
            found.append(
                f"column {name!r} is far outside its training range in {count:,} of "
                f"{self.n_rows:,} rows: it goes from {low:.6g} to {high:.6g}, and went from "
                f"{ranges[name][0]:.6g} to {ranges[name][1]:.6g}. Check that its unit is the same."
            )
        if rest := list(self.outside)[_MAX_NAMED:]:
            found.append(f"{len(rest):,} more columns are far outside theirs: {quoted(rest)}.")
        return found
