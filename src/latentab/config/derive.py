"""The steps under ``derive``, as the user writes them. ``latentab.derived`` carries them out."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from latentab.base.errors import did_you_mean
from latentab.config.durations import Span, is_negative, span_as_number
from latentab.config.fields import ColumnName, ColumnNames, Names, Section, TablePlace, split_commas
from latentab.config.sections import CsvSettings
from latentab.places.database import DatabasePlace, as_place, is_database

Covers = Literal["auto", "all", "period", "new"]
"""What a source is the authority for. docs/inputs.md explains each value."""
SOURCE_SETTINGS = ("table", "covers", "event_id", "keeps_repeats", "ended")
"""The settings of a step that can change without a new run."""

Function = Literal[
    "count", "recency", "gap", "sum", "mean", "min", "max", "std", "last", "decayed", "trend",
    "distinct", "share", "linked",
]  # fmt: skip


class StepSettings(Section):
    kind: str
    name: str | None = None
    """The prefix of the new columns' names, and the step's name in ``--set derive.NAME.KEY``."""
    enabled: bool = True

    @property
    def title(self) -> str:
        return step_name(vars(self))

    @property
    def label(self) -> str:
        """The name of the step in error messages."""
        return f"derive step {self.title!r}"


class DatedSettings(StepSettings):
    date: ColumnName | None = None
    time_zone: str | None = None


class SourceSettings(StepSettings):
    """A step that reads a side table or a log."""

    table: TablePlace | None = None
    key: ColumnNames = []
    side_key: Names = []
    covers: Covers = "auto"
    csv: CsvSettings = CsvSettings()
    time_zone: str | None = None
    """The zone of the dates and zoneless times that it compares, in either table."""


class MissingSettings(StepSettings):
    columns: Annotated[ColumnNames, Field(min_length=1)]
    values: Names = []
    min: float | None = None
    max: float | None = None
    numeric: Names | None = None
    """The text columns to convert to numbers. By default, those in which only numbers remain."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.values and self.min is None and self.max is None:
            raise ValueError("give values, min or max")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


class DatePartsSettings(DatedSettings):
    parts: Names = []
    categorical: bool = False


class HolidaysSettings(DatedSettings):
    country: str
    region: str | None = None
    region_column: ColumnName | None = None
    aliases: dict[str, str] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.region and self.region_column:
            raise ValueError("give region or region_column, not both")
        return self


class FlagSettings(DatedSettings):
    column: ColumnName
    by: ColumnName | None = None
    until: bool | None = None
    """Whether to count the days until it is next true, too. That needs ``known_in_advance``."""
    revisable: bool | None = None
    """Whether a new row in which the flag is false removes the saved event for its entity and date.

    This is safe only if an entity has at most one row for each date.
    """


class CrossSettings(StepSettings):
    columns: Annotated[ColumnNames, Field(min_length=2)]
    replace: bool = False


class AggregateSettings(StepSettings):
    by: str | None = None
    """The column to group by. It must be the run's group, so that no statistic spans two splits."""
    count: bool = True
    sum: ColumnNames = []
    mean: ColumnNames = []
    min: ColumnNames = []
    max: ColumnNames = []
    std: ColumnNames = []
    band_by: str | None = None
    edges: Annotated[list[float], BeforeValidator(split_commas)] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.band_by) != bool(self.edges):
            raise ValueError("band_by and edges go together: give both or neither")
        if self.edges != sorted(set(self.edges)):
            raise ValueError("edges must rise from each to the next")
        return self


class JoinSettings(SourceSettings):
    kind: str = "join"
    table: TablePlace
    columns: Names = []
    as_of: str | None = None
    """The side table's date column, which says when each of its rows became valid."""
    date: ColumnName | None = None
    lag: timedelta = Field(default=timedelta(0), ge=timedelta(0))
    max_age: timedelta | None = Field(default=None, ge=timedelta(0))

    @model_validator(mode="before")
    @classmethod
    def _durations_have_units(cls, values: Any) -> Any:
        for name in ("lag", "max_age") if isinstance(values, dict) else ():
            if str(values.get(name)).replace(".", "").strip("0").isdigit():
                raise ValueError(f"{name} needs a unit, as in 7d or PT12H")
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.key and not self.as_of:
            raise ValueError("give key, as_of or both")
        if self.side_key and len(self.side_key) != len(self.key):
            raise ValueError("side_key must name as many columns as key")
        if not self.as_of and (self.date or self.lag or self.max_age is not None):
            raise ValueError("date, lag and max_age need as_of")
        if not self.as_of and self.covers == "period":
            raise ValueError("covers: period needs as_of")
        return self


class Bounds(Section):
    """A range of numbers that includes both ends."""

    min: float | None = None
    max: float | None = None


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_texts(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    return [str(each).lower() if isinstance(each, bool) else each for each in _as_list(value)]


class HistorySettings(SourceSettings):
    """Without a ``table``, the events are the table's own earlier rows."""

    time: str | None = None
    """The log's time column."""
    event_id: str | None = None
    keeps_repeats: bool = False
    """Whether events that look delivered twice are separate events."""
    asked: bool = False
    """Marks the step of the log that the run's question is about."""
    ended: bool = False
    """Whether the log is complete although rows are much later, as for a closed study."""
    exact_keys: bool = False
    """Whether the log's keys match only if they are spelled just as the table's are."""
    lag: Span = 0.0
    lookups: list[JoinSettings] = []
    filter: dict[str, Annotated[list[str] | Bounds, BeforeValidator(_as_texts)]] = {}
    columns: Names | None = None
    categorical: Names = []
    windows: Annotated[list[Span], BeforeValidator(lambda v: _as_list(split_commas(v)))] = []
    functions: Annotated[list[Function], BeforeValidator(split_commas)] = []
    select: bool | None = None
    """Whether to keep only the useful columns. By default, yes unless ``functions`` is given."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if is_negative(self.lag):
            raise ValueError("a negative lag would look ahead")
        if any(span_as_number(window) <= 0 for window in self.windows):
            raise ValueError("every window must be longer than zero")
        if self.table is None and (self.side_key or self.lookups or self.event_id):
            raise ValueError("side_key, lookups and event_id need a table")
        if self.asked and (self.side_key or not self.enabled):
            raise ValueError("the question's own log has the key --id, and cannot be disabled")
        return self

    @property
    def selects(self) -> bool:
        return not self.functions if self.select is None else self.select


# Saved versions refer to these names, so a name must never be given to a different step.
KINDS: dict[str, type[StepSettings]] = {
    "missing": MissingSettings,
    "date_parts": DatePartsSettings,
    "holidays": HolidaysSettings,
    "flag": FlagSettings,
    "join": JoinSettings,
    "cross": CrossSettings,
    "aggregate": AggregateSettings,
    "history": HistorySettings,
}


def _of_its_kind(values: Any) -> Any:
    if not isinstance(values, Mapping):
        return values
    if not isinstance(kind := values.get("kind"), str) or kind not in KINDS:
        problem = "needs a kind" if kind is None else f"has the unknown kind {kind!r}"
        raise ValueError(f"it {problem}. {did_you_mean(str(kind or ''), KINDS)}")
    return KINDS[kind].model_validate(values)


# Only what was given is written, since a flag's "by: null" differs from leaving "by" out.
AnyStep = Annotated[
    StepSettings,
    BeforeValidator(_of_its_kind),
    PlainSerializer(lambda step: step.model_dump(mode="json", exclude_unset=True)),
]


def step_name(step: Mapping[str, Any]) -> str:
    """Return a step's ``name``, or else the stem of its ``table``, or else its ``kind``."""
    table = str(as_place(step.get("table")) or "")
    stem = DatabasePlace.parse(table).name if is_database(table) else Path(table).stem
    return str(step.get("name") or stem or step.get("kind"))
