"""Inferring, reading and writing expectation suites, in Great Expectations' own JSON format."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from latentab.base.errors import InputError, check_format
from latentab.config import Roles, RunConfig
from latentab.data.kinds import Kind, as_number, kind_of
from latentab.data.spelling import normalised
from latentab.data.target import MIN_LABELLED_ROWS
from latentab.preprocessing.columns import feature_names
from latentab.readers.source import Source
from latentab.validation.engine import Expectation, build

FORMAT_VERSION = 1

_OF_TYPE = "expect_column_values_to_be_of_type"
# The pandas type that stands for each kind of column in a suite.
PANDAS_TYPES: dict[Kind, str] = {
    "number": "float64",
    "boolean": "bool",
    "text": "str",
    "datetime": "datetime64",
}
_NULL_SHARE_SLACK = 0.1


def infer_suite(source: Source, config: RunConfig) -> list[Expectation]:
    """Infer a suite that later tables are expected to satisfy.

    A feature whose type has changed is a critical failure. A change in its range, its categories or
    its fraction of nulls is only a warning.
    """
    features = feature_names(list(source.schema), config)
    typed = [name for name in features if kind_of(source.schema[name]) in PANDAS_TYPES]
    # An entirely null column can be written with any type, so its type is not checked.
    blank = set(source.blank_among(typed))
    typed = [name for name in typed if name not in blank]
    suite = [
        _expect("table_row_count_to_be_between", "warning", min_value=source.n_rows // 2),
        _expect("table_columns_to_match_set", "warning", column_set=list(source.schema)),
    ]
    for name in typed:
        kind = PANDAS_TYPES[kind_of(source.schema[name])]
        suite.append(_expect("column_values_to_be_of_type", "critical", column=name, type_=kind))
    profiles = {name: _Profile(name, config) for name in typed[: config.validation.max_columns]}
    for batch in source.batches(list(profiles)) if profiles else ():
        for values in batch:
            profiles[values.name].add(values)
    for profile in profiles.values():
        suite += profile.expectations(source.n_rows)
    return suite


def role_expectations(config: Roles, training: bool) -> list[Expectation]:
    """Return the expectations that the settings imply, such as that the id is unique.

    They are rebuilt from the config on every run, and are never read from the stored suite.
    """
    required = []
    if training:
        required.append(_expect("table_row_count_to_be_between", min_value=MIN_LABELLED_ROWS))
        if config.target:
            unique = "column_unique_value_count_to_be_between"
            required.append(_expect(unique, column=config.target, min_value=2))
    for name in dict.fromkeys(filter(None, (config.id, config.time))):
        required.append(_expect("column_values_to_not_be_null", column=name))
    if len(key := config.key_columns) == 1:
        required.append(_expect("column_values_to_be_unique", column=key[0]))
    elif key:
        required.append(_expect("compound_columns_to_be_unique", column_list=key))
    return [{**expectation, "meta": {"from_settings": True}} for expectation in required]


def write_suite(path: Path, name: str, expectations: list[Expectation]) -> None:
    """Write a suite with one expectation on each line, so that it is easy to edit by hand."""
    head = json.dumps({"name": name, "meta": {"latentab_format_version": FORMAT_VERSION}})
    lines = ",\n".join(f"  {json.dumps(found, ensure_ascii=False)}" for found in expectations)
    path.write_text(f'{head[:-1]}, "expectations": [\n{lines}\n]}}\n', encoding="utf-8")


def read_suite(path: Path) -> list[Expectation]:
    """Read and validate a suite, leaving out the expectations that came from the settings."""
    try:
        suite = json.loads(path.read_bytes())
        version = (suite.get("meta") or {}).get("latentab_format_version", 1)
        expectations = [
            {**found, "type": str(found["type"]), "kwargs": dict(found["kwargs"])}
            for found in suite["expectations"]
            if not (found.get("meta") or {}).get("from_settings")
        ]
        for found in expectations:
            if not is_type(found):
                build(found)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a valid suite ({error}). Correct it, or delete "
            "it to have the next run infer a new one."
        ) from error
    check_format(path, version, FORMAT_VERSION)
    return expectations


class _Profile:
    """Collects one column's range, categories and number of non-null values, batch by batch."""

    def __init__(self, name: str, config: RunConfig) -> None:
        self.name, self.max_categories = name, config.validation.max_categories
        self.is_category = name in config.categorical
        self.n_present, self.low, self.high = 0, math.inf, -math.inf
        self.levels: set[str | float] = set()

    def add(self, values: pl.Series) -> None:
        values = canonical(values)
        self.n_present += values.count()
        if values.dtype == pl.String or (self.is_category and values.dtype == pl.Float64):
            if len(self.levels) <= self.max_categories:
                self.levels.update(values.drop_nulls().unique().head(self.max_categories + 1))
        elif values.dtype == pl.Float64:
            finite = values.filter(values.is_finite()).to_numpy()
            self.low = float(finite.min(initial=self.low))
            self.high = float(finite.max(initial=self.high))

    def expectations(self, n_rows: int) -> Iterator[Expectation]:
        share, filled = self.n_present / max(n_rows, 1), "column_values_to_not_be_null"
        if (mostly := math.floor(100 * (share - _NULL_SHARE_SLACK)) / 100) > 0:
            yield _expect(filled, "warning", column=self.name, mostly=mostly)
        if self.low <= self.high:
            limits = {"min_value": self.low, "max_value": self.high}
            yield _expect("column_values_to_be_between", "warning", column=self.name, **limits)
        if 0 < len(self.levels) <= self.max_categories:
            levels = sorted(self.levels)
            yield _expect(
                "column_values_to_be_in_set", "warning", column=self.name, value_set=levels
            )


def is_type(found: Expectation) -> bool:
    """Whether this is a type expectation, which is checked from the schema without the library."""
    return found["type"] == _OF_TYPE and found["kwargs"].get("type_") in PANDAS_TYPES.values()


def canonical(values: pl.Series) -> pl.Series:
    """Convert numbers to Float64 and text to String, with null as the only missing value."""
    kind = kind_of(values.dtype)
    if kind in ("number", "empty"):
        return as_number(values)
    return normalised(values) if kind == "text" or values.dtype == pl.Binary else values


def _expect(what: str, severity: str = "critical", **kwargs: Any) -> Expectation:
    return {"type": f"expect_{what}", "kwargs": kwargs, "severity": severity}
