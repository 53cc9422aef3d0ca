"""A model that can be compared fairly with a current version that was refitted.

On a split by time, such a version has learned every label up to its day. The new run's champion has
learned only its training rows, which end earlier, so it would lose for being out of date. The new
run's own refit cannot be scored, since it learns from the test rows. The challenger is between the
two: it is refitted on the labels that were known when the rows of the comparison begin.
"""

import logging

import numpy as np

from latentab.config import Learning, Roles
from latentab.evaluation.predictor import Predictor
from latentab.learned.fitting import Choices, fit_features
from latentab.models.base import Boosting
from latentab.pipeline.steps.derive import Table
from latentab.pipeline.steps.prepare import aids_for, for_one_fit
from latentab.pipeline.steps.pretrain import Pretrained
from latentab.pipeline.steps.split import Splits

log = logging.getLogger("latentab")


def rows_after(
    seen: np.ndarray, among: np.ndarray, table: Table, splits: Splits, config: Roles
) -> tuple[np.ndarray, float]:
    """Return a mask of the labelled rows ``among`` that are later than every ``seen`` row, and the
    time of the first."""
    rows = splits.read(table, config, np.ones_like(seen), features=False)
    assert rows.times is not None
    later = among & rows.labelled & (rows.times > rows.times[seen].max(initial=-np.inf))
    return later, float(rows.times[later].min(initial=np.inf))


def fit_challenger(
    table: Table,
    splits: Splits,
    first: Pretrained,
    earlier: Predictor,
    boosting: Boosting,
    start: float,
    config: Learning,
) -> Predictor:
    """Repeat the first fit's choices on the rows whose labels were known at ``start``."""
    rows = splits.sample(table, config)
    rows = rows.where(rows.known_at(start))
    log.info("Fitting on the %s rows before those that it is judged on", f"{len(rows):,}")
    aids, config = aids_for(table, config), for_one_fit(table, splits, config)
    choices = Choices(first.record.kept_checks, first.model.scorer)
    fitted = fit_features(aids.prepare(rows, config), rows, choices, config, aids)
    given = rows, fitted.model.features(rows.frame, fitted.folds)
    return Predictor.fit(earlier.candidate, fitted.model, given, earlier, config, boosting)
