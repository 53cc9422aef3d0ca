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
    """The prefix of the new columns, and the step's name in ``--set derive.NAME.KEY``. By default,
    its table's name or its kind."""
    enabled: bool = True
    """False switches the step off."""

    @property
    def title(self) -> str:
        return step_name(vars(self))

    @property
    def label(self) -> str:
        """The name of the step in error messages."""
        return f"derive step {self.title!r}"


class DatedSettings(StepSettings):
    date: ColumnName | None = None
    """The date column. By default, ``time``."""
    time_zone: str | None = None
    """The zone of its calendar days. By default, that of the column in the first run, or UTC."""


class SourceSettings(StepSettings):
    """A step that reads a side table or a log."""

    table: TablePlace | None = None
    """The side table or log, relative to the config."""
    key: ColumnNames = []
    """The columns to match on. For a log, by default the id."""
    side_key: Names = []
    """Their names in that table, if they differ."""
    covers: Covers = "auto"
    """What a delivery replaces."""
    csv: CsvSettings = CsvSettings()
    """How to read it, if it is a CSV file."""
    time_zone: str | None = None
    """The zone of dates, and of times that have none."""


class MissingSettings(StepSettings):
    columns: Annotated[ColumnNames, Field(min_length=1)]
    """The columns to clean."""
    values: Names = []
    """The placeholders that mean missing."""
    min: float | None = None
    """Smaller values are missing."""
    max: float | None = None
    """Larger values are missing."""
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
    """By default all, but no hours for a plain date."""
    categorical: bool = False
    """Whether the calendar fields are categories."""


class HolidaysSettings(DatedSettings):
    country: str
    """An ISO country code."""
    region: str | None = None
    """An ISO subdivision code for all rows."""
    region_column: ColumnName | None = None
    """Or a column of such codes."""
    aliases: dict[str, str] = {}
    """Maps your own spellings to those codes."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.region and self.region_column:
            raise ValueError("give region or region_column, not both")
        return self


class FlagSettings(DatedSettings):
    column: ColumnName
    """The column that marks events."""
    by: ColumnName | None = None
    """Events are counted for each value of this column. By default, the id."""
    until: bool | None = None
    """Whether to count the days until it is next true, too. That needs ``known_in_advance``."""
    revisable: bool | None = None
    """Whether a later row with a false flag removes the saved event. By default, if ``by`` and
    ``date`` are the table's key."""


class CrossSettings(StepSettings):
    columns: Annotated[ColumnNames, Field(min_length=2)]
    """The columns to combine."""
    replace: bool = False
    """Whether they stop being features."""


class AggregateSettings(StepSettings):
    by: str | None = None
    """The column to group by. It must be the run's group, so that no statistic spans two splits."""
    count: bool = True
    """Whether to add the group's size."""
    sum: ColumnNames = []
    """Columns to add up."""
    mean: ColumnNames = []
    """Columns to average."""
    min: ColumnNames = []
    """Columns to take the minimum of."""
    max: ColumnNames = []
    """The same for the maximum."""
    std: ColumnNames = []
    """And for the standard deviation."""
    band_by: str | None = None
    """A numeric column, for whose ranges all this is computed separately."""
    edges: Annotated[list[float], BeforeValidator(split_commas)] = []
    """The ends of those ranges."""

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
    """The columns to add. By default, all the others."""
    as_of: str | None = None
    """The side table's date column. A row then gets the latest side row that is not later than its
    own date."""
    date: ColumnName | None = None
    """The row's date column. By default, ``time``."""
    lag: timedelta = Field(default=timedelta(0), ge=timedelta(0))
    """How much older the side row must be."""
    max_age: timedelta | None = Field(default=None, ge=timedelta(0))
    """How much older it may be."""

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
    """When each event became known. By default the log's only date column, or the one named like
    ``time``."""
    event_id: str | None = None
    """The column that identifies an event. A later delivery with the same id replaces it."""
    keeps_repeats: bool = False
    """Whether events that look delivered twice are separate events."""
    asked: bool = False
    """latentab sets this on the step of a question's own log."""
    ended: bool = False
    """Whether the log is meant to have stopped."""
    exact_keys: bool = False
    """Whether the log's keys match only if they are spelled just as the table's are."""
    lag: Span = 0.0
    """How long an event takes to reach the log. More recent events do not count."""
    lookups: list[JoinSettings] = []
    """Tables to join to the events, each with the settings of a join."""
    filter: dict[str, Annotated[list[str] | Bounds, BeforeValidator(_as_texts)]] = {}
    """Maps a column to the value, values, or ``min`` and ``max`` of the events that count."""
    columns: Names | None = None
    """The columns to summarise. By default, the first 40 with numbers or text. A nested field is
    named as in ``properties_amount``."""
    categorical: Names = []
    """Categories besides text, and integers whose names end in ``id``, ``key`` or ``code``."""
    windows: Annotated[list[Span], BeforeValidator(lambda v: _as_list(split_commas(v)))] = []
    """Lengths of time. By default three to six round ones that suit the data."""
    functions: Annotated[list[Function], BeforeValidator(split_commas)] = []
    """By default, all."""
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
