"""Checking expectations about whole columns, such as uniqueness, without loading those columns."""

from typing import Any

import numpy as np
import polars as pl

from latentab.readers.source import Source
from latentab.validation.engine import Engine, Expectation
from latentab.validation.suite import canonical

_MAX_SUSPECTS = 100_000


def summarised(engine: Engine, source: Source, found: Expectation) -> dict[str, Any] | None:
    """Return the expectation's outcome, or None if checking it needs whole columns in memory."""
    kwargs = found["kwargs"]
    match found["type"].removeprefix("expect_"), sorted(kwargs):
        case "table_row_count_to_be_between", keys if "row_condition" not in keys:
            rows = pl.DataFrame({"row": np.zeros(source.n_rows, np.int8)})
            return engine.run(rows, [found])[0]
        case "column_unique_value_count_to_be_between", ["column", "min_value"]:
            values = _some_distinct(source, kwargs["column"], kwargs["min_value"])
            return engine.run(values, [found])[0]
        case "column_values_to_be_unique", ["column"]:
            return _uniqueness(engine, source, found, [kwargs["column"]])
        case "compound_columns_to_be_unique", ["column_list"]:
            return _uniqueness(engine, source, found, kwargs["column_list"])
    return None


def exact(frame: pl.DataFrame) -> pl.DataFrame:
    """Apply ``canonical``, but not to integers and decimals: long ids could collide as floats."""
    return pl.DataFrame(
        [c if c.dtype.is_integer() or c.dtype.is_decimal() else canonical(c) for c in frame]
    )


def _some_distinct(source: Source, name: str, enough: int) -> pl.DataFrame:
    """Read a column's distinct values, and stop as soon as there are ``enough``."""
    seen: list[pl.DataFrame] = []
    for batch in source.batches([name]):
        seen = [pl.concat([*seen, exact(batch)]).drop_nulls().unique()]
        if len(seen[0]) >= enough:
            break
    return seen[0]


def _uniqueness(
    engine: Engine, source: Source, found: Expectation, names: list[str]
) -> dict[str, Any]:
    """Check that a key is unique by hashing it, and rereading only the rows whose hashes repeat."""
    hashes, present = np.empty(source.n_rows, np.uint64), np.empty(source.n_rows, bool)
    start = 0
    for batch in map(exact, source.batches(names)):
        here = slice(start, start := start + len(batch))
        hashes[here] = batch.hash_rows().to_numpy()
        present[here] = np.any([values.is_not_null().to_numpy() for values in batch], axis=0)
    ordered = np.sort(hashes[present])
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    if not len(repeated):
        return {"success": True, "error": None}
    suspects = present & (repeated[np.searchsorted(repeated[:-1], hashes)] == hashes)
    n_suspects, shown = int(suspects.sum()), suspects
    # So many repeats cannot be hash collisions, so read only a few of them, as examples.
    if n_suspects > _MAX_SUSPECTS:
        shown = np.zeros_like(suspects)
        for value in repeated[:3]:
            shown[np.flatnonzero(suspects & (hashes == value))[:2]] = True
    outcome = engine.run(exact(source.take(shown, names)), [found])[0]
    counts = {} if shown is suspects else {"unexpected_count": n_suspects}
    return {**outcome, "element_count": source.n_rows, **counts}
