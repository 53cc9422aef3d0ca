"""CatBoost, with native categories and nulls."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import catboost
import numpy as np
import pandas as pd

from latentab.base.errors import InputError
from latentab.data.target import Target
from latentab.models.base import Boosting, Matrix, Model, Sample, keywords_of
from latentab.models.threads import thread_count
from latentab.runtime.budget import must_stop, time_left

_LOSSES = {"binary": "Logloss", "multiclass": "MultiClass", "regression": "RMSE"}
_ALIASES = {
    **dict.fromkeys(("n_estimators", "num_boost_round", "num_trees"), "iterations"),
    "eta": "learning_rate",
    "colsample_bylevel": "rsm",
    "max_bin": "border_count",
    "random_state": "random_seed",
}


class CatBoost(Model):
    fixed_parameters = frozenset(
        {
            *("loss_function", "objective", "cat_features", "text_features", "embedding_features"),
            *("monotone_constraints", "ignored_features", "feature_weights", "task_type"),
            *("verbose", "silent", "train_dir", "save_snapshot", "allow_writing_files"),
        }
    )
    rounds_parameter = "iterations"

    @classmethod
    def parameter_names(cls) -> dict[str, str]:
        names = keywords_of(catboost.CatBoostClassifier, catboost.CatBoostRegressor)
        return names | keywords_of(catboost.CatBoostClassifier) | _ALIASES

    def __init__(self, booster: catboost.CatBoost) -> None:
        self.booster = booster

    @classmethod
    def fit(
        cls, train: Sample, validation: Sample | None, target: Target, boosting: Boosting
    ) -> Self:
        values = np.nan_to_num(train.matrix.values, nan=np.inf)
        if (values == values[0]).all():
            raise InputError(
                "CatBoost cannot fit features that are all constant. Drop it from --models."
            )
        parameters = {
            "loss_function": _LOSSES[target.task],
            "iterations": boosting.max_rounds,
            # Symmetric trees learn less in a round than the other boosters' do.
            "learning_rate": min(2 * boosting.learning_rate, 1),
            "rsm": boosting.column_share,
            "border_count": boosting.max_bins - 1,
            "random_seed": boosting.seed,
            "thread_count": thread_count(),
            "allow_writing_files": False,
            "logging_level": "Silent",
            **({"classes_count": target.n_outputs} if target.task == "multiclass" else {}),
            **boosting.own,
        }
        patience = parameters.pop("early_stopping_rounds", boosting.patience)

        def labelled(sample: Sample) -> catboost.Pool:
            labels = sample.labels.astype(int) if target.classes else sample.labels
            return _pool(sample.matrix, label=labels, weight=sample.unit_weights)

        stopping = {}
        if validation and patience:
            stopping = {"eval_set": labelled(validation), "early_stopping_rounds": patience}
        else:
            parameters.pop("use_best_model", None)
        watch = SimpleNamespace(after_iteration=lambda info: not must_stop(info.iteration))
        model = catboost.CatBoost(parameters)
        return cls(
            model.fit(
                labelled(train), callbacks=[watch] if time_left() < np.inf else None, **stopping
            )
        )

    def margins(self, matrix: Matrix) -> np.ndarray:
        if not len(matrix.values):  # a row of zeros tells the output's width
            return self.margins(
                Matrix(np.zeros((1, matrix.values.shape[1]), np.float32), matrix.n_categories)
            )[:0]
        margins = self.booster.predict(
            _pool(matrix), prediction_type="RawFormulaVal", thread_count=thread_count()
        )
        # A class that no training row has comes out as minus infinity.
        return np.nan_to_num(margins, neginf=-20).reshape(len(matrix.values), -1)

    @property
    def n_rounds(self) -> int:
        return self.booster.tree_count_

    def to_bytes(self) -> bytes:
        with tempfile.TemporaryDirectory() as scratch:
            self.booster.save_model(path := f"{scratch}/model.cbm")
            return Path(path).read_bytes()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(catboost.CatBoost().load_model(blob=stored))


def _pool(matrix: Matrix, **labels: Any) -> catboost.Pool:
    codes, numbers = np.hsplit(matrix.values, [matrix.n_categories])
    parts = pd.DataFrame(np.nan_to_num(codes, nan=-1).astype(np.int32)), pd.DataFrame(numbers)
    table = pd.concat(parts, axis=1, ignore_index=True)
    return catboost.Pool(
        table, cat_features=list(range(matrix.n_categories)), thread_count=thread_count(), **labels
    )
