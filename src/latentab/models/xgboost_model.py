"""XGBoost, with native categories and nulls."""

import math
from typing import Any, Self

import numpy as np
import xgboost

from latentab.data.target import Target
from latentab.models.base import Boosting, Matrix, Model, Sample, check_objective
from latentab.models.threads import thread_count
from latentab.runtime.budget import must_stop

_OBJECTIVES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "regression": "reg:squarederror",
}
_ROBUST_OBJECTIVES = {"reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror"}
_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "num_boost_round": "n_estimators",
    **dict.fromkeys(("seed", "random_state"), "seed"),
    **dict.fromkeys(("nthread", "n_jobs"), "nthread"),
}


class XGBoost(Model):
    tunable = frozenset({"leaves", "l2"})
    fixed_parameters = frozenset(
        {
            *("booster", "callbacks", "device", "enable_categorical", "feature_types", "missing"),
            *("monotone_constraints", "interaction_constraints", "feature_weights", "num_class"),
        }
    )
    rounds_parameter = "n_estimators"

    @classmethod
    def parameter_names(cls) -> dict[str, str]:
        names = xgboost.XGBModel().get_params()
        return {name: name for name in (*names, "huber_slope", "quantile_alpha")} | _ALIASES

    def __init__(self, booster: xgboost.Booster) -> None:
        booster.set_param({"nthread": thread_count()})
        self.booster = booster

    @classmethod
    def fit(
        cls, train: Sample, validation: Sample | None, target: Target, boosting: Boosting
    ) -> Self:
        assert train.start is None, "only LightGBM is boosted from the scores"
        parameters: dict[str, Any] = {
            "objective": _OBJECTIVES[target.task],
            "learning_rate": boosting.learning_rate,
            "max_depth": math.ceil(math.log2(boosting.leaves)) + 1,
            "reg_lambda": 1 + boosting.l2,
            "subsample": 0.8,
            "colsample_bytree": boosting.column_share,
            "max_bin": boosting.max_bins,
            "seed": boosting.seed,
            "nthread": thread_count(),
            "verbosity": 0,
            **({"num_class": target.n_outputs} if target.task == "multiclass" else {}),
        }
        parameters |= boosting.own
        others = set() if target.classes else _ROBUST_OBJECTIVES
        check_objective(parameters["objective"], {_OBJECTIVES[target.task], *others})
        n_rounds = parameters.pop("n_estimators", boosting.max_rounds)
        patience = parameters.pop("early_stopping_rounds", boosting.patience)
        validation = validation if patience else None
        booster = xgboost.train(
            parameters,
            _data(train),
            n_rounds,
            evals=[(_data(validation), "validation")] if validation else None,
            early_stopping_rounds=patience if validation else None,
            verbose_eval=False,
            callbacks=[_WatchTheTime()],
        )
        return cls(booster[: booster.best_iteration + 1] if validation else booster)

    def margins(self, matrix: Matrix) -> np.ndarray:
        # A row of zeros stands in for no rows, from which XGBoost cannot tell its output's width.
        n_rows, n_features = matrix.values.shape
        values = matrix.values if n_rows else np.zeros((1, n_features), np.float32)
        margins = self.booster.inplace_predict(values, predict_type="margin", strict_shape=True)
        return margins[:n_rows].astype(np.float64)

    @property
    def n_rounds(self) -> int:
        return self.booster.num_boosted_rounds()

    def to_bytes(self) -> bytes:
        return bytes(self.booster.save_raw("ubj"))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(xgboost.Booster(model_file=bytearray(stored)))


class _WatchTheTime(xgboost.callback.TrainingCallback):
    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return must_stop(epoch)


def _data(sample: Sample) -> xgboost.DMatrix:
    values, n_categories = sample.matrix.values, sample.matrix.n_categories
    # XGBoost goes through this list in Python at every round, so it is given only if it is needed.
    types = (
        ["c"] * n_categories + ["q"] * (values.shape[1] - n_categories) if n_categories else None
    )
    return xgboost.DMatrix(
        values,
        sample.labels,
        weight=sample.unit_weights,
        feature_types=types,
        enable_categorical=True,
        nthread=thread_count(),
    )
