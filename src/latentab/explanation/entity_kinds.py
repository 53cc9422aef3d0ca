"""Kinds of entity, by which a question's score is broken down."""

import polars as pl

from latentab.derived.history.definition import Definition
from latentab.inputs.description import in_ticks

KIND = "kind of entity"
_LAPSED_HORIZONS, _FREQUENT_SHARE = 2, 0.2


def entity_kinds(rows: pl.DataFrame, asked: Definition) -> pl.Series | None:
    """Call each row's entity new, lapsed, frequent or occasional, by its quick history columns."""
    names = asked.name_of("since_first"), asked.name_of("since_last"), asked.name_of("count", True)
    if asked.question is None or not {*names} <= {*rows.columns}:
        return None
    first, last, count = (rows.get_column(str(name)) for name in names)
    horizon = in_ticks(asked.question.horizon) / asked.day
    kinds = (
        pl.when(first <= horizon)
        .then(pl.lit("new"))
        .when(last > _LAPSED_HORIZONS * horizon)
        .then(pl.lit("lapsed"))
        .when(count > count.quantile(1 - _FREQUENT_SHARE))
        .then(pl.lit("frequent"))
        .otherwise(pl.lit("occasional"))
    )
    return pl.select(kinds.alias(KIND)).to_series()
