"""Fitting a feature model on a table that has not been split, as ``Embedder.fit`` must."""

import numpy as np

from latentab.base.errors import InputError
from latentab.config import Learning
from latentab.data.rows import Rows
from latentab.data.split import TRAIN, VALIDATION, divide
from latentab.learned.fitting import Choices, Fitted, fit_features
from latentab.learned.folds import NO_FOLD, folds_beside, plan_folds
from latentab.learned.model import FeatureModel
from latentab.preprocessing.preprocessor import Preprocessor

_MIN_STOPPING_ROWS = 5
# Without early stopping, the usual thousands of boosting rounds would overfit.
_UNSTOPPED_ROUNDS = 40


def fit_whole_table(rows: Rows, config: Learning, refit: bool) -> tuple[FeatureModel, np.ndarray]:
    """Return the fitted model, and each row's fold for computing its out-of-fold values.

    Some rows are first held out for early stopping. With ``refit``, the model is then fitted again
    on all rows, and stops where the first fit did. Without it, the held-out rows get ``NO_FOLD``,
    since no member of the model was trained on them. A table too small to spare any rows is fitted
    once, without early stopping.
    """
    share = config.split.validation
    part = divide(rows, (1 - share, share), config.seed)
    train, stopping = rows.where(part == TRAIN), rows.where(part == VALIDATION)
    if not _can_guide(train, stopping, rows, config):
        rounds = {"max_rounds": config.boosting.max_rounds or _UNSTOPPED_ROUNDS}
        config = config.model_copy(update={"boosting": config.boosting.model_copy(update=rounds)})
        fitted = _fit(rows, Choices([], None), config)
    elif refit:
        budget = config.time_budget
        config = config.model_copy(update={"time_budget": budget and budget / 2})
        first = _fit(train, stopping, config)
        fitted = _fit(rows, Choices(first.trace.kept, first.model.scorer), config)
    else:
        fitted, folds = _fit(train, stopping, config), np.full(len(rows), NO_FOLD)
        kept, plan = part != VALIDATION, plan_folds(train, config)
        folds[kept] = folds_beside(rows.where(kept), part[kept] == TRAIN, plan)
        return fitted.model, folds
    return fitted.model, fitted.folds


def _fit(train: Rows, guide: Rows | Choices, config: Learning) -> Fitted:
    return fit_features(Preprocessor.fit(train.frame, config), train, guide, config)


def _can_guide(train: Rows, stopping: Rows, every: Rows, config: Learning) -> bool:
    """Whether early stopping can work: both parts are large enough, and folds are of one kind."""
    usable = (part.labelled.sum() if every.target else len(part) for part in (train, stopping))
    if min(usable) < _MIN_STOPPING_ROWS:
        return False
    try:
        members = plan_folds(train, config).members
    except InputError:
        return False  # too few groups are left to cross-fit
    return members.serving == plan_folds(every, config).members.serving
