"""Checking every row of a table against a suite, and writing a message for each failure."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from latentab.base.errors import did_you_mean, quoted
from latentab.data.kinds import as_text, kind_of, parse_iso
from latentab.readers.source import Source
from latentab.runtime.progress import counted
from latentab.validation.engine import Engine, Expectation, is_row_wise
from latentab.validation.suite import PANDAS_TYPES, canonical, is_type
from latentab.validation.summaries import exact, summarised

_KIND_OF_TYPE = {name: kind for kind, name in PANDAS_TYPES.items()}


@dataclass(frozen=True)
class Finding:
    """An expectation that failed. A critical one stops the run, and any other is a warning."""

    expectation: str
    columns: list[str]
    critical: bool
    message: str


def check(source: Source, suite: Sequence[Expectation]) -> list[Finding]:
    """Check the table against the suite, and return the expectations that fail.

    Types are checked from the schema, which is fast even with 10,000 columns. Row-wise expectations
    and the uniqueness of keys are checked in batches. Any other expectation was added by the user,
    and needs the columns that it names to be read into memory.
    """
    findings: list[Finding] = []
    broken: set[str] = set()
    for found in sorted(suite, key=lambda found: not is_type(found)):
        absent = [name for name in columns_of(found) if name not in source.schema]
        if set(absent) - broken:
            problem = f"is missing. {did_you_mean(absent[0], source.schema)}"
        elif not absent and is_type(found):
            problem = _type_problem(source, found)
        else:
            continue
        if problem:
            findings.append(_finding(found, problem))
            broken.update(absent or columns_of(found))

    engine, outcomes = Engine(), []
    streamed, whole = [], defaultdict(list)
    for found in suite:
        if not is_type(found) and not broken.intersection(columns_of(found)):
            if is_row_wise(found) and "row_condition" not in found["kwargs"]:
                streamed.append(found)
            elif (outcome := summarised(engine, source, found)) is not None:
                outcomes.append((found, outcome))
            else:
                whole[_needed(found, source)].append(found)
    outcomes += zip(streamed, _stream(engine, source, streamed), strict=True)
    for needed, expectations in whole.items():
        frame = (
            source.read(needed)
            if needed
            else pl.DataFrame(schema=dict.fromkeys(source.schema, pl.Int8))
        )
        outcomes += zip(expectations, engine.run(exact(frame), expectations), strict=True)
    return findings + [
        _finding(f, _problem(f, outcome)) for f, outcome in outcomes if not outcome["success"]
    ]


def _stream(
    engine: Engine, source: Source, expectations: list[Expectation]
) -> list[dict[str, Any]]:
    """Run row-wise expectations in batches, and return their outcomes for the whole table.

    The counts are added up first, so that ``mostly`` applies to the table and not to each batch.
    """
    counts = ("element_count", "missing_count", "unexpected_count")
    totals: list[dict[str, Any]] = [
        {**dict.fromkeys(counts, 0), "partial_unexpected_list": [], "error": None}
        for _ in expectations
    ]
    names = [name for found in expectations for name in columns_of(found)]
    n_batches = math.ceil(source.n_rows / source.batch_rows)
    for batch in counted(source.batches(names), n_batches, "Validating") if names else ():
        outcomes = engine.run(pl.DataFrame([canonical(values) for values in batch]), expectations)
        for total, outcome in zip(totals, outcomes, strict=True):
            total.update({count: total[count] + (outcome.get(count) or 0) for count in counts})
            total["partial_unexpected_list"] += (outcome.get("partial_unexpected_list") or [])[:5]
            if not outcome["success"] and "unexpected_count" not in outcome:
                total["error"] = total["error"] or outcome["error"] or f"{outcome}"
    for found, total in zip(expectations, totals, strict=True):
        allowed = (1 - found["kwargs"].get("mostly", 1)) * (
            total["element_count"] - total["missing_count"]
        )
        total["success"] = not total["error"] and total["unexpected_count"] <= allowed + 1e-9
    return totals


def columns_of(found: Expectation) -> list[str]:
    """Return the columns that an expectation names."""
    if found["type"].startswith("expect_table_columns"):
        return []
    kwargs = found["kwargs"]
    single = [kwargs[key] for key in ("column", "column_A", "column_B") if key in kwargs]
    return single + list(kwargs.get("column_list", ()))


def _needed(found: Expectation, source: Source) -> tuple[str, ...]:
    """Return the columns to read for an expectation. One about column names needs none."""
    if "row_condition" in found["kwargs"]:
        return tuple(source.schema)
    if found["type"].startswith("expect_table_column"):
        return ()
    return tuple(columns_of(found)) or tuple(source.schema)[:1]


def _type_problem(source: Source, found: Expectation) -> str:
    """Describe how a column differs from its expected type, or return "" if it does not."""
    name, expected = found["kwargs"]["column"], _KIND_OF_TYPE[found["kwargs"]["type_"]]
    dtype = source.schema[name]
    if kind_of(dtype) in (expected, "empty"):
        return ""
    values = source.read([name]).to_series().drop_nulls()
    if values.is_empty():
        return ""
    problem = f"should hold {expected} values, but has type {dtype}"
    if kind_of(dtype) == "text" and expected in ("number", "datetime"):
        text = as_text(values)
        parsed = text.cast(pl.Float64, strict=False) if expected == "number" else parse_iso(text)
        if len(bad := values.filter(parsed.is_null())):
            examples = quoted(bad.unique(maintain_order=True), 3)
            return f"{problem}; {len(bad):,} of {len(values):,} values are not, such as {examples}."
    return f"{problem} in all {len(values):,} values, such as {quoted(values.head(3).to_list())}."


def _problem(found: Expectation, outcome: dict[str, Any]) -> str:
    """Describe a failed expectation, as a phrase that follows the name of the column or table."""
    kind, kwargs = found["type"].removeprefix("expect_"), found["kwargs"]
    if outcome["error"]:
        return f"could not be checked by {found['type']}: {outcome['error']}"
    if kind == "table_columns_to_match_set":
        differences = outcome.get("details", {}).get("mismatched", {})
        words = {"unexpected": "has new columns", "missing": "lacks the columns"}
        return (
            " and ".join(f"{words[key]} {quoted(names)}" for key, names in differences.items())
            + "."
        )
    if "unexpected_count" not in outcome:
        limits = ", ".join(f"{key} {value}" for key, value in kwargs.items() if key != "column")
        if kind == "table_row_count_to_be_between":
            return f"has {outcome['observed_value']:,} rows (expected: {limits})."
        return f"fails {found['type']} ({limits}): found {outcome.get('observed_value')}."
    counted = f"{outcome['unexpected_count']:,} of {outcome['element_count']:,} rows"
    if kind == "column_values_to_not_be_null":
        return f"is null in {counted} (allowed: {1 - kwargs.get('mostly', 1):.0%})."
    low, high = kwargs.get("min_value"), kwargs.get("max_value")
    duplicate = "must be a unique key, but has duplicates"
    what = {
        "column_values_to_be_between": f"is outside {low} to {high}",
        "column_values_to_be_in_set": "has a new category",
        "column_values_to_be_unique": duplicate,
        "compound_columns_to_be_unique": duplicate,
    }.get(kind, f"fails {found['type']}")
    examples = {str(value): value for value in outcome["partial_unexpected_list"]}
    return f"{what} in {counted}, such as {quoted(examples.values(), 3)}."


def _finding(found: Expectation, problem: str) -> Finding:
    columns = columns_of(found)
    subject = f"column {' + '.join(map(repr, columns))}" if columns else "the table"
    critical = str(found.get("severity", "critical")).lower() not in ("warning", "info")
    return Finding(found["type"], columns, critical, f"{subject} {problem}")
