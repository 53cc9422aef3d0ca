"""The typed view of a table: numbers with NaN for missing values, and categories as codes.

A date or a free-text column becomes several numbers. The tree models and most encoders take this
view directly. ReConTab and VIME take the scaled view, which is computed from it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.config import Learning, Roles
from latentab.data.identity import row_hashes
from latentab.data.kinds import as_datetime, as_number, as_text
from latentab.data.magnitudes import finite_values, rescaled, rescaling
from latentab.data.spelling import in_own_type, normalised, respelled
from latentab.derived import left_out_names
from latentab.encoders.inputs import FIRST_LEVEL, MISSING, UNSEEN, Inputs
from latentab.preprocessing.text import TextEncoder
from latentab.preprocessing.treatment import Role, treatments

# After rescaling, values are clipped to this size, since the square of a much larger one overflows
# float32. Such values are almost always placeholders or errors.
_LARGEST = 1e18
_DATE_PARTS = ("days", "month", "day", "weekday", "hour")


@dataclass(frozen=True)
class Column:
    """The fitted conversion of one column. It does not change, whatever later rows contain."""

    name: str
    role: Role
    dtype: str
    """The name of the column's polars type at fit time."""
    offset: float = 0.0
    """Subtracted in float64, so that large values such as Unix times keep their precision."""
    levels: tuple[str, ...] = ()
    """The categories of a categorical column, most frequent first."""
    parts: tuple[str, ...] = ()
    """The parts of a date column that are used as features."""
    time_zone: str | None = None
    text: TextEncoder | None = None
    scale: float = 1.0
    extent: tuple[float, float] | None = None
    """A number's smallest and largest value in training."""
    normalises: bool = False
    """Whether free text is put in one Unicode form first."""
    clips: bool = False
    """Whether a number is clipped to the range of a float32 before it is shifted, not after."""

    @property
    def n_numbers(self) -> int:
        """How many numeric features this column becomes. It is 0 for a categorical column."""
        if self.text:
            return self.text.size
        return len(self.parts) or int(self.role == "number")

    @cached_property
    def level_codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels, FIRST_LEVEL)}

    def canonical(self, values: pl.Series) -> pl.Series:
        """Convert the values to the standard type for the column's role, for comparison."""
        if self.role == "category":
            return respelled(values, self._known, self.dtype)
        if self.role == "text":
            return as_text(values)
        if self.role == "number":
            return as_number(in_own_type(values, self.dtype))
        return self._dates(values)

    def numbers(self, values: pl.Series) -> list[np.ndarray]:
        """Return the numeric features of a number, date or text column, as one array each."""
        if self.text:
            return list(self.text.transform(normalised(values) if self.normalises else values).T)
        if self.role == "datetime":
            parts = _date_parts(self._dates(values), self.time_zone)
            return [parts[part] - (self.offset if part == "days" else 0) for part in self.parts]
        if not values.dtype.is_numeric():
            values = in_own_type(values, self.dtype)
        if self.clips:
            return [_finite(rescaled(values, 0, 1)) - self.offset]
        return [_finite(rescaled(values, self.offset, self.scale))]

    def codes(self, values: pl.Series) -> np.ndarray:
        """Return the integer codes of a categorical column."""
        known = range(FIRST_LEVEL, FIRST_LEVEL + len(self.levels))
        codes = self.canonical(values).replace_strict(
            [None, *self.levels], [MISSING, *known], default=UNSEEN, return_dtype=pl.Int32
        )
        return codes.to_numpy()

    @cached_property
    def _known(self) -> pl.Series:
        return pl.Series(self.levels, dtype=pl.String)

    def to_json(self) -> dict[str, Any]:
        stored = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "text"}
        return {**stored, "text": self.text.to_json()} if self.text else stored

    @classmethod
    def from_json(cls, stored: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        typed = {
            key: tuple(stored[key])
            for key in ("levels", "parts", "extent")
            if stored.get(key) is not None
        }
        text = TextEncoder.from_json(stored["text"], arrays) if "text" in stored else None
        return cls(**{**stored, **typed, "text": text})

    def _dates(self, values: pl.Series) -> pl.Series:
        try:
            return as_datetime(in_own_type(values, self.dtype))
        except InputError as error:
            if not self.dtype.startswith(("String", "Categorical", "Enum")):
                raise
            raise InputError(
                f"{error} The column contained only dates in training. Make the other values "
                "null, or train again with the column in --categorical."
            ) from error


@dataclass(frozen=True)
class Columns:
    """The fitted conversion of all feature columns to the typed view."""

    columns: tuple[Column, ...]
    dropped: dict[str, str]
    """The columns that cannot be used as features, each with the reason."""

    @classmethod
    def fit(
        cls, train: pl.DataFrame, config: Learning, barred: Mapping[str, str] | None = None
    ) -> Self:
        """``barred`` has columns that must not be used, each with the reason."""
        columns, dropped = [], dict(barred or {})
        names = [name for name in feature_names(train.columns, config) if name not in dropped]
        for name, found in treatments(train, names, config).items():
            if found.role:
                columns.append(_fit_column(train.get_column(name), found.role, config))
            else:
                dropped[name] = found.why
        if not columns:
            causes = quoted(f"{name}: {cause}" for name, cause in dropped.items())
            raise InputError(f"no column is left to use as a feature. {causes}")
        return cls(tuple(columns), dropped)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def types(self) -> dict[str, str]:
        return {column.name: column.dtype for column in self.columns}

    @cached_property
    def categories(self) -> list[Column]:
        return [column for column in self.columns if column.role == "category"]

    @cached_property
    def texts(self) -> list[Column]:
        return [column for column in self.columns if column.role == "text"]

    @cached_property
    def number_sources(self) -> list[int]:
        """For each numeric feature, the position of the column that it comes from."""
        return [i for i, column in enumerate(self.columns) for _ in range(column.n_numbers)]

    @cached_property
    def category_sources(self) -> list[int]:
        """For each categorical feature, the position of the column that it comes from."""
        return [i for i, column in enumerate(self.columns) if column.role == "category"]

    def transform(self, frame: pl.DataFrame) -> Inputs:
        numbers: list[np.ndarray] = []
        codes: list[np.ndarray] = []
        for column, values in self._pairs(frame):
            if column.role == "category":
                codes.append(column.codes(values))
            else:
                numbers += column.numbers(values)
        return self.inputs(numbers, codes, len(frame))

    def inputs(self, numbers: Sequence[Any], codes: Sequence[Any], n_rows: int) -> Inputs:
        """Gather each feature's values."""
        return Inputs(
            numbers=_matrix(numbers, n_rows, np.float32),
            codes=_matrix(codes, n_rows, np.int32),
            cardinalities=tuple(FIRST_LEVEL + len(column.levels) for column in self.categories),
            sources=tuple(self.number_sources),
            category_names=tuple(column.name for column in self.categories),
        )

    def far_outside(self, typed: Inputs) -> np.ndarray:
        """Return a mask of the numbers that are further from the training range than it is wide."""
        return (typed.numbers < self._limits[0]) | (typed.numbers > self._limits[1])

    @cached_property
    def _limits(self) -> np.ndarray:
        limits = np.tile([[-np.inf], [np.inf]], len(self.number_sources))
        for position, column in enumerate(self.columns[i] for i in self.number_sources):
            if column.extent and column.dtype != "Boolean":
                low, high = ((end - column.offset) / column.scale for end in column.extent)
                limits[:, position] = 2 * low - high, 2 * high - low
        return limits

    def hashes(self, frame: pl.DataFrame) -> np.ndarray:
        """Hash each row's feature values. Equal values hash alike even if their types differ."""
        return row_hashes(pl.DataFrame([c.canonical(values) for c, values in self._pairs(frame)]))

    def to_json(self) -> dict[str, Any]:
        return {"columns": [column.to_json() for column in self.columns], "dropped": self.dropped}

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the text encoders' arrays, which ``to_json`` omits, keyed as ``POSITION.NAME``."""
        return {
            f"{position}.{name}": array
            for position, column in enumerate(self.columns)
            if column.text
            for name, array in column.text.arrays().items()
        }

    @classmethod
    def from_json(
        cls, stored: dict[str, Any], arrays: Mapping[str, np.ndarray] | None = None
    ) -> Self:
        own: dict[int, dict[str, np.ndarray]] = {}
        for key, array in (arrays or {}).items():
            position, _, name = key.partition(".")
            own.setdefault(int(position), {})[name] = array
        columns = (Column.from_json(c, own.get(i, {})) for i, c in enumerate(stored["columns"]))
        return cls(tuple(columns), stored["dropped"])

    def _pairs(self, frame: pl.DataFrame) -> list[tuple[Column, pl.Series]]:
        given = {values.name: values for values in frame}
        if missing := [name for name in self.names if name not in given]:
            raise InputError(
                f"the encoder needs {len(missing)} missing columns: {quoted(missing)}."
            )
        return [(column, given[column.name]) for column in self.columns]


def feature_names(names: list[str], config: Roles) -> list[str]:
    """Return the names of the columns that may be used as features."""
    left_out = left_out_names(config)
    # pandas saves an unnamed index under such a name. If the table was sorted, for example by its
    # target, the row numbers would leak that order.
    return [
        name for name in names if name not in left_out and not name.startswith("__index_level_")
    ]


def _fit_column(values: pl.Series, role: Role, config: Learning) -> Column:
    name, dtype = values.name, str(values.dtype)
    if role == "number":
        finite = finite_values(values)
        (offset, scale), low, high = rescaling(finite), finite.min().item(), finite.max().item()
        # Otherwise, the end of the range that is nearest to 0 keeps the most digits.
        offset = offset or min(max(0.0, low), high)
        return Column(name, role, dtype, offset, scale=scale, extent=(low, high))
    if role == "datetime":
        zone = getattr(values.dtype, "time_zone", None)
        parts = _date_parts(as_datetime(values).drop_nulls(), zone)
        varying = tuple(part for part in _DATE_PARTS if part == "days" or np.ptp(parts[part]))
        offset = float(np.median(parts["days"]))
        return Column(name, role, dtype, offset, parts=varying, time_zone=zone)
    if role == "text" and (text := TextEncoder.fit(normalised(values), config.text, config.seed)):
        return Column(name, role, dtype, text=text, normalises=True)
    counts = normalised(values).drop_nulls().rename("level").value_counts()
    commonest = counts.lazy().sort(["count", "level"], descending=[True, False])
    kept = commonest.head(config.preparation.max_categories).collect()  # sorts only those
    return Column(name, "category", dtype, levels=tuple(kept["level"]))


def _finite(numbers: np.ndarray) -> np.ndarray:
    """Return the numbers with infinities made NaN and extreme values clipped."""
    return np.where(np.isfinite(numbers), np.clip(numbers, -_LARGEST, _LARGEST), np.nan)


def _date_parts(utc: pl.Series, time_zone: str | None) -> dict[str, np.ndarray]:
    """Split UTC times into numeric parts, using the calendar of the given time zone."""
    local = utc.dt.replace_time_zone("UTC").dt.convert_time_zone(time_zone) if time_zone else utc
    wall = (local.dt.replace_time_zone(None) if time_zone else local).to_numpy()
    days, months = wall.astype("datetime64[D]"), wall.astype("datetime64[M]")
    hours, minutes = np.divmod((wall.astype("datetime64[m]") - days).astype(np.int64), 60)
    parts = (
        utc.cast(pl.Float64).to_numpy() / 86_400e6,
        months.astype(np.int64) % 12 + 1,
        (days - months).astype(np.int64) + 1,
        (days.astype(np.int64) + 3) % 7 + 1,
        hours + minutes / 60,
    )
    return {n: np.where(np.isnat(wall), np.nan, p) for n, p in zip(_DATE_PARTS, parts, strict=True)}


def _matrix(columns: Sequence[Any], n_rows: int, dtype: type) -> np.ndarray:
    matrix: np.ndarray = np.empty((n_rows, len(columns)), dtype)
    for position, column in enumerate(columns):
        matrix[:, position] = column
    return matrix
