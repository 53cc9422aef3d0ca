"""Shifting or scaling a column, by however much, must leave the score where it was."""

import numpy as np
import polars as pl
import pytest

from latentab import InputError
from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, VALIDATION
from latentab.data.target import Target
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.preprocessing.columns import Columns
from support import config_of

RNG = np.random.default_rng(0)
X = RNG.integers(0, 1000, 400)
Y = np.sin(X / 200) + RNG.normal(0, 0.1, 400)
SPLIT = np.resize([TRAIN, TRAIN, VALIDATION, TEST], 400)
MOVES = [(1e12, 1), (0, 1e-40), (-3e25, 1e20), (0, 1e60), (5, 1e-9)]


def errors(x, y, scale=1):
    config = config_of(
        task="regression",
        non_negative=False,
        cross_fit__folds=2,
        pretrain__epochs=12,
        models="lightgbm",
    )
    frame = pl.DataFrame({"x": x, "y": y})
    rows = Rows.of(frame, config, Target.of(frame["y"], config))
    fitted, comparison = fit_and_compare(rows, SPLIT, config)
    scores = fitted.model.transform(comparison.test_rows.frame)["score_value"].to_numpy()
    stored = np.sqrt(np.mean((scores - comparison.test_rows.labels) ** 2))
    return np.array([*(trial.test["rmse"] for trial in comparison.trials), stored]) / scale


@pytest.fixture(scope="module")
def expected():
    return pytest.approx(errors(X, Y), rel=0.1)


@pytest.mark.parametrize(("shift", "scale"), MOVES)
def test_a_feature_and_a_target_may_have_any_size(shift, scale, expected):
    assert errors(shift + X * float(scale), shift + Y * scale, scale) == expected


@pytest.mark.parametrize("unit", [1, 10**9])
def test_nanoseconds_since_1970_keep_their_digits(unit, expected):
    assert errors(1_700_000_000 * 10**9 + X * unit, Y) == expected


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Float64])
def test_a_placeholder_does_not_cost_the_other_values_their_digits(dtype):
    frame = pl.DataFrame({"x": pl.Series([0, *(10**15 + X)], dtype=dtype)})
    numbers = Columns.fit(frame, config_of()).transform(frame).numbers[1:, 0]
    assert (numbers - numbers.min() == X - X.min()).all()


@pytest.mark.parametrize(
    "values",
    [pl.Series(17 * 10**17 + X).cast(pl.Decimal(38, 0)), pl.Series(X).cast(pl.Duration("ns"))],
)
def test_long_decimals_and_short_durations_keep_their_digits(values):
    frame = values.to_frame("x")
    assert len(np.unique(Columns.fit(frame, config_of()).transform(frame).numbers)) == len({*X})


def test_a_target_that_no_float_can_tell_apart_is_refused():
    with pytest.raises(InputError, match="Subtract its smallest value"):
        Target.of(pl.Series("y", 17 * 10**17 + X), config_of())
