"""A shortcut for a few rows, for which polars' cost for each call would be most of the time.

It takes only values that need no interpreting: plain numbers, and categories that are spelled
exactly as in training. A column with anything else goes through ``Column``, as in any table.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from latentab.data.identity import plain_hashes, row_hashes
from latentab.encoders.inputs import MISSING, Inputs
from latentab.preprocessing.columns import Column, Columns
from latentab.preprocessing.doubts import Doubts

MAX_ROWS = 16
_EXACT, _EMPTY = 2**52, pl.DataFrame()


@dataclass(frozen=True)
class FewRows:
    columns: Columns
    typed: Inputs
    plain: dict[str, list[Any]]
    """The columns that took the shortcut, as floats, text and None."""
    others: pl.DataFrame

    @classmethod
    def read(
        cls,
        columns: Columns,
        cells: Mapping[str, Sequence[Any]],
        series: Callable[[str], pl.Series],
    ) -> "FewRows":
        """``cells`` has each column's values as Python objects, and ``series`` gives it whole."""
        numbers: list[Any] = []
        codes: list[Any] = []
        plain, others = {}, []
        for column in columns.columns:
            if (values := _plain(column, cells[column.name])) is None:
                others.append(whole := series(column.name))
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
        n_rows = len(cells[columns.names[0]])
        return cls(
            columns,
            columns.inputs(numbers, codes, n_rows),
            plain,
            pl.DataFrame(others) if others else _EMPTY,
        )

    def hashes(self) -> np.ndarray:
        """Return what ``Columns.hashes`` would."""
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
