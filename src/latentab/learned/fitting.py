"""Fit a ``FeatureModel`` on training rows, making every choice on validation rows."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab.base.names import A_COPY
from latentab.config import Learning, Roles
from latentab.data.kinds import as_text
from latentab.data.rows import Rows
from latentab.encoders.training.loop import Trace
from latentab.learned.folds import NO_FOLD, FoldPlan, for_each_member, is_cross_fitted, plan_folds
from latentab.learned.model import FeatureModel
from latentab.learned.network import Network, encoder_settings
from latentab.learned.scorer import Scorer
from latentab.learned.warm_start import WarmStart
from latentab.models.base import Boosting, Matrix, Sample
from latentab.preprocessing.columns import feature_names
from latentab.preprocessing.preprocessor import Preprocessor
from latentab.preprocessing.target_copies import target_copies
from latentab.runtime.budget import allowing
from latentab.runtime.progress import progress_bar


@dataclass(frozen=True)
class Fitted:
    model: FeatureModel
    folds: np.ndarray
    """The fold of each training row."""
    trace: Trace


@dataclass(frozen=True)
class Choices:
    """What an earlier fit chose on validation rows, for a refit that has none."""

    stop_at: list[int]
    """For each member, the validation check whose weights it kept."""
    scorer: Scorer | None


@dataclass(frozen=True)
class Aids:
    """Optional inputs to the encoder's training, beside the training rows."""

    members: pl.DataFrame | None = None
    """If each training row stands for a whole group, the source rows of all the groups."""
    warm_start: WarmStart | None = None
    checkpoint: Path | None = None

    def pretraining_rows(self, train: Rows, config: Roles) -> tuple[Rows, np.ndarray]:
        """Return the rows that the encoder learns from, and each one's position in ``train``.

        With ``members``, they are the source rows of the training groups, each with its group's
        label. Otherwise they are ``train`` itself.
        """
        if self.members is None or config.group is None:
            return train, np.arange(len(train))
        own, theirs = (
            as_text(frame.get_column(config.group)) for frame in (train.frame, self.members)
        )
        owners = theirs.replace_strict(own, np.arange(len(own)), default=-1).to_numpy()
        inside = owners >= 0
        return replace(train.where(owners[inside]), frame=self.members.filter(inside)), owners[
            inside
        ]

    def prepare(self, train: Rows, config: Learning) -> Preprocessor:
        copies = target_copies(train, feature_names(train.frame.columns, config), config)
        frame = self.pretraining_rows(train, config)[0].frame
        return Preprocessor.fit(frame, config, dict.fromkeys(copies, A_COPY))


NO_AIDS = Aids()


def fit_features(
    preprocessor: Preprocessor,
    train: Rows,
    guide: Rows | Choices,
    config: Learning,
    aids: Aids = NO_AIDS,
    plan: FoldPlan | None = None,
) -> Fitted:
    """Train the encoder, then the trees behind the scores.

    ``guide`` is the validation rows, or an earlier fit's choices to repeat. Give ``plan`` if
    ``train`` is a sample of the training rows, whose folds were assigned together with the rest.
    """
    plan, target = plan or plan_folds(train, config), train.target
    typed = preprocessor.columns.transform(train.frame)
    validation, held_out, stop_at, earlier = None, None, None, None
    if isinstance(guide, Choices):
        stop_at, earlier = guide.stop_at and for_each_member(guide.stop_at, plan), guide.scorer
    else:
        held_out = preprocessor.columns.transform(guide.frame)
        validation = (guide, preprocessor.for_encoder(held_out))
    taught, owners = aids.pretraining_rows(train, config)
    inputs = preprocessor.for_encoder(
        typed if taught is train else preprocessor.columns.transform(taught.frame)
    )
    warm: dict[str, Any] = {}
    if aids.warm_start:
        warm["settings"] = aids.warm_start.sized(encoder_settings(config), preprocessor.columns)
        warm["start"] = partial(aids.warm_start.apply, columns=preprocessor.columns, target=target)
    with progress_bar("Training the encoder") as advance:
        network, trace = Network.fit(
            (taught, inputs),
            validation,
            plan[owners],  # a member of a group is in its group's fold
            config,
            stop_at,
            advance,
            checkpoint=aids.checkpoint,
            **warm,
        )
    model = FeatureModel(preprocessor, target, network, None)
    if target is None or not is_cross_fitted(config):
        return Fitted(model, plan.folds, trace)

    sample = Sample(Matrix.raw(typed), train.fit_labels, train.weights)
    boosting = Boosting.scaled(config.boosting, sample.matrix[train.labelled], target, config.seed)
    stopping = margins = None
    if validation is not None and held_out is not None:
        rows, inputs = validation
        stopping = Sample(Matrix.raw(held_out), rows.fit_labels, rows.weights)[rows.labelled]
        _, margins = network.run(inputs[rows.labelled], np.full(len(stopping.labels), NO_FOLD))
    with progress_bar("Cross-fitting the scores") as advance, allowing(None) as allowance:
        scorer = Scorer.fit(sample, earlier or stopping, plan, target, boosting, advance, margins)
    trace = replace(trace, cut_short=trace.cut_short or allowance.cut_short)
    return Fitted(replace(model, scorer=scorer), plan.folds, trace)
