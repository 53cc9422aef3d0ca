from dataclasses import replace

import numpy as np
import pytest

from latentab.config.sections import BoostingSettings
from latentab.data.target import Target
from latentab.models import model_class
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.tuning import alternatives, fit_best, validation_loss

TARGET = Target("y", "regression")


def sample(n, seed, noise):
    """A sum of steps, which small trees fit best if there is noise. Without noise, a product."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 10)).astype(np.float32)
    labels = (x[:, :4] > 0).sum(axis=1) if noise else x[:, 0] * np.sin(2 * x[:, 1])
    return Sample(Matrix(x), labels + noise * rng.normal(size=n), np.ones(n))


@pytest.mark.parametrize("name", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("noise", [0, 2])
def test_small_trees_are_chosen_only_where_they_are_better(name, noise):
    train, validation, test = (sample(1000, seed, noise) for seed in range(3))
    settings = BoostingSettings(learning_rate=0.2, max_rounds=60)
    kind, boosting = model_class(name), Boosting.scaled(settings, train.matrix, TARGET, 0)
    tuned, chosen = fit_best(kind, train, validation, TARGET, boosting)
    fixed, none = fit_best(kind, train, validation, TARGET, replace(boosting, n_settings=1))
    assert none == {}
    assert (chosen.get("leaves", boosting.leaves) < boosting.leaves) == bool(noise)
    assert validation_loss(tuned, test, TARGET) <= validation_loss(fixed, test, TARGET)


@pytest.mark.parametrize(("n_rows", "n_others"), [(20_000, 3), (200_000, 1), (2_000_000, 0)])
def test_a_costlier_table_tries_fewer_settings(n_rows, n_others):
    raw = Matrix(np.broadcast_to(np.float32(0), (n_rows, 30)))
    assert len(alternatives(Boosting.scaled(BoostingSettings(), raw, TARGET, 0))) == n_others
