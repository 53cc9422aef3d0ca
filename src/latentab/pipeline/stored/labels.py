"""Files that hold only a key and a label, for rows that the store has already."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from latentab.base.errors import InputError, quoted
from latentab.config import Roles
from latentab.pipeline.stored.changes import LEFT_OUT, Changes
from latentab.preprocessing.columns import feature_names
from latentab.readers.source import Source


def holds_only_labels(given: Source, config: Roles, stored: Sequence[str]) -> bool:
    """Whether the rows have the target but none of the features among the ``stored`` columns."""
    features = set(feature_names(list(stored), config)) - set(config.stored_key)
    has_target = config.target is not None and config.target in given.schema
    return bool(config.stored_key and has_target and features) and not features & set(given.schema)


def without_unmatched(changes: Changes, key: list[str], warn: Callable[[str], None]) -> Changes:
    """Leave out the labels that match no stored row. Without features they cannot be added."""
    if not changes.n_added:
        return changes
    keys = changes.given.take(changes.added, key).head(3).iter_rows()
    examples = quoted((", ".join(map(str, values)) for values in keys), 3)
    problem = f"no stored row's {' and '.join(map(repr, key))}, such as {examples}"
    if changes.added.all():
        raise InputError(f"these labels match {problem}. Send their rows with the features.")
    warn(
        f"{changes.n_added:,} labels match {problem}, and are left out. Send them again once their "
        "rows are in the store."
    )
    return replace(changes, places=np.where(changes.added, LEFT_OUT, changes.places))
