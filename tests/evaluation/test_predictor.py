from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from latentab import InputError
from latentab.data.split import TEST, split_rows
from latentab.encoders import ENCODERS
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.evaluation.predictor import Predictor
from support import config_of, rows_of, table


def fit(frame, **settings):
    config = config_of(**settings)
    rows = rows_of(frame, config)
    return fit_and_compare(rows, split_rows(rows, config), config)


@pytest.mark.parametrize(
    ("encoder", "task"),
    list(zip(ENCODERS, ["binary", "multiclass", "regression"] * 3, strict=False)),
)
def test_fine_tuning_learns_and_reloads_and_leaves_the_encoder_alone(tmp_path, encoder, task):
    frame = table(600, task=task)
    settings = {"encoder": encoder, "pretrain__epochs": 8, "fine_tune__epochs": 10}
    fitted, comparison = fit(frame, models="fine-tuned", **settings)
    tuned = comparison.trials[-1]
    assert tuned.predictor.candidate.model == "fine-tuned"
    assert (
        comparison.metric.sign * tuned.test[comparison.metric.name]
        > {"binary": 0.8, "multiclass": 0.55, "regression": -90}[task]
    )
    if task == "binary":
        alone = fit(frame, models="lightgbm", **settings)[0].model
        assert fitted.model.transform(frame).equals(alone.transform(frame))
    tuned.predictor.save(tmp_path)
    loaded = Predictor.load(tmp_path, fitted.model)
    assert loaded.predict(frame).equals(tuned.predictor.predict(frame))
    assert loaded.predict(frame[:0]).height == 0


def test_fine_tuning_frees_every_weight_of_the_encoder():
    fitted, comparison = fit(table(), encoder="recontab", models="fine-tuned")
    before = dict(fitted.model.network.encoder.named_parameters())
    after = comparison.trials[-1].predictor.model.module.body.named_parameters()
    still = {name.split(".")[0] for name, tensor in after if torch.equal(tensor, before[name])}
    assert still == {"decoder", "label_head", "log_deviations"}  # none is part of the encoder


def test_a_fine_tuned_model_may_be_champion_but_is_no_part_of_the_lift():
    _, comparison = fit(table(), models="lightgbm,fine-tuned")
    *others, tuned = comparison.trials
    won = replace(comparison, trials=[*others, replace(tuned, validation={"auroc": 1.0})])
    assert won.champion.predictor is tuned.predictor
    assert won.best_learned.predictor is comparison.best_learned.predictor


def test_a_refit_keeps_the_tree_settings_that_were_saved(tmp_path):
    frame, config = table(task="regression"), config_of()
    fitted, comparison = fit(frame)
    replace(comparison.plain_raw.predictor, tree_settings={"leaves": 2}).save(tmp_path)
    earlier = Predictor.load(tmp_path, fitted.model)
    given = rows_of(frame, config), fitted.model.features(frame)
    again = Predictor.fit(
        earlier.candidate, fitted.model, given, earlier, config, comparison.boosting
    )
    assert {tree["num_leaves"] for tree in again.model.booster.dump_model()["tree_info"]} == {2}


def test_a_log_target_is_fitted_in_logs_and_reported_in_its_own_units():
    frame = table(800, task="regression").with_columns(y=((pl.col("y") - 1000) / 50).exp())
    settings = {"metric": "MAPE", "models": "linear,fine-tuned", "pretrain__epochs": 10}
    fitted, comparison = fit(frame, target_transform="log", **settings)
    assert comparison.champion.test["mape"] < 0.5 * fit(frame, **settings)[1].best_raw.test["mape"]
    made = [trial.predictor.predict(frame)["prediction"] for trial in comparison.trials]
    for values in (*made, fitted.model.transform(frame)["score_value"]):
        assert np.abs(np.log(values / frame["y"]).to_numpy().mean()) < 0.3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target_transform": "log"}, "above 0, but it is not in 1 rows.*log1p"),
        ({"target_transform": "log", "task": "multiclass"}, "for regression"),
        ({"balance_classes": 1, "task": "regression"}, "needs classes"),
    ],
)
def test_a_target_that_cannot_take_a_setting_is_refused(settings, message):
    frame = table(task="multiclass")
    frame[0, "y"] = 0
    with pytest.raises(InputError, match=message):
        rows_of(frame, config_of(**settings))


def test_balancing_divides_the_odds_by_the_training_rows_odds():
    frame = table(1000).with_columns(
        y=pl.col("x") + np.random.default_rng(1).normal(size=1000) > 1.8
    )
    plain, balanced = (
        fit(frame, balance_classes=share)[1].trials[0].test_predictions for share in (0, 1)
    )
    rows = rows_of(frame, config_of())
    share = rows.labels[split_rows(rows, config_of()) != TEST].mean()
    assert balanced / (1 - balanced) == pytest.approx(
        plain / (1 - plain) * (1 - share) / share, rel=0.05
    )
