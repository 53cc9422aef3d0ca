"""Columns that are two links away: from a row to its events, and on to all events that share a
category with those, such as a team or a product.

Both steps are ordinary history, the second with the category as the key. So they have the same
guard against look-ahead.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

import polars as pl

from latentab.derived.history.computing import compute
from latentab.derived.history.definition import Definition, Feature


def compute_linked(
    definition: Definition,
    features: Sequence[Feature],
    events: pl.DataFrame,
    rows: pl.DataFrame,
    are_dates: bool,
    keyed_by: Callable[[str, pl.Series], pl.DataFrame],
) -> list[pl.Series]:
    """As ``compute``. ``keyed_by`` gives the events of some categories, keyed by those."""

    def among_all(link: str, wanted: Sequence[Feature], at: pl.DataFrame) -> pl.DataFrame:
        shared = keyed_by(link, at["key"].drop_nulls().unique())
        return compute(definition, wanted, shared, at, are_dates)

    def of_latest(link: str, wanted: list[Feature]) -> pl.DataFrame:
        latest = [Feature(name="key", function="last", column=link)]
        keys = compute(definition, latest, events, rows, are_dates)
        return among_all(link, wanted, keys.with_columns(rows["at"]))

    def of_each(link: str, wanted: list[Feature]) -> pl.DataFrame:
        """Each event gets what was known of its category at its own time."""
        measures = {f.name: repr((f.column, f.level)) for f in wanted}
        inner = {
            measures[f.name]: f.model_copy(update={"name": measures[f.name], "window": None})
            for f in wanted
        }
        values = among_all(link, [*inner.values()], events.select("at", key=definition.slot(link)))
        outer = definition.model_copy(update={"inputs": dict.fromkeys(inner, "number")})
        means = [
            Feature(name=f.name, function="mean", column=measures[f.name], window=f.window)
            for f in wanted
        ]
        enriched = events.select("key", "at", **outer.slots(values.to_dict(), len(values)))
        return compute(outer, means, enriched, rows, are_dates)

    def way(feature: Feature) -> tuple[str, bool]:
        return str(feature.link), feature.of_each

    return [
        values
        for (link, is_each), own in groupby(sorted(features, key=way), way)
        for values in (of_each if is_each else of_latest)(link, list(own))
    ]
