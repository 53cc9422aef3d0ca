import numpy as np
import pytest

from latentab.config import BoostingSettings
from latentab.data.target import Target
from latentab.downstream import MODELS, model_class
from latentab.downstream.base import Boosting, Matrix, Sample

TARGET = Target("y", "regression")


def sample(n, seed):
    """Every other category raises the label, which no threshold on the codes can say."""
    rng = np.random.default_rng(seed)
    values = np.column_stack([rng.integers(0, 12, n), rng.normal(size=n)]).astype(np.float32)
    values[::5, 1] = np.nan
    labels = 4 * (values[:, 0] % 2) + 2 * np.isnan(values[:, 1]) + rng.normal(size=n)
    return Sample(Matrix(values, n_categories=1), labels, np.ones(n))


@pytest.mark.parametrize("name", MODELS)
def test_it_stops_at_the_best_round_and_reloads_there(tmp_path, name):
    train, validation = sample(800, 0), sample(400, 1)
    boosting = Boosting.scaled(BoostingSettings(learning_rate=0.3), train.matrix, TARGET, 0)
    model = model_class(name).fit(train, validation, TARGET, boosting)
    model.save(tmp_path / "model")
    loaded = model_class(name).load(tmp_path / "model")
    exactly = Boosting(**{**vars(boosting), "max_rounds": model.n_rounds})
    for other in (loaded, model_class(name).fit(train, None, TARGET, exactly)):
        assert (other.margins(validation.matrix) == model.margins(validation.matrix)).all()
    assert model.n_rounds < 100
    assert np.std(loaded.margins(validation.matrix)[:, 0] - validation.labels) < 1.2
    assert loaded.margins(validation.matrix[np.zeros(400, bool)]).shape == (0, 1)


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
