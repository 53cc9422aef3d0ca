from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing.parametric import dataframes

from latentab import InputError
from latentab.data.split import TEST, TRAIN, split_rows
from latentab.encoders import ENCODERS
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.learned.fitting import fit_features
from latentab.learned.folds import plan_folds
from latentab.learned.model import FeatureModel
from latentab.learned.network import Network
from latentab.preprocessing.preprocessor import Preprocessor
from support import config_of, rows_of, table


def fit(frame, config):
    rows = rows_of(frame, config)
    split = split_rows(rows, config)
    return *fit_and_compare(rows, split, config), split


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_saved_model_gives_the_same_columns(tmp_path, encoder, task):
    brief = {"models": "lightgbm", "pretrain__epochs": 1, "boosting__max_rounds": 3}
    fitted, comparison, _ = fit(table(150, task=task), config_of(encoder=encoder, **brief))
    fitted.model.save(tmp_path)
    rows = table(50, seed=1).with_columns(city=pl.lit("unseen"), x=None)
    made, loaded = fitted.model.transform(rows), FeatureModel.load(tmp_path)
    assert made.equals(loaded.transform(rows))
    assert np.isfinite(made.to_numpy()).all()
    assert (
        loaded.transform(rows[:0]).schema == made.schema == dict.fromkeys(made.columns, pl.Float32)
    )
    assert bool(loaded.score_columns) == (encoder not in ("recontab-self", "reusable"))
    assert {trial.predictor.candidate.features for trial in comparison.trials} >= {
        "raw",
        "embedding",
        "raw+embedding",
    }


@pytest.mark.parametrize("encoder", ["auto", "recontab", "entity"])
def test_nothing_is_fitted_or_chosen_on_test_rows(encoder):
    frame, config = (
        table(task="regression"),
        config_of(encoder=encoder, models="lightgbm,linear,fine-tuned"),
    )
    fitted, comparison, split = fit(frame, config)
    in_test = pl.Series(split == TEST)
    spoiled = frame.with_columns(
        x=pl.when(in_test).then(1e6).otherwise("x"),
        y=pl.when(in_test).then(-pl.col("y")).otherwise("y"),
        city=pl.when(in_test).then(pl.lit("Atlantis")).otherwise("city"),
    )
    refitted, again = fit_and_compare(rows_of(spoiled, config), split, config)
    assert refitted.model.transform(frame).equals(fitted.model.transform(frame))
    assert [trial.validation for trial in again.trials] == [
        trial.validation for trial in comparison.trials
    ]
    assert again.champion.predictor.candidate == comparison.champion.predictor.candidate
    assert again.champion.test != comparison.champion.test


@pytest.mark.parametrize("encoder", ["auto", "recontab", "entity", "tabtransformer"])
@pytest.mark.parametrize("by", ["random", "time"])
def test_changing_a_folds_labels_changes_nothing_in_that_folds_embedding(encoder, by):
    frame = table()
    config = config_of(encoder=encoder, time="day" if by == "time" else None)
    rows, preprocessor = rows_of(frame, config), Preprocessor.fit(frame, config)
    plan, inputs = (
        plan_folds(rows, config),
        preprocessor.for_encoder(preprocessor.columns.transform(frame)),
    )
    own = plan.folds == 1
    flipped = replace(rows, labels=np.where(own, 1 - rows.labels, rows.labels))
    before, after = (
        Network.fit((each, inputs), None, plan, config)[0].run(inputs, plan.folds)[0]
        for each in (rows, flipped)
    )
    unchanged = own | ((plan.folds == 0) & (by == "time"))  # nor, in time, the rows before it
    assert ((before == after).all(axis=1) == unchanged).all()


def test_training_rows_of_one_instant_get_random_folds():
    frame = table().with_columns(year=np.repeat([2022, 2023, 2024], [260, 60, 80]))
    fitted, _, split = fit(frame, config_of(time="year"))
    assert np.isfinite(
        fitted.model.transform(frame.filter(split == TRAIN), fitted.folds).to_numpy()
    ).all()


def test_folds_keep_groups_whole():
    frame, config = table().with_columns(shop=pl.col("id") % 30), config_of(group="shop")
    plan = plan_folds(rows_of(frame, config), config)
    for member, sees in enumerate(plan.members.sees):
        assert set(frame["shop"].filter(sees)) == set(frame["shop"]) - set(
            frame["shop"].filter(plan.folds == member)
        )


def test_folds_in_time_see_only_labels_that_had_arrived():
    frame, config = table(), config_of(time="day", split__gap="5d")
    plan = plan_folds(rows_of(frame, config), config)
    assert not plan.members.sees[0].any()
    for member in (1, 2):
        embedded = frame["day"].filter(plan.folds == member)
        assert frame["day"].filter(plan.members.sees[member]).max() + timedelta(5) < embedded.min()
    assert plan.members.sees[plan.members.serving].all()


def test_the_earliest_rows_have_an_embedding_but_no_score():
    frame = table()
    fitted, _, split = fit(frame, config_of(time="day"))
    made = fitted.model.transform(frame.filter(split == TRAIN), fitted.folds)
    assert made["score_yes"].is_null().to_list() == (fitted.folds == 0).tolist()
    assert np.isfinite(made.drop("score_yes").to_numpy()).all()


def test_weights_move_the_scores():
    frame = table(800).with_columns(w=pl.when(pl.col("y") == "yes").then(20).otherwise(1))
    even, tilted = (
        fit(frame, config)[0].model.transform(frame)["score_yes"].mean()
        for config in (config_of(ignore="w"), config_of(weight="w"))
    )
    assert tilted > even + 0.1


def test_a_class_of_one_row_keeps_its_column():
    frame = table(task="multiclass")
    frame[0, "y"] = 4
    for trial in fit(frame, config_of())[1].trials:
        found = trial.predictor.predict(frame)
        assert found.columns == ["prediction", "proba_1", "proba_2", "proba_3", "proba_4"]
        assert found.drop("prediction").sum_horizontal().to_numpy() == pytest.approx(1, abs=1e-5)


@settings(max_examples=25)
@given(
    dataframes(min_cols=1, max_cols=4, min_size=40, max_size=40),
    st.sampled_from(["auto", "recontab", "tabtransformer", "vime"]),
)
def test_any_table_gives_finite_columns_or_a_clear_refusal(frame, encoder):
    config = config_of(encoder=encoder, pretrain__epochs=1, boosting__max_rounds=2)
    rows = rows_of(frame.with_columns(y=np.arange(40) % 2), config)
    train, validation = rows.where(np.arange(40) < 30), rows.where(np.arange(40) >= 30)
    try:
        preprocessor = Preprocessor.fit(train.frame, config)
    except InputError as error:
        assert "no column is left" in str(error)  # noqa: PT017
    else:
        model = fit_features(preprocessor, train, validation, config).model
        assert np.isfinite(model.transform(frame).to_numpy()).all()


def input_weights(encoder):
    """``a``, ``b`` and ``c`` tell the label equally; ``c`` comes three times."""
    a, b, c, error, *noise = np.random.default_rng(0).normal(size=(6, 2500))
    frame = pl.DataFrame(
        {
            "a": a,
            "b": b,
            **{f"c{i}": c for i in range(3)},
            "n0": noise[0],
            "n1": noise[1],
            "y": a + b + c + error / 2 > 0,
        }
    )
    config = config_of(encoder=encoder, cross_fit__enabled=False, pretrain__epochs=25)
    rows, train = rows_of(frame, config), np.arange(2500) < 2000
    fitted = fit_features(
        Preprocessor.fit(frame.filter(train), config), rows.where(train), rows.where(~train), config
    )
    weights = fitted.model.input_weights(frame.filter(~train))
    assert list(weights.values()) == sorted(weights.values(), reverse=True)
    return [
        np.mean([w for name, w in weights.items() if name[0] in kind]) for kind in ("ab", "c", "n")
    ]


@pytest.mark.parametrize("encoder", ["recontab", "auto"])
def test_redundant_copies_and_noise_are_weighted_down(encoder):
    single, copied, noise = input_weights(encoder)
    assert noise < copied < single
    assert noise < 0.8 * single


@pytest.mark.parametrize("shown", ["held-out rows", "all rows, as after a refit"])
def test_an_id_left_among_the_features_does_not_outweigh_the_signal(shown):
    frame = table(1500).with_columns(pl.col("id").cast(pl.String))
    config = config_of(categorical="id", pretrain__epochs=15)
    rows, train = rows_of(frame, config), np.arange(1500) < 1200
    fitted = fit_features(
        Preprocessor.fit(frame.filter(train), config), rows.where(train), rows.where(~train), config
    )
    weights = fitted.model.input_weights(frame.filter(~train) if "held" in shown else frame)
    assert weights["id"] < weights["x"] / 2


def test_many_classes_get_no_trees_where_the_networks_are_far_better(tmp_path):
    """The classes are sectors of a plane that lies at an angle to every column."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1500, 8))
    angles = np.arctan2(*(values @ rng.normal(size=(8, 2))).T)
    frame = pl.DataFrame(values).with_columns(y=(angles % (2 * np.pi) // 0.8).astype(int))
    config = config_of(models="lightgbm", pretrain__epochs=12, boosting__max_rounds=10)
    fitted, comparison, _ = fit(frame, config)
    assert "bagged-lightgbm" not in {t.predictor.candidate.model for t in comparison.trials}
    fitted.model.save(tmp_path)
    assert not list(tmp_path.glob("trees-*"))
    scores = FeatureModel.load(tmp_path).transform(frame).select("^score_.*$").to_numpy()
    assert (scores.argmax(axis=1) == frame["y"].to_numpy()).mean() > 0.85
