import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor

from latentab import InputError
from latentab.base import errors
from latentab.config.sections import BoostingSettings
from latentab.data.target import Target
from latentab.models import MODELS, model_class
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.dense import fit_dense, to_dense
from latentab.models.links import to_predictions
from latentab.models.metrics import training_loss

TARGET = Target("y", "regression")


def sample(n, seed):
    """Every other category raises the label, which no threshold on the codes can say."""
    rng = np.random.default_rng(seed)
    values = np.column_stack([rng.integers(0, 12, n), rng.normal(size=n)]).astype(np.float32)
    values[::5, 1] = np.nan
    labels = 4 * (values[:, 0] % 2) + 2 * np.isnan(values[:, 1]) + rng.normal(size=n)
    return Sample(Matrix(values, n_categories=1), labels, np.ones(n))


@pytest.mark.parametrize("name", ["lightgbm", "xgboost", "catboost"])
def test_a_booster_stops_at_the_best_round_and_reloads_there(tmp_path, name):
    train, validation = sample(800, 0), sample(400, 1)
    boosting = Boosting.scaled(BoostingSettings(learning_rate=0.3), train.matrix, TARGET, 0)
    model = model_class(name).fit(train, validation, TARGET, boosting)
    model.save(tmp_path / "model")
    loaded = model_class(name).load(tmp_path / "model")
    assert (loaded.margins(validation.matrix) == model.margins(validation.matrix)).all()
    assert loaded.refit(train, TARGET, boosting).n_rounds == model.n_rounds
    assert model.n_rounds < 100
    assert np.std(loaded.margins(validation.matrix)[:, 0] - validation.labels) < 1.2


def test_boosting_from_a_confident_start_does_not_blow_up():
    rng, target = np.random.default_rng(0), Target("y", "multiclass", tuple(range(5)))
    guesses = rng.integers(0, 5, 3000)
    labels = np.where(rng.random(3000) < 0.02, (guesses + 1) % 5, guesses)
    matrix = Matrix(rng.normal(size=(3000, 4)).astype(np.float32))
    train = Sample(matrix, labels, np.ones(3000), start=9 * np.eye(5)[guesses])
    boosting = Boosting.scaled(BoostingSettings(learning_rate=0.2, max_rounds=3), matrix, target, 0)
    margins = train.start + model_class("lightgbm").fit(train, None, target, boosting).margins(
        matrix
    )
    assert (margins.argmax(axis=1) == guesses).all()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_every_model_learns_reloads_and_refits(tmp_path, name, task):
    """Of four classes, the second is only among the validation rows."""
    target = Target("y", task, {"binary": (0, 1), "multiclass": (0, 1, 2, 3)}.get(task, ()))
    train, validation = sample(600, 0), sample(200, 1)
    for rows in (train, validation):
        if task != "regression":
            rows.labels[:] = np.where(
                rows.labels > 3, 1 if task == "binary" else 2 + (rows.labels > 5), 0
            )
        else:
            rows.labels[:] += 1000
    validation.labels[0] = 1 if target.classes else 1000
    rounds = BoostingSettings(learning_rate=0.3, max_rounds=30)
    boosting = Boosting.scaled(rounds, train.matrix, target, 0)
    boosting = boosting.with_own({"n_steps": 1, "n_independent": 1} if name == "tabnet" else {})
    model = model_class(name).fit(train, validation, target, boosting)
    model.save(tmp_path / "model")
    loaded, margins = model_class(name).load(tmp_path / "model"), model.margins(validation.matrix)
    assert (loaded.margins(validation.matrix) == margins).all()
    assert np.isfinite(to_predictions(margins, target)).all()
    assert loaded.margins(validation.matrix[np.arange(1)]) == pytest.approx(margins[:1], abs=1e-3)
    assert loaded.margins(validation.matrix[np.arange(0)]).shape == (0, target.n_outputs)
    blind = np.full_like(margins, 0 if target.classes else train.labels.mean())
    for each in (margins, loaded.refit(train, target, boosting).margins(validation.matrix)):
        assert training_loss(each, validation, target) < 0.85 * training_loss(
            blind, validation, target
        )


def test_the_stored_forest_predicts_as_scikit_learn_does(monkeypatch):
    fitted, fit = [], RandomForestRegressor.fit
    monkeypatch.setattr(
        RandomForestRegressor, "fit", lambda *given: fitted.append(given[0]) or fit(*given)
    )
    train, rows = sample(300, 0), sample(100, 1).matrix
    rows.values[::7, 0] = np.nan  # no training row has a gap here
    boosting = Boosting.scaled(BoostingSettings(), train.matrix, TARGET, 0)
    model = model_class("random-forest").fit(train, None, TARGET, boosting)
    assert model.margins(rows)[:, 0] == pytest.approx(fitted[0].predict(rows.values))


def test_an_embedding_keeps_its_shape_while_other_numbers_are_standardised():
    values = np.array([[0, 100, -1, -7], [1, 300, 1, 7]], np.float32)
    fitted = fit_dense(Matrix(values, 1, range(2, 4)))
    rows = Matrix(np.vstack([values, np.full(4, np.nan)]), 1)
    expected = [[1, 0, -1, -0.2, -1.4], [0, 1, 1, 0.2, 1.4], [0, 0, 0, 0, 0]]
    assert to_dense(rows, fitted) == pytest.approx(np.array(expected))


def test_a_missing_extra_is_named_with_its_install_line(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install .*\[catboost\]"):
        model_class("catboost")


@pytest.mark.parametrize("n_features", [5, 200])
def test_the_scaled_settings_are_plain_values_that_a_manifest_can_hold(n_features):
    raw, target = Matrix(np.zeros((500, n_features), np.float32)), Target("y", "regression")
    settings = vars(Boosting.scaled(BoostingSettings(), raw, target, 0))
    assert settings.pop("own") == {}
    assert {type(value) for value in settings.values()} <= {bool, int, float}
