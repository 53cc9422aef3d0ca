"""The scikit-learn transformer, which wraps the same ``FeatureModel`` that a run publishes."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from pydantic import TypeAdapter
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from latentab.applying.applier import Applier, Outputs
from latentab.applying.loaded_version import LoadedVersion
from latentab.base.errors import InputError, LeakWarning, quoted
from latentab.base.names import stored_names
from latentab.config import RunConfig, load_config
from latentab.config.run import Task
from latentab.derived.derivation import Derivation
from latentab.embedder.archive import pack, unpacked
from latentab.embedder.arguments import (
    SECTIONS,
    allowed_settings,
    internal_name,
    numbered,
    role_rows,
    seed_of,
    unlike,
)
from latentab.encoders import encoder_class
from latentab.encoders.devices import choose_device
from latentab.feature_store.files import write_whole
from latentab.feature_store.layout import FeatureSet, VersionFolder
from latentab.feature_store.stores import Store
from latentab.inputs.collection import NO_INPUTS, PinnedInputs
from latentab.learned.network import encoder_settings
from latentab.learned.training_folds import TrainingFolds
from latentab.learned.whole_table import fit_whole_table
from latentab.preprocessing.repeats import mark_copies
from latentab.readers.arrays import (
    as_column,
    as_table,
    category_positions,
    column_names,
    holds_classes,
)
from latentab.readers.frames import Table, as_frame
from latentab.runtime.progress import without_progress_bars

_NO_ROWS = np.empty(0, np.uint64)


class Embedder(TransformerMixin, BaseEstimator):
    """Learn embedding columns (``emb_*``) and target predictions (``score_*``) for a table.

    Like scikit-learn's ``TargetEncoder``, it uses cross-fitting: ``fit_transform(X, y)`` encodes
    each row with models that were not fitted on that row's label. ``transform`` recognises a
    training row by its values, and gives it the same.

    ``X`` is a pandas or polars DataFrame or a two-dimensional array. It may contain strings, dates
    and missing values.

    Args:
        encoder: The network to train: "auto", "reusable", "recontab", "recontab-self",
            "entity", "tabtransformer" or "vime".
        task: "binary", "multiclass" or "regression". By default it is inferred from ``y``.
        categorical: The names or positions of numeric columns that are really categories.
        scores: Whether to add ``score_*``, the cross-fitted predictions of ``y``.
        time_budget: The longest time to spend training the networks, in seconds.
        device: "cpu", "cuda", or "auto" to use a GPU if there is one.
        random_state: The seed for the folds, the initial weights and the order of batches.
        settings: Further settings of ``latentab run``, such as ``{"pretrain.epochs": 20}``.

    Attributes:
        n_features_in_: The number of columns seen during ``fit``.
        feature_names_in_: The names of those columns. It is defined only if they had names.
    """

    def __init__(
        self,
        encoder: str = "auto",
        *,
        task: Task | None = None,
        categorical: Sequence[str | int] | None = None,
        scores: bool = True,
        time_budget: float | None = None,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        random_state: int | np.random.RandomState | None = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.encoder = encoder
        self.task = task
        self.categorical = categorical
        self.scores = scores
        self.time_budget = time_budget
        self.device = device
        self.random_state = random_state
        self.settings = settings

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """Fit the encoder to ``X``.

        The other arguments have one value for each row of ``X``, and are matched to it by position.

        Args:
            y: Class labels or regression targets. A missing value marks an unlabelled row. If
                ``y`` is None, the fit is self-supervised.
            sample_weight: The weight of each row's label in the loss.
            groups: Group labels. A group's rows are kept in one fold, so no row is embedded by a
                model that saw a label from its group.
            times: Dates or numbers. Each row is then embedded by a model that saw only the labels
                of earlier rows.
        """
        self._fit(X, y, sample_weight, groups, times)
        return self

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
    ) -> Any:
        """Fit the encoder, and return out-of-fold values for the rows of ``X``.

        The arguments are those of ``fit``. The result is a float32 array with one row for each row
        of ``X``, and the columns that ``get_feature_names_out`` lists.
        """
        frame, folds = self._fit(X, y, sample_weight, groups, times)
        typed = self._applier.model.preprocessor.columns.transform(frame)
        return _stacked(self._applier.outputs(typed, folds))

    def transform(self, X: Any) -> Any:
        """Return the learned columns, which are out-of-fold for a training row.

        If the columns of ``X`` have names, they may come in any order, and extra ones are ignored.
        A ``LeakWarning`` is issued if most are training rows that have no such values.
        """
        if not self.__sklearn_is_fitted__():  # the check itself is slow beside one row
            check_is_fitted(self)
        names = column_names(table := as_table(X))
        if names is None or not hasattr(self, "feature_names_in_"):
            validate_data(self, table, reset=False, skip_check_array=True)
            names = self._input_names()
        warn = partial(warnings.warn, stacklevel=4)
        found = self._applier.apply(table, stored_names(names), self._inputs, warn)
        if found.n_exposed > len(table) / 2:
            warnings.warn(
                "Most of these rows are ones that the Embedder was fitted on, so the result comes "
                "from models that have seen their labels. To train or evaluate a model on these "
                "rows, use their out-of-fold values from fit_transform, or from the store.",
                LeakWarning,
                stacklevel=3,
            )
        return _stacked(found.columns)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the output names: ``emb_000``, ``emb_001`` and so on, then any ``score_*``.

        ``input_features`` is checked against the fitted columns, but does not affect the result.
        """
        check_is_fitted(self)
        if input_features is not None:
            given = [str(name) for name in input_features]
            if hasattr(self, "feature_names_in_") and given != self._input_names():
                raise InputError(
                    f"input_features is not equal to feature_names_in_: got {quoted(given)}."
                )
            if len(given) != self.n_features_in_:
                raise InputError(
                    "input_features should have length equal to the number of features "
                    f"({self.n_features_in_}), got {len(given)}."
                )
        model = self._applier.model
        return np.array(model.embedding_columns + model.score_columns, object)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the fitted estimator as one zip file, which later releases can also load.

        The file contains no pickle.
        """
        check_is_fitted(self)
        (file := Path(path).expanduser()).parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, self._packed())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Load an estimator that ``save`` wrote. No code from the file is executed."""
        try:
            packed = Path(path).expanduser().read_bytes()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}.") from error
        with unpacked(packed, str(path)) as (folder, stored):
            embedder = cls(**stored["parameters"]).set_output(transform=stored["output"])
            embedder._set_inputs(stored["feature_names_in"], stored["n_features_in"])
            embedder._open(folder)
        return embedder

    @classmethod
    def from_store(
        cls, name: str, version: int | None = None, *, home: str | os.PathLike[str] | None = None
    ) -> Self:
        """Load the fitted encoder of a version of the feature set ``name``.

        The default is the current version. ``transform`` then gives the same learned columns as
        ``latentab embed``. It takes the source columns, and makes any derived columns itself, from
        the side tables and event logs that the version saved. ``home`` is as for ``FeatureStore``.
        """
        found = FeatureSet.existing(Store.for_reading(home), name).find(version)
        found.check("encoder", "derived", "inputs", "training_rows.npy")
        manifest = found.manifest
        config = manifest.settings
        embedder = cls(config.encoder, task=config.task, random_state=config.seed)
        embedder._open(found)
        applier = embedder._applier
        read = set(applier.model.preprocessor.columns.names)
        if not config.groups.collapse and read <= set(manifest.columns.source):
            applier, embedder._inputs = replace(applier, derivation=Derivation()), NO_INPUTS
        if not manifest.encoder.uses_labels:
            applier = replace(applier, training_hashes=_NO_ROWS)
        embedder._applier, names = applier, list(applier.needs)
        embedder._set_inputs(names, len(names))
        chosen = config.model_dump(include={*SECTIONS, "target_transform"}, exclude_defaults=True)
        categorical = [column for column in config.categorical if column in names]
        return embedder.set_params(categorical=categorical or None, settings=chosen or None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_applier")

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model in the format of ``save``, without GPU tensors or internal classes."""
        state = dict(super().__getstate__())
        if self.__sklearn_is_fitted__():
            del state["_applier"], state["_inputs"]
            state["_archive"] = self._packed()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: value for key, value in state.items() if key != "_archive"})
        if "_archive" in state:
            with unpacked(state["_archive"], "the pickled Embedder") as (folder, _):
                self._open(folder)

    def _fit(
        self, X: Any, y: Any, weights: Any, groups: Any, times: Any
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """Fit, and return ``X`` as a polars frame together with the fold of each row.

        If fitting fails, the estimator is left unchanged.
        """
        table = as_table(X)
        if len(table) < 2 or not table.shape[1]:
            raise InputError(
                f"X needs at least two rows and one column, but has {len(table)} sample(s) and "
                f"{table.shape[1]} column(s)."
            )
        if y is None and weights is not None:
            raise InputError("sample_weight weighs the labels, so it needs y.")
        if not encoder_class(self.encoder).uses_labels:
            y = weights = None
        given_names = column_names(table)
        names = given_names or numbered(table.shape[1])
        frame = as_frame(table, stored_names(names))
        given = {"target": y, "weight": weights, "group": groups, "time": times}
        roles = {
            role: as_column(given[role], unlike(argument, names), len(frame))
            for role, argument in zip(given, ("y", "sample_weight", "groups", "times"), strict=True)
            if given[role] is not None
        }
        config, refit = self._config(table, names, roles, holds_classes(y))
        rows = replace(role_rows(roles, config, len(frame)), frame=frame)
        rows, repeats = mark_copies(rows, config)
        if rows.target and (message := repeats.warning()):
            warnings.warn(message, stacklevel=3)
        with without_progress_bars():
            model, folds = fit_whole_table(rows, config, refit)
        columns = model.preprocessor.columns
        if columns.dropped:
            causes = "; ".join(f"{name!r}, since {why}" for name, why in columns.dropped.items())
            warnings.warn(f"Not used as a feature: {causes}.", stacklevel=3)
        # These hashes let transform recognise training rows. Features that recur by chance are left
        # out, because new rows are likely to have those same values too.
        known = rows.where(rows.labelled)
        if known.copies is not None:
            known = known.where(np.unique(known.copies, return_index=True)[1])
        hashes, counts = np.unique(columns.hashes(known.frame), return_counts=True)
        model = model if self.scores else replace(model, scorer=None)
        assert model.network is not None
        is_in_time = len(model.network.serving) == 1
        known_folds = TrainingFolds.of(columns.hashes(frame), folds, is_in_time, pl.DataFrame())
        self._applier: Applier = Applier(
            model, training_hashes=hashes[counts == 1], training_folds=known_folds
        )
        self._inputs: PinnedInputs = NO_INPUTS
        self._set_inputs(given_names, len(names))
        return frame, folds

    def _config(
        self, table: Table, names: list[str], roles: Mapping[str, pl.Series], classes: bool
    ) -> tuple[RunConfig, bool]:
        """Return the run config that is equivalent to the parameters, and whether to refit."""
        settings = allowed_settings({} if self.settings is None else self.settings)
        refit = settings.pop("refit", True)
        for key, value in {"scores": self.scores, "refit": refit}.items():
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{key} must be True or False, got {value!r}.")
        if "target" not in roles and encoder_class(self.encoder).needs_labels:
            raise InputError(f"the {self.encoder} encoder learns from labels, so it needs y.")
        listed = [] if self.categorical is None else self.categorical
        listed = [*([listed] if isinstance(listed, str) else listed), *category_positions(table)]
        task = self.task or ("multiclass" if classes else None)
        own = {
            "encoder": self.encoder,
            "task": task if "target" in roles else None,
            "categorical": [internal_name(column, names, "categorical") for column in listed],
            "time_budget": self.time_budget,
            "device": self.device,
            "seed": seed_of(self.random_state),
            **{role: values.name for role, values in roles.items()},
            # The boosted trees are used only for the scores, so they need no training here.
            **({} if self.scores else {"boosting.max_rounds": 1}),
        }
        config = load_config({"data": "X", **settings}, own)
        for key, wanted in {"ignore": config.ignore, "text.columns": config.text.columns}.items():
            own[key] = [internal_name(column, names, key) for column in wanted]
        config = load_config({"data": "X", **settings}, own)
        encoder_settings(config)
        return config, refit

    def _input_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", numbered(self.n_features_in_)))

    def _set_inputs(self, names: list[str] | None, n_columns: int) -> None:
        self.n_features_in_: int = n_columns
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = np.array(names, object)

    def _open(self, files: VersionFolder) -> None:
        """Load the fitted model. One that was fitted on a GPU also loads on a host without one."""
        device = choose_device("cpu" if self.device == "cpu" else "auto")
        loaded, seen = LoadedVersion.of(files, str(device)), np.load(files.training_hashes)
        self._applier = Applier(
            loaded.model, loaded.derivation, seen, training_folds=loaded.training_folds
        )
        self._inputs = loaded.inputs.in_memory()

    def _packed(self) -> bytes:
        parameters = self.get_params(deep=False)
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        description = {
            "parameters": TypeAdapter(Any).dump_python(parameters, mode="json", fallback=_plain),
            "output": getattr(self, "_sklearn_output_config", {}).get("transform"),
            "n_features_in": self.n_features_in_,
            "feature_names_in": self._input_names() if hasattr(self, "feature_names_in_") else None,
        }
        return pack(description, self._applier, self._inputs)


def _stacked(columns: Outputs) -> np.ndarray:
    return np.column_stack(list(columns.values()))


def _plain(value: Any) -> Any:
    """Convert a parameter to a JSON type. Parameter searches pass numpy scalars and arrays."""
    return value.tolist() if hasattr(value, "tolist") else list(value)
