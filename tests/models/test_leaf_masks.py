from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentab.config.sections import BoostingSettings
from latentab.data.target import Target
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.lightgbm_model import LightGBM

TARGETS = [
    Target("y", "regression"),
    Target("y", "binary", (0, 1)),
    Target("y", "multiclass", (0, 1, 2)),
]


def rows(rng, n, n_levels, missing):
    codes, numbers = rng.integers(n_levels, size=(n, 2)), rng.normal(size=(n, 3)).round(1)
    values = np.hstack([codes, numbers]).astype(np.float32)
    return Matrix(np.where(rng.random(values.shape) < missing, np.nan, values), 2)


def fitted(matrix, target, rng, leaves=8, **own):
    filled = np.nan_to_num(matrix.values, nan=2)
    signal = filled[:, 0] % 3 + filled[:, 2] * filled[:, 3] + rng.normal(size=len(filled))
    labels = signal.astype(int) % len(target.classes) if target.classes else signal
    boosting = Boosting.scaled(BoostingSettings(max_rounds=4), matrix, target, 0)
    boosting = replace(boosting, leaves=leaves, min_leaf_rows=2).with_own(own)
    return LightGBM.fit(Sample(matrix, labels, np.ones(len(labels))), None, target, boosting)


def by_lightgbm(model, matrix):
    return model.booster.predict(matrix.values, raw_score=True).reshape(len(matrix.values), -1)


@settings(max_examples=25)
@given(
    target=st.sampled_from(TARGETS),
    leaves=st.sampled_from([2, 31, 32, 33, 64, 100]),
    n_levels=st.sampled_from([2, 9, 70]),
    missing=st.sampled_from([0, 0.2]),
    seed=st.integers(0, 99),
)
def test_the_masks_give_lightgbms_own_margins(target, leaves, n_levels, missing, seed):
    rng = np.random.default_rng(seed)
    model = fitted(rows(rng, 600, n_levels, missing), target, rng, leaves)
    new = rows(rng, 300, n_levels + 40, 0.2)
    reloaded = LightGBM.from_bytes(model.to_bytes())
    assert reloaded.masks is not None
    assert reloaded.margins(new) == pytest.approx(by_lightgbm(model, new), abs=1e-12)
    assert (by_lightgbm(reloaded, new) == by_lightgbm(model, new)).all()
    assert (reloaded.margins(new[:3]) == reloaded.margins(new)[:3]).all()
    assert reloaded.margins(new[:0]).shape == (0, target.n_outputs)
    assert len(reloaded.to_bytes()) < len(model.text)


@pytest.mark.parametrize(
    "own", [{"linear_tree": True}, {"zero_as_missing": True}, {"min_gain_to_split": 1e9}]
)
def test_trees_that_the_masks_cannot_hold_are_left_to_lightgbm(own):
    rng = np.random.default_rng(0)
    model = LightGBM.from_bytes(
        fitted(new := rows(rng, 300, 4, 0.1), TARGETS[0], rng, **own).to_bytes()
    )
    assert model.masks is None
    assert (model.margins(new) == by_lightgbm(model, new)).all()
