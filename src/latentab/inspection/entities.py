"""Noticing that one entity, such as a customer, has many rows, which a random split would part."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from latentab.config import Roles
from latentab.data.kinds import as_text, kind_of, parse_iso
from latentab.readers.source import Source, blaming

_MIN_ENTITIES, _MIN_ROWS_EACH = 20, 1.5
_MAX_CANDIDATES, _MAX_TIME_COLUMNS, _MAX_SAMPLES = 50, 5, 3
# A panel has a row for at least this share of all pairs of an entity and a time.
_MIN_PANEL_DENSITY, _MIN_PANEL_ENTITIES = 0.3, 50
# Ids with more rows each than this, such as a shop's or a product's, are usually meant as features.
_MAX_ROWS_EACH = 30
_ENTITY_WORDS = {"customer", "user", "client", "patient", "account", "member", "subject", "person"}
_ID_WORDS = {"id", "key", "uuid", "guid"}
_TIME_WORDS = {"time", "timestamp", "date", "day", "week", "month", "quarter", "year", "period"}
LABEL_DELAY = (
    "An id repeats over time, so label_delay is needed: how long after a row's time is its label "
    "known? Without it, models learn from labels that overlap those that they are tested on. For "
    "a label about the next four weeks: --set label_delay=28d. If it is known at once, give 0."
)


@dataclass(frozen=True)
class RepeatedEntity:
    """A column whose values each have many rows, and the options that would split them safely."""

    column: str
    rows_each: float
    time: str | None
    """A column that tells each entity's rows apart in time, if there is one."""
    is_id: bool
    """Whether the column was given as ``--id``."""

    @property
    def setting(self) -> str:
        """The setting that ``column`` belongs under."""
        return "id" if self.time else "group"

    @property
    def evidence(self) -> str:
        apart = f", each with its own {self.time!r}" if self.time else ""
        return f"a value has about {self.rows_each:.0f} rows{apart}"

    @property
    def flags(self) -> str:
        given = [(self.setting, self.column), *([("time", self.time)] if self.time else [])]
        # A value that starts with a dash would be taken for an option.
        return " ".join(f"--{k}{'=' if v[0] == '-' else ' '}{shlex.quote(v)}" for k, v in given)

    @property
    def sentence(self) -> str:
        if self.time:
            remedy = "To test on later dates"
        else:
            remedy = "To keep each on one side" + ", use this in place of --id" * self.is_id
        return (
            f"{self.column!r} {'names' if self.is_id else 'may name'} an entity with many rows: "
            f"{self.evidence}. A random split would test on entities that were trained on. "
            f"{remedy}: {self.flags}"
        )


def find_repeated_entity(source: Source, config: Roles) -> RepeatedEntity | None:
    """Return the likeliest such column, unless the config already says how to split.

    The id column is checked if there is one. Otherwise a column must be named like an id, or
    form a panel with a time column: many entities, each seen once at most of the times.
    """
    if config.time or config.split.column or (config.group and not config.id):
        return None
    found = (_find_in(sample, config) for sample in _samples(source, config))
    return next(filter(None, found), None)


def lacks_label_delay(source: Source, config: Roles, entity: RepeatedEntity | None) -> bool:
    """Whether an id repeats over time, so that one row's label may tell of the next row's."""
    if not config.target or config.label_delay is not None:
        return False
    if not (config.time and (name := config.id or config.group)):
        return bool(entity and entity.time)
    with blaming(source.label):
        pairs = source.read([name, config.time]).drop_nulls().unique()
    return not pairs.to_series().is_unique().all()


def _samples(source: Source, config: Roles) -> Iterator[pl.DataFrame]:
    """Yield the table's first batch, and for a longer table all rows of some of its ids.

    In a long table that is sorted by date, no id need repeat within the first batch.
    """
    if source.n_rows > source.batch_rows:
        one_in = -(-source.n_rows // source.batch_rows)
        positions = [
            position
            for position, (name, dtype) in enumerate(source.schema.items())
            if (name == config.id if config.id else is_named_like_an_id(name))
            and not dtype.is_nested()
        ]
        for position in positions[:_MAX_SAMPLES]:
            some = source.rows.filter(pl.nth(position).hash(0) % one_in == 0)
            with blaming(source.label):
                sample = some.head(2 * source.batch_rows).collect(engine="streaming")
            yield sample
    yield next(source.batches())


def _find_in(frame: pl.DataFrame, config: Roles) -> RepeatedEntity | None:
    if frame.is_empty():
        return None
    roles = {config.target, config.weight}
    columns = [values for values in frame if values.name not in roles]
    times = [values for values in columns if may_be_time(values)][:_MAX_TIME_COLUMNS]
    found = []
    for values in _candidates(columns, config):
        n_distinct, is_id = values.n_unique(), values.name == config.id
        rows_each = len(values) / n_distinct
        if rows_each < _MIN_ROWS_EACH or (n_distinct < _MIN_ENTITIES and not is_id):
            continue
        time = next((t for t in times if t.name != values.name and _is_key(values, t)), None)
        is_named = is_named_like_an_id(values.name) and rows_each <= _MAX_ROWS_EACH
        is_panel = (
            time is not None
            and n_distinct >= _MIN_PANEL_ENTITIES
            and rows_each >= _MIN_PANEL_DENSITY * time.n_unique()
        )
        if is_id or is_panel or (is_named and values.name not in config.categorical):
            entity = RepeatedEntity(
                values.name, rows_each, None if time is None else time.name, is_id
            )
            found.append(((is_panel, is_named, n_distinct), entity))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _candidates(columns: list[pl.Series], config: Roles) -> list[pl.Series]:
    if config.id:
        return [values for values in columns if values.name == config.id]
    codes = [
        values
        for values in columns
        if (values.dtype.is_integer() or kind_of(values.dtype) == "text")
        and values.null_count() <= len(values) / 10
        and not may_be_time(values)
    ]
    return sorted(codes, key=lambda values: not is_named_like_an_id(values.name))[:_MAX_CANDIDATES]


def may_be_time(values: pl.Series) -> bool:
    """Whether ``--time`` would accept the column, and its type or name suggests a time."""
    kind = kind_of(values.dtype)
    if values.has_nulls():
        return False
    if kind == "text":
        return not parse_iso(as_text(values.head(20))).has_nulls()
    return kind == "datetime" or (kind == "number" and _last_word(values.name) in _TIME_WORDS)


def _is_key(entities: pl.Series, times: pl.Series) -> bool:
    return not pl.DataFrame({"entity": entities, "time": times}).is_duplicated().any()


def is_named_like_an_id(name: str) -> bool:
    return _last_word(name) in _ID_WORDS | _ENTITY_WORDS


def is_named_like_an_entity(name: str) -> bool:
    return bool(_ENTITY_WORDS & {*_words(name)})


def _last_word(name: str) -> str:
    return "".join(_words(name)[-1:])


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
