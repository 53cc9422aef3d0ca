from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from latentab.data.split import split_rows
from latentab.evaluation import comparison as comparing
from latentab.evaluation.candidates import Candidate, list_candidates
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.evaluation.intervals import corrected_t, paired_bootstrap, resampling_units
from latentab.evaluation.verdict import Gain, Lift, measure_lift
from latentab.models.metrics import METRICS
from support import config_of, rows_of, table


@given(st.integers(0, 999))
def test_metrics_agree_with_scikit_learn_under_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    labels, weights = np.arange(50) % 2.0, rng.random(50)
    predicted = rng.integers(1, 9, 50) / 9
    expected = {
        "auroc": reference.roc_auc_score(labels, predicted, sample_weight=weights),
        "accuracy": reference.accuracy_score(labels, predicted > 0.5, sample_weight=weights),
        "log_loss": reference.log_loss(labels, predicted, sample_weight=weights),
        "rmse": reference.root_mean_squared_error(labels, predicted, sample_weight=weights),
        "mae": reference.mean_absolute_error(labels, predicted, sample_weight=weights),
    }
    assert {
        n: METRICS[n].score(labels, predicted[:, None], weights) for n in expected
    } == pytest.approx(expected)


@pytest.mark.parametrize(("group", "fewest", "most"), [("shop", 0.9, 1.0), (None, 0.0, 0.7)])
def test_the_interval_covers_zero_for_equal_models_only_if_groups_are_resampled(
    group, fewest, most
):
    frame = pl.DataFrame({"shop": np.arange(300) // 20, "y": np.linspace(0, 1, 300)})
    rows, rng, metric = (
        rows_of(frame, config_of(group=group)),
        np.random.default_rng(0),
        METRICS["rmse"],
    )
    covered = []
    for seed in range(150):
        first, second = ((rows.labels + rng.normal(size=15).repeat(20))[:, None] for _ in range(2))
        difference = metric.score(rows.labels, first, rows.weights) - metric.score(
            rows.labels, second, rows.weights
        )
        covered.append(abs(difference) <= paired_bootstrap(metric, rows, first, second, 100, seed))
    assert fewest <= np.mean(covered) <= most


@pytest.mark.parametrize("n_positive", [1, 2, 3, 5])
def test_a_few_positive_rows_do_not_make_noise_look_like_lift(n_positive):
    rows = rows_of(pl.DataFrame({"y": np.arange(200) < n_positive}), config_of())
    rng, auroc, claims = np.random.default_rng(0), METRICS["auroc"], []
    for seed in range(150):
        first, second = rng.random((2, 200, 1))
        gain = auroc.score(rows.labels, first, rows.weights) - auroc.score(
            rows.labels, second, rows.weights
        )
        claims.append(gain > (paired_bootstrap(auroc, rows, first, second, 100, seed) or np.inf))
    assert np.mean(claims) <= 0.05


def test_time_is_resampled_in_consecutive_blocks():
    frame = pl.DataFrame({"t": np.arange(200) // 2, "y": np.linspace(0, 1, 200)})
    units, name = resampling_units(rows_of(frame, config_of(time="t")))
    assert (units.tolist(), name) == ((np.arange(200) // 20).tolist(), "time blocks")


def test_the_correction_for_overlapping_folds():
    # Variance 2.5, five gains from five folds, and t(4) = 2.7764.
    assert corrected_t([1, 2, 3, 4, 5], 5) == pytest.approx(
        2.7764 * (2.5 * (1 / 5 + 1 / 4)) ** 0.5, rel=1e-4
    )


@pytest.mark.parametrize(
    ("low", "high", "verdict", "words"),
    [
        (0.001, 0.007, "helps", "columns help: a lift of +0.0040 in AUROC"),
        (0.00002, 0.007, "helps", "interval +0.00002 to +0.00700"),
        (0.0, 0.008, "no clear difference", "no clear difference"),
        (-0.7, -0.1, "hurts", "columns hurt: a lift of -0.40 in AUROC"),
    ],
)
def test_the_sentence_follows_the_interval(low, high, verdict, words):
    lift = Lift((low + high) / 2, low, high, 0, 0, "")
    assert lift.verdict == verdict
    assert words in lift.sentence(METRICS["auroc"])


@st.composite
def gains(draw):
    value, margin = draw(st.floats(-2, 2)), draw(st.none() | st.floats(0, 1))
    return (value, None, None) if margin is None else (value, value - margin, value + margin)


@settings(max_examples=400)
@given(gains(), gains(), st.sampled_from(list_candidates(["lightgbm", "fine-tuned"], True)))
def test_the_sentence_never_contradicts_the_champion(total, stored, champion):
    lift = Lift(*total, 0, 0, "", Gain(*stored), champion)
    sentence = lift.sentence(METRICS["auroc"])
    _, low, high = total
    helps = low is not None and low > 0 and not champion.is_raw
    hurts = high is not None and high < 0 and not champion.is_learned
    assert ("columns help" in sentence) == (lift.verdict == "helps") == helps
    assert ("columns hurt" in sentence) == (lift.verdict == "hurts") == hurts
    assert ("champion uses only the raw" in sentence) == champion.is_raw
    assert ("champion uses the learned" in sentence) == champion.is_learned
    assert ("a clear gain" in sentence) == (stored[1] is not None and stored[1] > 0)
    assert ("a clear loss" in sentence) == (stored[2] is not None and stored[2] < 0)


def test_a_lift_that_the_validation_rows_dispute_is_not_called_help():
    lift = Lift(0.4, 0.1, 0.7, 0, 0, "", Gain(0.1, -0.2, 0.4), Candidate("lightgbm", "raw"))
    assert lift.sentence(METRICS["rmse"]) == (
        "The learned columns make no clear difference: the error falls by 0.40 in RMSE against the "
        "best raw model (95% interval 0.10 to 0.70 lower), but the validation rows disagree. "
        "Simply added to a plain LightGBM: the error falls by 0.10 in RMSE against the same model "
        "without them (95% interval 0.20 higher to 0.40 lower), which may be chance. The champion "
        "uses only the raw columns."
    )


def test_a_lift_over_a_raw_model_that_has_fitted_noise_is_not_called_a_help():
    frame = table(task="regression").with_columns(y=np.random.default_rng(7).normal(size=400))
    comparison, _ = judge(frame, config := config_of(models="lightgbm"))
    assert comparison.constant == pytest.approx(np.full((80, 1), frame["y"].mean()), abs=0.1)

    def worsened(trial):
        scores = {"rmse": METRICS["rmse"].score(labels, trial.test_predictions + 3, np.ones(80))}
        return replace(
            trial, test_predictions=trial.test_predictions + 3, test=scores, validation=scores
        )

    labels = comparison.test_rows.labels
    trials = [worsened(t) if t.predictor.candidate.is_raw else t for t in comparison.trials]
    lift = measure_lift(replace(comparison, trials=trials), rows_of(frame, config), config)
    assert lift.low > 0
    assert lift.verdict == "no clear difference"
    assert "they predict no better than a constant" in lift.sentence(comparison.metric)


def judge(frame, config):
    rows = rows_of(frame, config)
    _, comparison = fit_and_compare(rows, split_rows(rows, config), config)
    return comparison, measure_lift(comparison, rows, config)


def test_a_smooth_slanted_target_is_a_clear_lift_in_the_metrics_units():
    x = np.random.default_rng(0).normal(size=(1500, 8))
    config = config_of(models="lightgbm", pretrain__epochs=15, boosting__max_rounds=100)
    comparison, lift = judge(pl.DataFrame(x).with_columns(y=x.sum(axis=1)), config)
    assert lift.verdict == "helps"
    assert lift.value == comparison.best_raw.test["rmse"] - comparison.best_learned.test["rmse"]
    assert lift.from_embeddings + lift.from_scores == pytest.approx(lift.value)
    assert lift.from_embeddings > 0
    scores = {
        tuple(vars(t.predictor.candidate).values()): t.test["rmse"] for t in comparison.trials
    }
    stored = scores["lightgbm", "raw"] - scores["lightgbm", "raw+embedding+scores"]
    assert 0 < lift.stored.low < lift.stored.value == stored < lift.stored.high


@pytest.mark.parametrize("encoder", ["auto", "recontab-self"])
def test_the_stored_lift_is_lightgbms_whichever_models_are_compared(encoder):
    _, expected = judge(table(), config_of(encoder=encoder, models="lightgbm"))
    comparison, lift = judge(table(), config_of(encoder=encoder, models="linear"))
    assert lift.stored == expected.stored
    assert "lightgbm" not in {trial.predictor.candidate.model for trial in comparison.trials}


def test_every_interval_takes_the_configured_number_of_resamples(monkeypatch):
    counts = []
    monkeypatch.setattr(comparing, "paired_bootstrap", lambda *given: counts.append(given[4]))
    comparison, _ = judge(table(), config_of(evaluation__resamples=123))
    perfect = comparison.validation_rows.labels[:, None]
    comparison.clearly_beats(perfect, 1 - perfect)
    assert len(counts) >= 3
    assert set(counts) == {123}


def test_raw_is_champion_when_nothing_beats_it():
    comparison, lift = judge(table().with_columns(y=pl.col("city").eq_missing("Lima")), config_of())
    assert comparison.champion.predictor.candidate.features == "raw"
    assert lift.verdict == "no clear difference"


def test_only_a_clear_lead_on_validation_rows_displaces_the_model_boosted_from_the_scores():
    comparison, _ = judge(table(task="regression"), config_of())
    rows, (*_, rival, safe) = comparison.validation_rows, comparison.trials

    def chosen(predictions):
        score = METRICS["rmse"].score(rows.labels, predictions, rows.weights)
        assert score < safe.validation["rmse"]
        challenger = replace(rival, validation={"rmse": score}, validation_predictions=predictions)
        return replace(comparison, trials=[challenger, safe]).best_learned.predictor.candidate.model

    lucky = safe.validation_predictions.copy()
    lucky[0] = rows.labels[0]
    assert chosen(lucky) == "lightgbm-from-scores"
    assert chosen(rows.labels[:, None]) == "xgboost"


def test_a_small_table_is_cross_validated():
    _, lift = judge(table(120), config_of(evaluation__small_table_rows=121, evaluation__folds=3))
    assert lift.method.startswith("2 × 3-fold")
    assert lift.low < lift.value < lift.high
    assert lift.stored.low < lift.stored.value < lift.stored.high
