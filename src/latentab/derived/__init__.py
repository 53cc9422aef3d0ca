"""Feature engineering steps that add columns to a table.

The steps are declared under ``derive`` in the config. Each version saves their definitions,
which are applied to every row that is later embedded, scored or added.
"""

from collections.abc import Mapping
from typing import Any

from latentab.config import Roles
from latentab.config.fields import parse
from latentab.derived.aggregate import Aggregate
from latentab.derived.base import Step
from latentab.derived.cross import Cross
from latentab.derived.date_parts import DateParts
from latentab.derived.events import Flag, Holidays
from latentab.derived.join import Join
from latentab.derived.missing import Missing, cleaned_name

# A history step is not here: it runs after the others, and its columns are chosen with the labels.
STEPS: dict[str, type[Step]] = {
    "missing": Missing,
    "date_parts": DateParts,
    "holidays": Holidays,
    "flag": Flag,
    "join": Join,
    "cross": Cross,
    "aggregate": Aggregate,
}


def parse_step(values: Mapping[str, Any]) -> Step:
    return parse(STEPS[values["kind"]], values, f"derive.{values['kind']}")


def declared_steps(config: Roles) -> list[Step]:
    """Return the config's steps that are enabled, in order, without the history steps."""
    return [parse_step(s.model_dump(exclude_unset=True)) for s in config.steps if s.kind in STEPS]


def category_names(config: Roles) -> set[str]:
    """Return the names of the columns that are treated as categorical whatever their type."""
    declared = {name for step in declared_steps(config) for name in step.categories(config)}
    return _with_cleaned({*config.categorical, *declared}, config)


def left_out_names(config: Roles) -> set[str]:
    """Return the names of the columns that are not used as features.

    The time column is a feature. The id and group columns are features only if they are also listed
    as categorical.
    """
    left_out = {config.id, config.group} - set(config.categorical)
    left_out |= {config.target, config.weight, config.split.column, *config.ignore}
    left_out |= {name for step in declared_steps(config) for name in step.replaces}
    return _with_cleaned(set(filter(None, left_out)), config) | _cleaned(config)


def worded_names(config: Roles) -> list[str]:
    """Return the columns for which a ``missing`` step lists words, such as "unknown", as missing.

    The CSV reader must keep these as text, instead of raising an error for words among numbers.
    """
    steps = (
        step for step in declared_steps(config) if isinstance(step, Missing) and step.has_words
    )
    return [name for step in steps for name in step.columns]


def _cleaned(config: Roles) -> set[str]:
    """Return the columns that a ``missing`` step replaces with a cleaned copy."""
    return {
        name
        for step in declared_steps(config)
        if isinstance(step, Missing)
        for name in step.columns
    }


def _with_cleaned(names: set[str], config: Roles) -> set[str]:
    """Add the cleaned copies of these columns, since a column's settings also apply to its copy."""
    return names | {cleaned_name(name) for name in names & _cleaned(config)}
