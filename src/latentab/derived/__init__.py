"""Feature engineering steps that add columns to a table.

The steps are declared under ``derive`` in the config. They are saved with each version, and are
applied again ("replayed") to every row that is later embedded, scored or added.
"""

from collections.abc import Mapping
from typing import Any

from latentab.config import RunConfig, parse
from latentab.derived.aggregate import Aggregate
from latentab.derived.base import Step
from latentab.derived.cross import Cross
from latentab.derived.date_parts import DateParts
from latentab.derived.events import Flag, Holidays
from latentab.derived.history.settings import HistorySettings
from latentab.derived.join import Join
from latentab.derived.missing import Missing, cleaned_name
from latentab.errors import InputError, did_you_mean

# Saved versions refer to these names, so a name must never be given to a different step.
STEPS: dict[str, type[Step]] = {
    "missing": Missing,
    "date_parts": DateParts,
    "holidays": Holidays,
    "flag": Flag,
    "join": Join,
    "cross": Cross,
    "aggregate": Aggregate,
}
# This kind is no Step: it runs after the others, and its columns are chosen with the labels.
HISTORY = "history"


def parse_step(values: Mapping[str, Any], position: int) -> Step:
    """Validate one entry of ``derive``. ``position`` is its index, for error messages."""
    where, kind = f"derive[{position}]", values.get("kind")
    if not isinstance(kind, str) or kind not in STEPS:
        problem = "needs a kind" if kind is None else f"has the unknown kind {kind!r}"
        raise InputError(f"{where} {problem}. {did_you_mean(str(kind or ''), [*STEPS, HISTORY])}")
    return parse(STEPS[kind], values, where)


def declared_steps(config: RunConfig) -> list[Step]:
    """Return the config's steps that are enabled, in order, without the history steps."""
    steps = (parse_step(v, i) for i, v in enumerate(config.derive) if v.get("kind") != HISTORY)
    return [step for step in steps if step.enabled]


def history_steps(config: RunConfig) -> list[HistorySettings]:
    """Return the config's history steps that are enabled."""
    steps = (
        parse(HistorySettings, values, f"derive[{position}]")
        for position, values in enumerate(config.derive)
        if values.get("kind") == HISTORY
    )
    return [step for step in steps if step.enabled]


def category_names(config: RunConfig) -> set[str]:
    """Return the names of the columns that are treated as categorical whatever their type."""
    declared = {name for step in declared_steps(config) for name in step.categories(config)}
    return _with_cleaned({*config.categorical, *declared}, config)


def left_out_names(config: RunConfig) -> set[str]:
    """Return the names of the columns that are not used as features.

    The time column is a feature. The id and group columns are features only if they are also listed
    as categorical.
    """
    left_out = {config.id, config.group} - set(config.categorical)
    left_out |= {config.target, config.weight, config.split.column, *config.ignore}
    left_out |= {name for step in declared_steps(config) for name in step.replaces}
    return _with_cleaned(set(filter(None, left_out)), config) | _cleaned(config)


def worded_names(config: RunConfig) -> list[str]:
    """Return the columns for which a ``missing`` step lists words, such as "unknown", as missing.

    The CSV reader must keep these as text, instead of raising an error for words among numbers.
    """
    steps = (
        step for step in declared_steps(config) if isinstance(step, Missing) and step.has_words
    )
    return [name for step in steps for name in step.columns]


def _cleaned(config: RunConfig) -> set[str]:
    """Return the columns that a ``missing`` step replaces with a cleaned copy."""
    return {
        name
        for step in declared_steps(config)
        if isinstance(step, Missing)
        for name in step.columns
    }


def _with_cleaned(names: set[str], config: RunConfig) -> set[str]:
    """Add the cleaned copies of these columns, since a column's settings also apply to its copy."""
    return names | {cleaned_name(name) for name in names & _cleaned(config)}
