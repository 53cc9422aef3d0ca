import numpy as np
import polars as pl
import pytest

from latentab.evaluation.intervals import (
    gain_bounds,
    interval_notes,
    metric_interval,
    paired_bootstrap,
    resampling_units,
)
from latentab.models.metrics import METRICS
from support import config_of, rows_of, snapshots, table

AUROC, RMSE = METRICS["auroc"], METRICS["rmse"]


def labelled_snapshots(n_customers, n_dates):
    frame = snapshots(n_customers, n_dates + 1).drop_nulls("y")
    return rows_of(frame, config_of(id="customer", time="day"))


def two_guesses(n_rows, seed=0):
    return np.random.default_rng(seed).random((2, n_rows, 1))


def test_with_two_dates_one_customer_more_or_less_hardly_changes_the_interval():
    rows, guesses = labelled_snapshots(400, 2), two_guesses(800)
    whole, *others = (
        paired_bootstrap(AUROC, rows.where(kept), *guesses[:, kept], 300, 0)
        for kept in (rows.entities != left_out for left_out in (-1, 0, 1, 2))
    )
    assert others == pytest.approx([whole] * 3, rel=0.2)
    assert resampling_units(rows)[1] == "entities"
    (note,) = interval_notes(rows)
    assert "only 2 dates, so the interval does not cover change over time" in note


@pytest.mark.parametrize("shared_by", ["entities", "times"])
def test_with_many_dates_errors_shared_by_a_customer_or_a_date_are_covered(shared_by):
    rows, rng, covered = labelled_snapshots(30, 8), np.random.default_rng(0), []
    codes = np.unique(getattr(rows, shared_by), return_inverse=True)[1]
    for seed in range(80):
        first, second = ((rows.labels + rng.normal(size=30)[codes])[:, None] for _ in range(2))
        scores = [RMSE.score(rows.labels, each, rows.weights) for each in (first, second)]
        covered.append(np.ptp(scores) <= paired_bootstrap(RMSE, rows, first, second, 50, seed))
    assert np.mean(covered) >= 0.9
    assert resampling_units(rows)[1] == "entities and time blocks"
    assert interval_notes(rows) == []


def test_copies_of_the_test_rows_do_not_narrow_the_interval():
    frame, guesses, thrice = table(300), two_guesses(300), np.arange(900) // 3
    once = paired_bootstrap(AUROC, rows_of(frame, config_of()), *guesses, 500, 0)
    copied = paired_bootstrap(
        AUROC, rows_of(frame[thrice], config_of()), *guesses[:, thrice], 500, 0
    )
    assert copied == pytest.approx(once, rel=0.15)


def test_skewed_weights_do_not_make_noise_look_like_lift():
    rng, claims = np.random.default_rng(0), []
    for seed in range(150):
        frame = pl.DataFrame({"y": np.arange(200) % 2, "w": rng.lognormal(0, 3, 200)})
        rows, (first, second) = rows_of(frame, config_of(weight="w")), two_guesses(200, seed)
        scores = [AUROC.score(rows.labels, each, rows.weights) for each in (first, second)]
        half_width = paired_bootstrap(AUROC, rows, first, second, 50, seed)
        claims.append(half_width is not None and np.ptp(scores) > half_width)
    assert np.mean(claims) <= 0.05


def test_one_dominant_weight_gives_no_interval_and_says_why():
    rows = rows_of(table().with_columns(w=np.r_[1e6, np.ones(399)]), config_of(weight="w"))
    assert paired_bootstrap(AUROC, rows, *two_guesses(400), 100, 0) is None
    assert metric_interval(AUROC, rows, two_guesses(400)[0], 100, 0).low is None
    assert "400 scored rows count as about 1, so there is no" in interval_notes(rows)[0]


def test_a_gain_is_bounded_by_what_the_metric_allows():
    assert gain_bounds(AUROC, 0.1, 2.0, baseline=0.7) == pytest.approx((-0.7, 0.3))
    assert gain_bounds(AUROC, 0.1, 0.05, baseline=0.7) == pytest.approx((0.05, 0.15))
    assert gain_bounds(RMSE, 1.0, 5.0, baseline=3.0) == (-4.0, 3.0)


def test_one_models_accuracy_has_about_the_binomial_interval():
    rows = rows_of(table(1000), config_of())
    guesses = np.where(np.arange(1000) < 800, rows.labels, 1 - rows.labels)[:, None]
    found = metric_interval(METRICS["accuracy"], rows, guesses, 1000, 0)
    assert (found.value, found.low, found.high) == pytest.approx((0.8, 0.774, 0.824), abs=0.003)


@pytest.mark.parametrize("name", ["auroc", "accuracy", "log_loss"])
@pytest.mark.parametrize("n_wrong", [0, 1, 40])
def test_one_models_interval_has_some_width_and_stays_in_range(name, n_wrong):
    rows, metric = rows_of(table(40), config_of()), METRICS[name]
    guesses = np.where(np.arange(40) < n_wrong, 1 - rows.labels, rows.labels) * 0.8 + 0.1
    guesses += np.random.default_rng(0).uniform(-0.05, 0.05, 40)
    found = metric_interval(metric, rows, guesses[:, None], 200, 0)
    assert 0 <= found.low <= found.value <= found.high <= (np.inf if name == "log_loss" else 1)
    assert found.low < found.high
