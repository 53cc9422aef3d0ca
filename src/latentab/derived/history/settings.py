"""The settings of a ``history`` step, as the user writes them. docs/history.md describes them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from latentab.config import ColumnNames, CsvSettings, Names, Section, split_commas
from latentab.derived.join import Join
from latentab.durations import Span, is_negative, span_as_number

Function = Literal[
    "count",
    "recency",
    "gap",
    "sum",
    "mean",
    "min",
    "max",
    "std",
    "last",
    "decayed",
    "trend",
    "distinct",
    "share",
]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_texts(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    return [str(each).lower() if isinstance(each, bool) else each for each in _as_list(value)]


def _as_joins(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return [{"kind": "join", **each} if isinstance(each, dict) else each for each in value]


class Bounds(Section):
    """A range of numbers that includes both ends."""

    min: float | None = None
    max: float | None = None


class HistorySettings(Section):
    kind: Literal["history"]
    name: str | None = None
    enabled: bool = True
    table: str | None = None
    """The event log. Without one, the events are the table's own earlier rows."""
    key: ColumnNames = []
    side_key: Names = []
    time: str | None = None
    """The log's time column."""
    lag: Span = 0.0
    lookups: Annotated[list[Join], BeforeValidator(_as_joins)] = []
    filter: dict[str, Annotated[list[str] | Bounds, BeforeValidator(_as_texts)]] = {}
    columns: Names | None = None
    categorical: Names = []
    windows: Annotated[list[Span], BeforeValidator(lambda v: _as_list(split_commas(v)))] = []
    functions: Annotated[list[Function], BeforeValidator(split_commas)] = []
    select: bool | None = None
    """Whether to keep only the useful columns. By default, yes unless ``functions`` is given."""
    csv: CsvSettings = CsvSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if is_negative(self.lag):
            raise ValueError("a negative lag would look ahead")
        if any(span_as_number(window) <= 0 for window in self.windows):
            raise ValueError("every window must be longer than zero")
        if self.table is None and (self.side_key or self.lookups):
            raise ValueError("side_key and lookups need a table")
        return self

    @property
    def selects(self) -> bool:
        return not self.functions if self.select is None else self.select
