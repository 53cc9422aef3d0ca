"""LightGBM, with native categories and nulls."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from latentab.base.errors import InputError
from latentab.data.target import Target
from latentab.models.base import Boosting, Matrix, Model, Sample, check_objective
from latentab.models.leaf_masks import LeafMasks
from latentab.models.threads import thread_count
from latentab.runtime.budget import must_stop

if TYPE_CHECKING:
    import lightgbm

_MAX_BUNDLED = 2000
_STOPPING = ("num_iterations", "early_stopping_round")
_OBJECTIVES = {"regression": {"regression", "regression_l1", "huber", "fair", "quantile"}}
# Predictions need none of these, and they are two thirds of a model's size. "tree_sizes" would be
# wrong without the others.
_STATISTICS = re.compile(r"^(tree_sizes|split_gain|leaf_weight|leaf_count|internal_\w+)=.*\n", re.M)


class LightGBM(Model):
    tunable = frozenset({"leaves", "min_leaf_rows", "l2", "random_thresholds"})
    fixed_parameters = frozenset(
        {
            *("task", "data", "valid", "num_class", "categorical_feature", "device_type"),
            *("monotone_constraints", "interaction_constraints", "feature_contri", "tree_learner"),
            *("max_bin_by_feature", "sigmoid", "reg_sqrt", "input_model", "machines"),
        }
    )
    rounds_parameter = "num_iterations"

    @classmethod
    def parameter_names(cls) -> dict[str, str]:
        import lightgbm

        aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
        return {alias: name for name, own in aliases.items() for alias in own}

    def __init__(self, text: str) -> None:
        """``text`` is the model in LightGBM's own format."""
        self.text = text

    @cached_property
    def booster(self) -> "lightgbm.Booster":
        import lightgbm

        return lightgbm.Booster(model_str=self.text)

    @cached_property
    def masks(self) -> LeafMasks | None:
        return LeafMasks.of(self.text)

    def __getstate__(self) -> dict[str, str]:
        return {"text": self.text}

    @classmethod
    def fit(
        cls,
        train: Sample,
        validation: Sample | None,
        target: Target,
        boosting: Boosting,
    ) -> Self:
        import lightgbm

        own = boosting.own
        patience = own.get("early_stopping_round", boosting.patience)
        # DART changes earlier trees, so it has no best round to go back to.
        stops = validation and patience > 0 and own.get("boosting") != "dart"
        stopping = [lightgbm.early_stopping(patience, verbose=False)] if stops else []
        # Binning depends on the seed and on nothing that is tuned.
        key = boosting.seed, boosting.max_bins, repr(own), id(validation)
        if key not in train.binned:
            data = _dataset(train, None)
            train.binned[key] = data, validation and _dataset(validation, data)
        data, held_out = train.binned[key]
        booster = lightgbm.train(
            {"num_threads": thread_count(), **lightgbm_parameters(train, target, boosting)},
            data,
            own.get("num_iterations", boosting.max_rounds),
            valid_sets=[held_out] if stops else None,
            callbacks=[_watch_the_time, *stopping],
        )
        return cls(booster.model_to_string(booster.best_iteration))

    def margins(self, matrix: Matrix) -> np.ndarray:
        if self.masks:
            return self.masks.margins(matrix.values)
        size = (len(matrix.values), self.booster.num_model_per_iteration())
        if not size[0]:
            return np.empty(size)
        margins = self.booster.predict(matrix.values, raw_score=True, num_threads=thread_count())
        return np.asarray(margins).reshape(size)

    @property
    def n_rounds(self) -> int:
        n_outputs = self.text.partition("num_tree_per_iteration=")[2].partition("\n")[0]
        return self.text.count("\nTree=") // int(n_outputs)

    def to_bytes(self) -> bytes:
        return _STATISTICS.sub("", self.text).encode()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(stored.decode())


def lightgbm_parameters(train: Sample, target: Target, boosting: Boosting) -> dict[str, Any]:
    """Return the parameters for ``lightgbm.train``, except the rounds and threads."""
    # With many classes, most rows add almost nothing to a leaf's Hessian, so its value explodes.
    many = target.task == "multiclass"
    own = {key: value for key, value in boosting.own.items() if key not in _STOPPING}
    check_objective(own.get("objective", target.task), _OBJECTIVES.get(target.task, {target.task}))
    if own.get("boosting") in ("rf", "random_forest"):
        raise InputError(
            "boosting cannot be 'rf'. For a random forest, use --models random-forest."
        )
    samples_rows = "goss" in (own.get("boosting"), own.get("data_sample_strategy"))
    return {
        "objective": target.task,
        **({"num_class": target.n_outputs, "max_delta_step": 5.0} if many else {}),
        "learning_rate": boosting.learning_rate,
        "num_leaves": boosting.leaves,
        "min_data_in_leaf": boosting.min_leaf_rows,
        "min_data_per_group": 5 * boosting.min_leaf_rows,
        "lambda_l2": boosting.l2 + many,
        "feature_fraction": boosting.column_share,
        "bagging_fraction": 0.8 if len(train.labels) >= 10 and not samples_rows else 1.0,
        "bagging_freq": 1,
        "max_bin": boosting.max_bins,
        "feature_pre_filter": False,
        # Looking for sparse columns to bundle takes time as the square of their number.
        **({"enable_bundle": False} if train.matrix.values.shape[1] > _MAX_BUNDLED else {}),
        # The errors of a good starting score are mostly noise, which random thresholds fit less.
        "extra_trees": boosting.random_thresholds or train.start is not None,
        "seed": boosting.seed,
        # Otherwise LightGBM picks its histogram method by timing both, and results can vary.
        "force_col_wise": not own.get("force_row_wise"),
        "deterministic": True,
        "verbosity": -1,
        **own,
    }


def _watch_the_time(progress: "lightgbm.callback.CallbackEnv") -> None:
    import lightgbm

    if progress.iteration + 1 < progress.end_iteration and must_stop(progress.iteration + 1):
        raise lightgbm.EarlyStopException(progress.iteration, progress.evaluation_result_list or [])


def _dataset(sample: Sample, reference: "lightgbm.Dataset | None") -> "lightgbm.Dataset":
    import lightgbm

    return lightgbm.Dataset(
        sample.matrix.values,
        sample.labels,
        reference=reference,
        free_raw_data=False,
        weight=sample.unit_weights,
        init_score=None if sample.start is None else sample.start.ravel(order="F"),
        categorical_feature=list(range(sample.matrix.n_categories)),
    )
