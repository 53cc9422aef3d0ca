"""A history step with every default filled in. A version stores this, so it needs no config."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import polars as pl

from latentab.config.derive import SOURCE_SETTINGS, Bounds, HistorySettings
from latentab.config.fields import Section
from latentab.config.question import Question
from latentab.data.clock import DAY, Clock
from latentab.data.keys import Fold
from latentab.data.kinds import as_number, as_text, kind_of
from latentab.data.spelling import normalised, respelled
from latentab.derived.history.label import Label
from latentab.derived.join import Join
from latentab.inputs.description import Input, folded_key, in_ticks, joined_key
from latentab.readers.source import Source, blaming

Role = Literal["number", "category"]
# A column of truth values becomes one of numbers if some delivery has it as 0 and 1.
_TRUTHS = {"boolean": {"true": "true", "false": "false"}, "number": {"true": "1", "false": "0"}}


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
    link: str | None = None
    """A category through which the events of all entities are reached; see ``links.py``."""
    of_each: bool = False
    """Whether the link is followed from each event in the window, and not only from the last."""
    quick: bool = False
    """Whether it is one of the counts, sums, means and recencies that an analyst tries first."""
    essential: bool = False
    """Whether a question's report needs it, so that it is always kept."""


class Definition(Section):
    settings: HistorySettings
    """With the name, the key and the time filled in."""
    lookups: list[Join] = []
    prefix: str
    row_time: str
    row_id: str | None
    numeric_time: bool
    clock: Clock = Clock()
    key_folds: list[list[Fold]] = []
    inputs: dict[str, Role]
    """The events' columns that are summarised."""
    target: str | None = None
    """The input that is the run's target, and so is known only after ``label_delay``."""
    label_delay: float = 0
    question: Question | None = None
    label_columns: list[str] = []
    """The events' columns that the question's label reads."""
    features: list[Feature] = []
    normalises: bool = True
    """Whether space and Unicode form are ignored in categories."""

    @property
    def name(self) -> str:
        return str(self.settings.name)

    @property
    def label(self) -> str:
        return self.settings.label

    @property
    def is_own_past(self) -> bool:
        return self.settings.table is None

    @property
    def reads(self) -> list[str]:
        """The columns that every row must have."""
        own = (self.row_id, *self.settings.filter) if self.is_own_past else ()
        return [*self.settings.key, self.row_time, *filter(None, own)]

    @property
    def input(self) -> Input:
        own = self.settings
        shared: dict[str, Any] = {
            "key": own.side_key or own.key,
            "row_keys": own.key,
            "numeric_time": self.numeric_time,
            "clock": self.clock,
        }
        if self.is_own_past:
            rows: dict[str, Any] = {
                "name": self.prefix,
                "time": self.row_time,
                "row_id": self.row_id,
            }
            return Input(role="rows", columns=list(self.inputs), **shared, **rows)
        made = {f"{lookup.name}_{name}" for lookup in self.lookups for name in lookup.columns}
        keys = [name for lookup in self.lookups for name in lookup.key]
        dates = [each.date for each in self.lookups if each.date not in (None, own.time)]
        asked = [name for name in self.label_columns if name != own.time]
        read = dict.fromkeys((*self.inputs, *own.filter, *keys, *dates, *asked))
        return Input(
            **own.model_dump(include={"name", "time", "csv", *SOURCE_SETTINGS}),
            **shared,
            role="log",
            folds=self.key_folds,
            columns=[name for name in read if name not in made],
            codes=[*keys, *own.categorical],
        )

    @property
    def all_inputs(self) -> list[Input]:
        """Its log, and then its lookups."""
        in_rows = dict(zip(self.settings.side_key, self.settings.key, strict=False))
        changes = (
            {
                "name": f"{self.name}.{lookup.name}",
                "row_keys": [in_rows.get(name, name) for name in lookup.key],
                "keeps_editions": not lookup.as_of,
            }
            for lookup in self.lookups
        )
        pairs = zip(self.lookups, changes, strict=True)
        return [self.input, *(lookup.input.model_copy(update=own) for lookup, own in pairs)]

    @property
    def lag(self) -> float:
        return in_ticks(self.settings.lag)

    @property
    def day(self) -> float:
        """The unit, in ticks, of the columns that hold a length of time."""
        return 1 if self.numeric_time else DAY

    def keeping(self, features: list[Feature]) -> "Definition":
        """Return the step with only these features, and only the inputs that they need."""
        used = {name for feature in features for name in (feature.column, feature.link)}
        inputs = {name: role for name, role in self.inputs.items() if name in used}
        return self.model_copy(update={"features": features, "inputs": inputs})

    def read_by(self, feature: Feature) -> list[str]:
        own = (
            self.label_columns
            if feature.function == "last_time"
            else [feature.column, feature.link]
        )
        return list(filter(None, own)) or [str(self.settings.time)]

    def name_of(self, function: str, has_window: bool = False) -> str | None:
        """Return the name of a quick column that counts or dates the events."""
        quick = (f for f in self.features if f.quick and (f.window is not None) == has_window)
        return next((f.name for f in quick if f.function == function), None)

    def slot(self, column: str) -> str:
        """Return a name for an input that can clash with no other."""
        return f"value_{list(self.inputs).index(column)}"

    def slots(self, columns: Mapping[str, pl.Series], n_rows: int) -> dict[str, pl.Series]:
        """Convert the summarised columns. An infinite number, or an absent column, is null."""
        converted = {}
        for name, role in self.inputs.items():
            values = (columns[name] if name in columns else pl.Series([None]).clear(n_rows)).alias(
                name
            )
            if role == "number":
                values = as_number(values)
                if not math.isfinite(values.sum()):
                    values = values.set(values.is_infinite().fill_null(False), None)
            else:
                values = normalised(values) if self.normalises else as_text(values)
            converted[self.slot(name)] = values
        return converted

    def for_label(self, columns: Mapping[str, pl.Series], at: pl.Series) -> dict[str, pl.Series]:
        """Convert the columns that the label reads. Times are as a clock on the wall shows them."""

        def converted(name: str) -> pl.Series:
            if name == self.settings.time:
                wall = pl.Series(self.clock.wall(at.to_numpy()))
                return at if self.numeric_time else wall.cast(pl.Int64).cast(pl.Datetime("us"))
            values = columns[name] if name in columns else pl.Series([None]).clear(len(at))
            if kind_of(values.dtype) == "text":
                return normalised(values)
            if getattr(values.dtype, "time_zone", None):
                local = values.dt.convert_time_zone(self.clock.zone or "UTC")
                return local.dt.replace_time_zone(None)
            return values.fill_nan(None) if values.dtype.is_float() else values

        return {f"asked_{i}": converted(name) for i, name in enumerate(self.label_columns)}

    def answers(self, events: pl.DataFrame, start: np.ndarray, stop: np.ndarray) -> pl.Series:
        """Return the question's label for each range of the events."""
        assert self.question is not None
        own = [events[f"asked_{i}"].alias(name) for i, name in enumerate(self.label_columns)]
        label = Label.parse(self.question.label, self.label_columns)
        return label.over(pl.DataFrame(own), start, stop)

    def keeps(self, columns: Mapping[str, pl.Series]) -> pl.Expr:
        """Return a mask of the events that pass the filter."""
        kept = pl.lit(True)
        for name, wanted in self.settings.filter.items():
            if isinstance(wanted, Bounds):
                numbers = as_number(columns[name])
                kept &= True if wanted.min is None else numbers >= wanted.min
                kept &= True if wanted.max is None else numbers <= wanted.max
            else:
                words = _TRUTHS.get(kind_of(columns[name].dtype), {})
                levels = pl.Series([words.get(v.lower(), v) for v in wanted], dtype=pl.String)
                kept &= respelled(columns[name], levels).is_in(levels.implode())
        return kept

    def placed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the ``key`` and the time ``at`` of the table's rows."""
        key = joined_key([rows.get_column(name) for name in self.settings.key])
        times = self.clock.ticks(rows.get_column(self.row_time), self.numeric_time)
        return pl.DataFrame([folded_key(key, self.key_folds), times])

    def place(self, rows: Source) -> pl.DataFrame:
        with blaming(rows.label):
            return self.placed(rows.read([*self.settings.key, self.row_time]))

    def keys_of(self, rows: Source) -> pl.Series:
        """Return the rows' distinct keys, folded."""
        distinct = rows.read(self.settings.key).unique()
        return folded_key(joined_key(distinct.get_columns()), self.key_folds)
