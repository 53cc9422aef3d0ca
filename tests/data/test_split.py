import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentab import InputError
from latentab.data.split import GAP, TEST, TRAIN, UNASSIGNED, VALIDATION, split_rows
from support import config_of, rows_of, table


def split(frame, earlier=None, **settings):
    config = config_of(**settings)
    return split_rows(rows_of(frame, config), config, earlier)


@given(st.integers(60, 500), st.integers(0, 99))
def test_every_class_is_split_65_15_20(n, seed):
    frame = table(n, seed, "multiclass")
    codes = split(frame, seed=seed)
    for label in (1, 2, 3):
        own = codes[frame["y"] == label]
        assert np.bincount(own, minlength=3) == pytest.approx(
            np.array([0.65, 0.15, 0.2]) * len(own), abs=1
        )


def test_a_class_of_one_row_is_trained_on():
    frame = table(200, task="multiclass")
    frame[17, "y"] = 4
    assert all(split(frame, seed=seed)[17] == TRAIN for seed in range(20))


@given(st.integers(0, 99), st.sampled_from(["binary", "regression"]))
def test_no_group_is_on_two_sides(seed, task):
    frame = table(400, seed, task).with_columns(shop=pl.col("id") % 40)
    sides = (
        frame.with_columns(split=split(frame, group="shop", seed=seed)).group_by("shop").n_unique()
    )
    assert sides["split"].max() == 1


@pytest.mark.parametrize("gap", [0, 10])
def test_time_runs_from_training_to_test_with_the_gap_between(gap):
    frame = table()
    codes = split(frame, time="day", split__gap=f"{gap}d")
    train, validation, test = (
        frame["day"].filter(codes == code) for code in (TRAIN, VALIDATION, TEST)
    )
    assert gap < (validation.min() - train.max()).days <= gap + 3
    assert gap < (test.min() - validation.max()).days <= gap + 3
    assert (codes == GAP).any() == bool(gap)
    assert len(test) == pytest.approx(80, abs=4)


def test_rows_keep_their_split_and_single_newcomers_fill_all_three():
    frame = table()
    earlier = split(frame)
    earlier[-1] = UNASSIGNED
    later = np.array([split(frame, earlier, seed=seed) for seed in range(200)])
    assert (later[:, :-1] == earlier[:-1]).all()
    assert np.bincount(later[:, -1]) / 200 == pytest.approx([0.65, 0.15, 0.2], abs=0.08)


def test_a_column_decides_and_missing_validation_rows_come_from_training():
    frame = table().with_columns(
        side=pl.when(pl.col("id") < 300).then(pl.lit("Train")).otherwise(pl.lit("test"))
    )
    codes = split(frame, split__column="side")
    assert set(codes[:300]) == {TRAIN, VALIDATION}
    assert set(codes[300:]) == {TEST}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split__column": "city"}, "'city' must say train, validation or test"),
        ({"group": "all"}, "more groups"),
        ({"time": "all"}, "more distinct times"),
        ({"time": "size, cm"}, "'size, cm' is missing in"),
        ({"time": "city"}, "'city' must hold dates"),
        ({"time": "day", "split__gap": 3}, "must be a duration"),
        ({"weight": "x"}, "'x' must be 0 or more"),
    ],
)
def test_an_impossible_split_says_why(settings, message):
    with pytest.raises(InputError, match=message):
        split(table().with_columns(all=1), **settings)
