"""LightGBM, with native categories and nulls."""

from typing import Any, Self

import lightgbm
import numpy as np

from latentab.data.target import Target
from latentab.models.base import Boosting, Matrix, Model, Sample
from latentab.models.threads import thread_count


class LightGBM(Model):
    tunable = frozenset({"leaves", "min_leaf_rows", "l2", "random_thresholds"})

    def __init__(self, booster: lightgbm.Booster) -> None:
        self.booster = booster

    @classmethod
    def fit(
        cls,
        train: Sample,
        validation: Sample | None,
        target: Target,
        boosting: Boosting,
    ) -> Self:
        data = _dataset(train, None)
        booster = lightgbm.train(
            {**lightgbm_parameters(train, target, boosting), "num_threads": thread_count()},
            data,
            boosting.max_rounds,
            valid_sets=[_dataset(validation, data)] if validation else None,
            callbacks=[lightgbm.early_stopping(boosting.patience, verbose=False)]
            if validation
            else [],
        )
        return cls.from_bytes(booster.model_to_string(booster.best_iteration).encode())

    def margins(self, matrix: Matrix) -> np.ndarray:
        size = (len(matrix.values), self.booster.num_model_per_iteration())
        if not size[0]:
            return np.empty(size)
        margins = self.booster.predict(matrix.values, raw_score=True, num_threads=thread_count())
        return np.asarray(margins).reshape(size)

    @property
    def n_rounds(self) -> int:
        return self.booster.current_iteration()

    def to_bytes(self) -> bytes:
        return self.booster.model_to_string().encode()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(lightgbm.Booster(model_str=stored.decode()))


def lightgbm_parameters(train: Sample, target: Target, boosting: Boosting) -> dict[str, Any]:
    """Return the parameters for ``lightgbm.train``, except the rounds and threads."""
    # With many classes, most rows add almost nothing to a leaf's Hessian, so its value explodes.
    many = target.task == "multiclass"
    return {
        "objective": target.task,
        **({"num_class": target.n_outputs, "max_delta_step": 5.0} if many else {}),
        "learning_rate": boosting.learning_rate,
        "num_leaves": boosting.leaves,
        "min_data_in_leaf": boosting.min_leaf_rows,
        "min_data_per_group": 5 * boosting.min_leaf_rows,
        "lambda_l2": boosting.l2 + many,
        "feature_fraction": boosting.column_share,
        "bagging_fraction": 0.8 if len(train.labels) >= 10 else 1.0,
        "bagging_freq": 1,
        "max_bin": boosting.max_bins,
        "feature_pre_filter": False,
        # The errors of a good starting score are mostly noise, which random thresholds fit less.
        "extra_trees": boosting.random_thresholds or train.start is not None,
        "seed": boosting.seed,
        # Otherwise LightGBM picks its histogram method by timing both, and results can vary.
        "force_col_wise": True,
        "deterministic": True,
        "verbosity": -1,
    }


def _dataset(sample: Sample, reference: lightgbm.Dataset | None) -> lightgbm.Dataset:
    return lightgbm.Dataset(
        sample.matrix.values,
        sample.labels,
        reference=reference,
        weight=sample.unit_weights,
        init_score=None if sample.start is None else sample.start.ravel(order="F"),
        categorical_feature=list(range(sample.matrix.n_categories)),
    )
