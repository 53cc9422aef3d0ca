"""Choose the size and regularisation of boosted trees on validation rows.

A few settings that lie far apart find most of what a long search would. Models on raw columns and
models on learned columns try the same ones, so that neither side wins by being tuned more.
"""

import time
from dataclasses import replace
from typing import Any, TypeVar

from latentab.data.target import Target
from latentab.models.base import Boosting, Model, Sample
from latentab.models.metrics import training_loss
from latentab.runtime.budget import allowing, time_left

M = TypeVar("M", bound=Model)
TreeSettings = dict[str, Any]
"""Fields of ``Boosting`` with the values that replace the default. Empty for the default itself."""


def alternatives(boosting: Boosting) -> list[TreeSettings]:
    """Return the settings to try after the default, the most useful first."""
    leaves, rows = boosting.leaves, boosting.min_leaf_rows
    every: list[TreeSettings] = [
        {"leaves": max(leaves // 5, 3), "l2": 3.0},
        {"leaves": max(leaves // 4, 4), "random_thresholds": True},
        {"leaves": 2 * leaves, "min_leaf_rows": max(rows // 4, 2)},
    ]
    return every[: boosting.n_settings - 1]


def fit_best(
    kind: type[M],
    train: Sample,
    validation: Sample | None,
    target: Target,
    boosting: Boosting,
    default: M | None = None,
) -> tuple[M, TreeSettings]:
    """Return the model with the least validation loss, and its settings.

    ``default`` is the model with the default settings, if the caller has fitted it already.
    """
    started = time.monotonic()
    best = default or kind.fit(train, validation, target, boosting)
    chosen: TreeSettings = {}
    others = [each for each in alternatives(boosting) if each.keys() <= kind.tunable]
    if validation is None or not others:
        return best, chosen
    seconds, least = time.monotonic() - started, validation_loss(best, validation, target)
    for settings in others:
        if time_left() <= seconds:
            break
        with allowing(None, optional=True):
            model = kind.fit(train, validation, target, replace(boosting, **settings))
        if (loss := validation_loss(model, validation, target)) < least:
            best, chosen, least = model, settings, loss
    return best, chosen


def validation_loss(model: Model, validation: Sample, target: Target) -> float:
    start = 0 if validation.start is None else validation.start
    return training_loss(model.margins(validation.matrix) + start, validation, target)
