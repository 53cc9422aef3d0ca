"""scikit-learn's linear models and MLP, both kept as the weights of their layers."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from latentab.data.target import Target
from latentab.models.base import ArrayModel, Boosting, Matrix, Sample
from latentab.models.dense import fit_dense, to_dense
from latentab.models.epochs import best_epoch, label_scaling
from latentab.models.metrics import training_loss

Layers = Sequence[tuple[np.ndarray, np.ndarray]]
_PENALTIES = (1000.0, 100.0, 10.0, 1.0, 0.1)
# The logit of a class that no training row has.
_ABSENT = -20.0


class _Layered(ArrayModel):
    @classmethod
    def of(cls, layers: Layers, **arrays: np.ndarray | float) -> Self:
        for depth, (weight, bias) in enumerate(layers):
            arrays |= {f"weight_{depth}": weight, f"bias_{depth}": bias}
        return cls(**arrays, n_layers=len(layers))

    def margins(self, matrix: Matrix) -> np.ndarray:
        arrays = self.arrays
        layers = [(arrays[f"weight_{i}"], arrays[f"bias_{i}"]) for i in range(arrays["n_layers"])]
        return _forward(to_dense(matrix, arrays), layers)


class Linear(_Layered):
    """Logistic or ridge regression, with the penalty chosen on validation rows."""

    @classmethod
    def parameter_names(cls) -> dict[str, str]:
        return {"C": "C", "alpha": "alpha"}

    @classmethod
    def fit(
        cls, train: Sample, validation: Sample | None, target: Target, boosting: Boosting
    ) -> Self:
        if validation is None or boosting.own:
            own = boosting.own
            return next(iter(cls._path(train, target, [own.get("alpha", 1 / own.get("C", 1))])))
        return min(
            cls._path(train, target, _PENALTIES),
            key=lambda model: training_loss(model.margins(validation.matrix), validation, target),
        )

    def refit(self, train: Sample, target: Target, boosting: Boosting) -> Self:
        return next(iter(self._path(train, target, [float(self.arrays["penalty"])])))

    @classmethod
    def _path(cls, train: Sample, target: Target, penalties: Iterable[float]) -> Iterable[Self]:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression, Ridge

        dense = fit_dense(train.matrix)
        x, logistic = (
            to_dense(train.matrix, dense),
            LogisticRegression(max_iter=200, warm_start=True),
        )
        for penalty in penalties:
            model = logistic.set_params(C=1 / penalty) if target.classes else Ridge(penalty)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(
                    x if target.classes else x.astype(np.float64), train.labels, train.unit_weights
                )
            weight, bias = (
                np.zeros((x.shape[1], target.n_outputs)),
                np.full(target.n_outputs, _ABSENT),
            )
            found = [0]
            if target.task == "multiclass":
                found = model.classes_.astype(int).tolist()
                if len(found) == 2:  # then there is one logit, of the second against the first
                    bias[found.pop(0)] = 0
            weight[:, found], bias[found] = np.atleast_2d(model.coef_).T, model.intercept_
            yield cls.of([(weight, bias)], **dense, penalty=penalty)


class Perceptron(_Layered):
    """Two hidden layers, trained with Adam for as many epochs as validation rows favour."""

    @classmethod
    def parameter_names(cls) -> dict[str, str]:
        names = ("hidden_layer_sizes", "alpha", "batch_size", "learning_rate_init")
        return {name: name for name in (*names, "beta_1", "beta_2", "epsilon")}

    @classmethod
    def fit(
        cls, train: Sample, validation: Sample | None, target: Target, boosting: Boosting
    ) -> Self:
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        dense, n_rows = fit_dense(train.matrix), len(train.labels)
        x, (mean, scale) = to_dense(train.matrix, dense), label_scaling(train, target)
        labels, batch_size = (train.labels - mean) / scale, min(max(n_rows // 100, 64), 512, n_rows)
        # A generator, since from an integer every partial_fit would shuffle the same way.
        model = (MLPClassifier if target.classes else MLPRegressor)(
            hidden_layer_sizes=(128, 64),
            alpha=1e-2,
            batch_size=batch_size,
            random_state=np.random.RandomState(boosting.seed),
        ).set_params(**boosting.own)
        classes = {"classes": np.arange(len(target.classes))} if target.classes else {}

        def train_an_epoch() -> Layers:
            model.partial_fit(x, labels, sample_weight=train.unit_weights, **classes)
            *hidden, (weight, bias) = zip(model.coefs_, model.intercepts_, strict=True)
            last = weight.astype(np.float64) * scale, bias.astype(np.float64) * scale + mean
            return [*((w.copy(), b.copy()) for w, b in hidden), last]

        held_out = (to_dense(validation.matrix, dense), validation) if validation else None
        n_steps = math.ceil(n_rows / batch_size)
        layers, n_epochs = best_epoch(train_an_epoch, _forward, held_out, target, n_steps, boosting)
        return cls.of(layers, **dense, n_rounds=n_epochs)


def _forward(x: np.ndarray, layers: Layers) -> np.ndarray:
    for weight, bias in layers[:-1]:
        x = np.maximum(x @ weight + bias, 0)
    return x @ layers[-1][0] + layers[-1][1]
