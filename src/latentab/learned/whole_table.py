"""Fitting a feature model on a table that comes with no validation rows of its own."""

import numpy as np

from latentab.config import RunConfig
from latentab.data.rows import Rows
from latentab.data.split import TRAIN, VALIDATION, divide
from latentab.errors import InputError
from latentab.learned.fitting import Choices, Fitted, fit_features
from latentab.learned.folds import NO_FOLD, plan_folds
from latentab.learned.model import FeatureModel
from latentab.preprocessing.preprocessor import Preprocessor

_MIN_STOPPING_ROWS = 5
# With nothing to stop on, the usual thousands of rounds would learn the table by heart.
_UNSTOPPED_ROUNDS = 40


def fit_whole_table(rows: Rows, config: RunConfig, refit: bool) -> tuple[FeatureModel, np.ndarray]:
    """The model, and for each row the fold that gives it values not fitted on its label.

    Some rows are held out to choose when to stop. With ``refit``, a second fit on every row repeats
    those choices. Without it the held-out rows have no fold, since no member was fitted on them.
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
        fitted = _fit(rows, Choices(first.history.kept, first.model.scorer), config)
    else:
        fitted, folds = _fit(train, stopping, config), np.full(len(rows), NO_FOLD)
        folds[part == TRAIN] = fitted.folds
        return fitted.model, folds
    return fitted.model, fitted.folds


def _fit(train: Rows, guide: Rows | Choices, config: RunConfig) -> Fitted:
    return fit_features(Preprocessor.fit(train.frame, config), train, guide, config)


def _can_guide(train: Rows, stopping: Rows, every: Rows, config: RunConfig) -> bool:
    """Whether both parts are large enough, and the first has the members of the whole table."""
    usable = (part.labelled.sum() if every.target else len(part) for part in (train, stopping))
    if min(usable) < _MIN_STOPPING_ROWS:
        return False
    try:
        members = plan_folds(train, config).members
    except InputError:
        return False  # too few groups are left to cross-fit
    return members.serving == plan_folds(every, config).members.serving
