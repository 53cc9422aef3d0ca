import numpy as np
import polars as pl
import pytest
from scipy import special
from sklearn import metrics

from latentab import InputError
from latentab.evaluation.decision import Decision, Spread, check_decision
from latentab.models.metrics import METRICS
from support import config_of, rows_of

N = 4000


def fit(margins, labels, **settings):
    config = config_of(**settings)
    rows = rows_of(pl.DataFrame({"x": np.arange(len(labels)), "y": labels}), config)
    return Decision.fit(margins.reshape(len(labels), -1), rows, None, rows, config), rows


def coin_flips(seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-1, 1.5, N)
    return logits, rng.random(N) < special.expit(logits)


def test_overconfidence_is_corrected_and_good_probabilities_are_left_alone():
    logits, labels = coin_flips()
    found, _ = fit(2 * logits + 1, labels)
    assert (found.slope, found.intercept) == pytest.approx((0.5, -0.5), abs=0.07)
    assert not fit(2 * logits + 1, labels, calibrate=False)[0].is_calibrated
    assert sum(fit(*coin_flips(seed))[0].is_calibrated for seed in range(40)) <= 2


def test_many_classes_get_a_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(N, 4))
    found, _ = fit(3 * logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1))
    assert (found.slope, found.intercept) == (pytest.approx(1 / 3, abs=0.03), 0)


@pytest.mark.parametrize("name", ["f1", "macro_f1", "accuracy", "balanced_accuracy"])
def test_a_threshold_that_is_chosen_for_a_metric_is_the_best_for_it(name):
    logits, labels = (values[:300] for values in coin_flips())
    score = {
        "f1": metrics.f1_score,
        "macro_f1": lambda *given: metrics.f1_score(*given, average="macro"),
        "accuracy": metrics.accuracy_score,
        "balanced_accuracy": metrics.balanced_accuracy_score,
    }[name]
    shares, found = special.expit(logits), fit(logits, labels, threshold=name, calibrate=False)[0]
    best = max(score(labels, shares >= cut) for cut in shares[::3])
    assert score(labels, found.classes(shares[:, None]) == 1) >= best - 1e-12


def test_costs_move_the_threshold_to_where_the_two_mistakes_cost_the_same():
    found, rows = fit(*coin_flips(), costs={"false_positive": 1, "false_negative": 4})
    assert found.threshold == pytest.approx(1 / 5, abs=0.05)
    assert fit(*coin_flips(), threshold="0.3")[0].threshold == 0.3
    with pytest.raises(InputError, match="threshold is for two classes"):
        check_decision(
            config_of(threshold=0.3),
            rows_of(pl.DataFrame({"x": range(30), "y": np.arange(30) / 7}), config_of()).target,
        )
    assert rows.target.task == "binary"


@pytest.mark.parametrize("n_rows", [19, 400, 5000])
def test_conformal_bounds_hold_their_share_and_follow_the_noise(n_rows):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200 if n_rows < 100 else 20):
        margins = rng.uniform(1, 10, n_rows + 1000)
        labels = margins * (1 + 0.2 * rng.standard_t(5, len(margins)))
        spread = Spread.fit(margins[:n_rows], labels[:n_rows])
        reach = spread.reach(margins[n_rows:], 0.9)
        covered.append((np.abs(labels - margins)[n_rows:] <= reach).mean())
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)
    low, high = spread.reach(np.array([2.0, 9.0]), 0.9)
    assert high > 1.5 * low if n_rows >= 400 else high == low
    with pytest.raises(InputError, match=r"Write 90% as 0\.9"):
        spread.reach(margins, 90)


@pytest.mark.parametrize(
    ("least", "settings", "floor"), [(0, {}, 0), (-1, {}, -3), (0, {"non_negative": False}, -3)]
)
def test_no_prediction_is_below_zero_where_no_label_is(least, settings, floor):
    labels = np.r_[least, np.arange(99) * 3.5]
    found, rows = fit(labels + 1, labels, **settings)
    assert found.predictions(np.array([[-3.0]]), None, rows.target) == floor
    assert (found.bounds(np.array([[0.1]]), 0.9, rows.target)[0, 0] == 0) == (floor == 0)


def test_average_precision_is_scikit_learns():
    rng = np.random.default_rng(0)
    labels, weights, shares = (
        rng.integers(3, size=200),
        rng.random(200),
        rng.random((200, 3)).round(1),
    )
    each = [
        metrics.average_precision_score(labels == c, shares[:, c], sample_weight=weights)
        for c in range(3)
    ]
    score = METRICS["average_precision"].score
    assert score(labels, shares, weights) == pytest.approx(np.mean(each))
    assert score(labels == 1, shares[:, 1:2], weights) == pytest.approx(each[1])
