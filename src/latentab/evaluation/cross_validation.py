"""Repeated cross-validation of the whole procedure, for tables whose test rows are too few."""

from collections.abc import Iterator

import numpy as np

from latentab.config import Learning
from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, VALIDATION, deal, split_method
from latentab.evaluation.comparison import Comparison, Contest
from latentab.learned.fitting import NO_AIDS, Aids, Fitted, fit_features
from latentab.learned.folds import NO_FOLD
from latentab.runtime.budget import share, time_left

# The encoder's share of the time for one fit of everything. The candidates get the rest.
ENCODER_SHARE = 0.55


def wants_cross_validation(rows: Rows, config: Learning) -> bool:
    """Whether the lift should be measured by cross-validation rather than on the test rows.

    That is for small tables that are split at random. A split by time or by a column fixes which
    rows are test rows, so it is always kept. Copies of a row count as one row.
    """
    if rows.target is None or split_method(config) in ("time", "column"):
        return False
    labelled = rows.where(rows.labelled)
    n_distinct = len(labelled) if labelled.copies is None else len(np.unique(labelled.copies))
    if n_distinct >= config.evaluation.small_table_rows:
        return False
    # Every fold, and the validation rows inside it, must be able to hold two classes.
    units = labelled.units
    classes = labelled.labels if rows.target.classes else np.zeros(len(labelled))
    counts = sorted(len(np.unique(units[classes == value])) for value in np.unique(classes))
    return counts[-2:][0] >= 2 * config.evaluation.folds


def n_fits(rows: Rows, config: Learning) -> int:
    """Return how many times a run trains the encoder. These fits share the time budget."""
    folds = config.evaluation.folds * config.evaluation.repeats_for(rows.frame.width)
    return 1 + bool(config.refit) + (folds if wants_cross_validation(rows, config) else 0)


def fit_and_compare(
    rows: Rows, split: np.ndarray, config: Learning, aids: Aids = NO_AIDS
) -> tuple[Fitted, Comparison]:
    """Fit the encoder and every candidate model on one split, in memory, and score them."""
    train, validation = rows.where(split == TRAIN), rows.where(split == VALIDATION)
    with share(ENCODER_SHARE):
        fitted = fit_features(aids.prepare(train, config), train, validation, config, aids)
    folds = np.full(len(rows), NO_FOLD)
    folds[split == TRAIN] = fitted.folds
    features = fitted.model.features(rows.frame, folds)
    return fitted, Contest.of(fitted.model, rows, features, split, config).decide()


def cross_validate(rows: Rows, config: Learning, aids: Aids = NO_AIDS) -> Iterator[Comparison]:
    """Yield one comparison for each fold.

    Everything is fitted and chosen again in each fold, so no choice depends on its test rows.
    """
    folds = list(fold_splits(rows, config))
    for place, (split, seeded) in enumerate(folds):
        if not time_left():
            return
        with share(1 / (len(folds) - place)):
            comparison = fit_and_compare(rows, split, seeded, aids)[1]
        yield comparison


def fold_splits(rows: Rows, config: Learning) -> Iterator[tuple[np.ndarray, Learning]]:
    """Yield, for each fold, a split whose test rows are that fold, and a config with a new seed."""
    n_folds, shares = config.evaluation.folds, config.split
    inner = (1 - shares.validation - shares.test, shares.validation)
    for repeat in range(config.evaluation.repeats_for(rows.frame.width)):
        folds = deal(rows, [1.0] * n_folds, config.seed + 100 + repeat)
        for fold in range(n_folds):
            seed = config.seed + 1000 + repeat * n_folds + fold
            split, rest = np.full(len(rows), TEST), folds != fold
            split[rest] = deal(rows.where(rest), inner, seed)
            if all(rows.labelled[split == code].sum() >= 2 for code in (TRAIN, VALIDATION, TEST)):
                yield split, config.model_copy(update={"seed": seed})
