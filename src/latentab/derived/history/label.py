"""A question's label: one aggregate SQL expression, which DuckDB parses and runs."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError, did_you_mean, quoted
from latentab.data.kinds import as_number, kind_of
from latentab.data.spelling import normalised
from latentab.inputs import segments

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_CHARACTERS = 2000
_SELECT, _RANGE = "SELECT ", "latentab_range"
_ENGINE: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "2GB",
    "threads": 1,  # so that sums round alike every time, and first() and last() follow the time
}
_PARTS = {
    *("BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION"),
    *("CONSTANT", "FUNCTION", "OPERATOR", "TYPE"),
}
_SUMS = ("sum", "fsum", "kahan_sum", "sumkahan", "count_if", "countif")
# DuckDB marks random() as volatile, but not the functions that read the clock or the session.
_UNSTEADY = (
    r"^(now|today|age|ago|version|getvariable|getenv|(get_|txid_)?current.*|pg_.*|.*_timestamp)$"
)
_FUNCTIONS = """
    SELECT function_name FROM duckdb_functions()
    WHERE function_type IN ('scalar', 'aggregate', 'macro') GROUP BY ALL
    HAVING NOT bool_or(stability IS NOT DISTINCT FROM 'VOLATILE'
        OR regexp_matches(coalesce(macro_definition, ''), '(?i)select|current_|random|unnest'))
"""

_MAX_COUNT = 10_000
_by_count: dict[tuple[str, int], pl.Series] = {}

Node = dict[str, Any]


@dataclass(frozen=True)
class Label:
    text: str
    sql: str
    """A SELECT with no FROM, in which a sum of nothing is 0."""
    columns: list[str]

    @classmethod
    def parse(cls, text: str, columns: Collection[str]) -> Self:
        """Refuse anything but one expression of these columns. It is not run."""
        with _explaining(text, columns):
            return cls(text, *_parsed(text, tuple(columns)))

    def check(self, header: Mapping[str, pl.Series]) -> None:
        """Refuse it if it is no aggregate of columns of these types, or gives no usable answer."""
        events = pl.DataFrame([header[name].alias(name) for name in self.columns])
        with _explaining(self.text, header), _engine(events) as engine:
            # As it was typed, so that DuckDB's positions are the user's.
            if not engine.sql(f"{_SELECT}{self.text.rstrip('; ')}\nFROM events").to_arrow_table():
                raise InputError(
                    "it must sum up all of an entity's events in one value, with a function such "
                    "as count(), sum() or max()."
                )
            if kind_of(dtype := self._run(engine, grouped=False)["answer"].dtype) not in (
                "number",
                "boolean",
                "text",
            ):
                raise InputError(f"it must give a number, a class, or true or false, not {dtype}.")

    def over(self, events: pl.DataFrame, start: np.ndarray, stop: np.ndarray) -> pl.Series:
        """Return the answer for each range of the ``events``, which have its columns."""
        if len(start) == 1:
            return self._of_one(events[int(start[0]) : int(stop[0])], int(stop[0] - start[0]))
        with _explaining(self.text, ()), _engine(events.clear()) as engine:
            nothing = _usable(self._run(engine, grouped=False)["answer"])
            answers = nothing.new_from_index(0, len(start))
            ends = np.cumsum(sizes := stop - start)
            cuts = np.flatnonzero(np.diff(ends // segments.PART_ROWS)) + 1
            for first, last in pairwise([0, *cuts, len(start)]):
                if len(owners := np.repeat(np.arange(first, last), sizes[first:last])):
                    places = np.arange(len(owners)) + (ends - sizes)[first] + (stop - ends)[owners]
                    own = pl.DataFrame(
                        [*(v.gather(places) for v in events), pl.Series(_RANGE, owners)]
                    )
                    engine.register("events", own.to_arrow())
                    found = self._run(engine, grouped=True)
                    answers.scatter(found["range"], _usable(found["answer"]).cast(answers.dtype))
        return answers

    def _of_one(self, events: pl.DataFrame, n_events: int) -> pl.Series:
        """A query takes a tenth of a served request's time, and often only the count matters."""
        if not self.columns and (known := _by_count.get((self.sql, n_events))) is not None:
            return known.clone()
        owners = pl.Series(_RANGE, np.zeros(n_events, np.int64))
        with _explaining(self.text, ()), _engine(pl.DataFrame([*events, owners])) as engine:
            answer = _usable(self._run(engine, grouped=False)["answer"])
        if not self.columns and n_events < _MAX_COUNT:
            _by_count[self.sql, n_events] = answer.clone()
        return answer

    def _run(self, engine: "DuckDBPyConnection", grouped: bool) -> pl.DataFrame:
        rest = f", {_RANGE} AS range FROM events GROUP BY {_RANGE}" if grouped else " FROM events"
        return pl.DataFrame(engine.sql(self.sql + rest).to_arrow_table())


def _usable(answers: pl.Series) -> pl.Series:
    """0 / 0 is no answer."""
    if kind_of(answers.dtype) != "number":
        return normalised(answers) if kind_of(answers.dtype) == "text" else answers
    if answers.dtype.is_integer() or getattr(answers.dtype, "scale", None) == 0:
        return answers.cast(pl.Int64)
    numbers = as_number(answers)
    return numbers.set(numbers.is_infinite().fill_null(False), None)


@lru_cache(maxsize=32)
def _parsed(text: str, columns: tuple[str, ...]) -> tuple[str, list[str]]:
    if not text.strip() or len(text) > MAX_CHARACTERS or "\0" in text:
        raise InputError(f"it must be text of 1 to {MAX_CHARACTERS:,} characters.")
    with _engine() as engine:
        tree, bare = (_tree(engine, each) for each in (text, "coalesce(0, 0) AS answer"))
        (template,) = (query := bare["statements"][0]["node"])["select_list"]
        found = [each["node"] for each in tree["statements"]]
        if len(found) > 1 or [{**found[0], "select_list": [template]}] != [query]:
            raise InputError("it must be one expression, with no FROM, WHERE or second statement.")
        if len(found[0]["select_list"]) > 1:
            raise InputError("it must be one expression, and not a list of them.")
        (root,), names = found[0]["select_list"], dict[str, str]()
        for node in list(_nodes(root)):
            _check_part(node, text)
            if node["class"] == "COLUMN_REF":
                name = _column(node, columns, text)
                if names.setdefault(name.casefold(), name) != name:
                    raise InputError(f"SQL cannot tell {name!r} from {names[name.casefold()]!r}.")
            if node.get("function_name", "").lower() in _SUMS:
                inner = dict(node, alias="")
                node.clear()
                node.update(template, alias="", children=[inner, template["children"][1]])
        query["select_list"] = [root | {"alias": "answer"}]
        sql = engine.execute("SELECT json_deserialize_sql(?)", [json.dumps(bare)]).fetchall()[0][0]
    return sql, list(names.values())


def _tree(engine: "DuckDBPyConnection", text: str) -> Node:
    found = engine.execute("SELECT json_serialize_sql(?)", [_SELECT + text]).fetchall()[0][0]
    if (tree := json.loads(found))["error"]:
        if tree["error_type"] != "parser":
            raise InputError("it must be one expression, with no second statement.")
        raise InputError(f"{tree['error_message']}{_place(text, tree.get('position'))}.")
    return tree


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for inner in (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    ):
        yield from _nodes(inner)


def _check_part(node: Node, text: str) -> None:
    place = _place(text, node.get("query_location"))
    if node["class"] not in _PARTS:
        part = {"WINDOW": "window function", "STAR": "* outside count(*)"}.get(node["class"])
        raise InputError(f"it may have no {part or node['class'].lower()}{place}.")
    if node["class"] == "FUNCTION" and (name := node["function_name"].lower()) not in _functions():
        close = did_you_mean(name, ("count", "sum", "avg", "min", "max", "median", "mode"))
        raise InputError(f"{name}(){place} is unknown, or depends on more than the events. {close}")


def _column(node: Node, columns: Collection[str], text: str) -> str:
    name = ".".join(node["column_names"])
    found = [each for each in columns if each.casefold() == name.casefold()]
    if name in found or len(found) == 1:
        return name if name in found else found[0]
    raise InputError(
        f"there is no column {name!r}{_place(text, node.get('query_location'))}. Text goes in "
        "'single' quotes, and a name with spaces in \"double\" ones."
    )


@cache
def _functions() -> set[str]:
    with _engine() as engine:
        names = {name for (name,) in engine.execute(_FUNCTIONS).fetchall()}
    return {
        n for n in names if not re.match(_UNSTEADY, n) or n in ("to_timestamp", "make_timestamp")
    }


def _place(text: str, position: Any) -> str:
    """DuckDB counts bytes, from the start of the whole query."""
    if position is None or not 0 <= (offset := int(position) - len(_SELECT)) <= len(text.encode()):
        return ""
    return f" (at character {len(text.encode()[:offset].decode(errors='ignore')) + 1})"


@contextmanager
def _engine(events: pl.DataFrame | None = None) -> Iterator["DuckDBPyConnection"]:
    with _database().cursor() as engine:
        engine.execute("SET errors_as_json = true")
        if events is not None:
            owners = [] if _RANGE in events else [pl.Series(_RANGE, [], pl.Int64)]
            engine.register("events", pl.DataFrame([*events, *owners]).to_arrow())
        yield engine


@cache
def _database() -> "DuckDBPyConnection":
    """Starting one takes 10 ms, so all queries share it. Each has a connection of its own."""
    import duckdb  # slow to import, and only questions need it

    (database := duckdb.connect(config=_ENGINE)).execute(
        "SET allowed_configs = ['errors_as_json']; SET lock_configuration = true"
    )
    return database


@contextmanager
def _explaining(text: str, columns: Collection[str]) -> Iterator[None]:
    import duckdb

    listed = f" The log's columns are {quoted(columns, 40)}." if columns else ""
    try:
        yield
    except (InputError, RecursionError) as error:
        raise InputError(f"the label {text[:200]!r} is refused: {error}{listed}") from None
    except duckdb.Error as error:
        details = re.search(r"\{.*\}", str(error), re.DOTALL)
        found = json.loads(details[0]) if details else {"exception_message": str(error)}
        cause = re.split(r"\n|\. You might", found["exception_message"])[0].rstrip(".")
        cause = cause.replace("appear in the GROUP BY clause or must be part of", "be inside")
        place = _place(text, found.get("position")) if columns else ""
        raise InputError(f"the label {text[:200]!r} fails{place}: {cause}.{listed}") from None
