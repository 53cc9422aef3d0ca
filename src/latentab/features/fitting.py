"""Fitting a feature model on training rows, with every choice made on validation rows."""

from dataclasses import dataclass, replace

import numpy as np

from latentab.config import RunConfig
from latentab.data.rows import Rows
from latentab.downstream.base import Boosting, Matrix, Sample
from latentab.encoders.training import History
from latentab.features.folds import NO_FOLD, is_cross_fitted, plan_folds
from latentab.features.model import FeatureModel
from latentab.features.network import Network
from latentab.features.scorer import Scorer
from latentab.preparation.preparation import Preparation
from latentab.progress import progress_bar


@dataclass(frozen=True)
class Fitted:
    model: FeatureModel
    folds: np.ndarray
    """Of the training rows."""
    history: History


@dataclass(frozen=True)
class Choices:
    """What an earlier fit chose on validation rows, for a refit that has none."""

    stop_at: list[int]
    scorer: Scorer | None


def fit_features(
    preparation: Preparation, train: Rows, guide: Rows | Choices, config: RunConfig
) -> Fitted:
    """``guide`` is the validation rows, or the choices to repeat."""
    plan, target = plan_folds(train, config), train.target
    typed = preparation.columns.transform(train.frame)
    validation, held_out, stop_at, earlier = None, None, None, None
    if isinstance(guide, Choices):
        stop_at, earlier = guide.stop_at, guide.scorer
    else:
        held_out = preparation.columns.transform(guide.frame)
        validation = (guide, preparation.for_encoder(held_out))
    with progress_bar("Training the encoder") as advance:
        inputs = preparation.for_encoder(typed)
        network, history = Network.fit((train, inputs), validation, plan, config, stop_at, advance)
    model = FeatureModel(preparation, target, network, None)
    if target is None or not is_cross_fitted(config):
        return Fitted(model, plan.folds, history)

    sample = Sample(Matrix.raw(typed), train.labels, train.weights)
    boosting = Boosting.scaled(config.boosting, sample.matrix[train.labelled], target, config.seed)
    stopping = None
    if validation is not None and held_out is not None:
        rows = validation[0]
        stopping = Sample(Matrix.raw(held_out), rows.labels, rows.weights)[rows.labelled]
    with progress_bar("Cross-fitting the scores") as advance:
        rounds = earlier.rounds if earlier else None
        scorer = Scorer.fit(sample, stopping, plan.members, target, boosting, rounds, advance)
    if earlier:
        scorer = replace(scorer, network_share=earlier.network_share)
    elif validation and stopping:
        rows, inputs = validation
        _, margins = network.run(inputs[rows.labelled], np.full(len(stopping.labels), NO_FOLD))
        scorer = scorer.weighed_on(stopping, margins, target)
    return Fitted(replace(model, scorer=scorer), plan.folds, history)
