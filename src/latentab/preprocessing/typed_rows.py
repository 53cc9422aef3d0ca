"""Turning a pandas or polars frame into a model's inputs.

For a few rows, polars' cost for each call would be most of the time. So their plain numbers, and
their categories that are spelled exactly as in training, are converted in Python.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from latentab.data.identity import plain_hashes, row_hashes
from latentab.encoders.inputs import MISSING, Inputs
from latentab.preprocessing.columns import Column, Columns
from latentab.preprocessing.doubts import Doubts
from latentab.readers.frames import Table, as_frame, cells_of

_FEW = 16
_EXACT, _EMPTY = 2**52, pl.DataFrame()


@dataclass(frozen=True)
class TypedRows:
    columns: Columns
    typed: Inputs
    plain: dict[str, list[Any]]
    """The columns that took the shortcut, as floats, text and None."""
    others: pl.DataFrame

    @classmethod
    def read(cls, columns: Columns, table: Table, names: Sequence[str]) -> Self:
        """``names`` are those of the table's columns."""
        is_whole = len(distinct := set(names)) == len(names) and distinct.issuperset(columns.names)
        if not (is_whole and 0 < len(table) <= _FEW):
            frame = as_frame(table, names, set(columns.names))
            return cls(columns, columns.transform(frame), {}, frame)
        cells = dict(zip(names, cells_of(table), strict=True))
        numbers: list[Any] = []
        codes: list[Any] = []
        plain, others = {}, []
        for column in columns.columns:
            if (values := _plain(column, cells[column.name])) is None:
                others.append(whole := as_frame(table, names, [column.name]).to_series())
                if column.role == "category":
                    codes.append(column.codes(whole))
                else:
                    numbers += column.numbers(whole)
            elif column.role == "category":
                plain[column.name] = values
                codes.append([MISSING if v is None else column.level_codes[v] for v in values])
            else:
                plain[column.name] = values
                numbers.append([math.nan if v is None else v - column.offset for v in values])
        typed = columns.inputs(numbers, codes, len(table))
        return cls(columns, typed, plain, pl.DataFrame(others) if others else _EMPTY)

    def hashes(self) -> np.ndarray:
        """Return what ``Columns.hashes`` would."""
        if not self.plain:
            return self.columns.hashes(self.others)
        total = plain_hashes(self.plain, len(self.typed))
        if own := [c for c in self.columns.columns if c.name not in self.plain]:
            total += row_hashes(pl.DataFrame([c.canonical(self.others[c.name]) for c in own]))
        return total

    def doubts(self) -> Doubts:
        return Doubts.of(self.columns, self.others, self.typed)


def _plain(column: Column, values: Sequence[Any]) -> list[Any] | None:
    found: list[Any] = []
    for value in values:
        kind = type(value)
        if value is None or (kind is float and value != value):
            found.append(None)
        elif column.role == "number" and kind in (float, int, bool) and abs(value) < _EXACT:
            found.append(float(value))
        elif kind in (str, int) and str(value) in column.level_codes:
            found.append(str(value))
        else:
            return None
    is_usual = column.role == "number" and column.scale == 1 and abs(column.offset) < _EXACT
    is_category = column.role == "category" and not column.dtype.startswith("Date")
    return found if is_usual or is_category else None
