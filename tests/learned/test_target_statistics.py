from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from latentab.data.split import split_rows
from latentab.evaluation.candidates import BAGGED
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.learned.fitting import Choices, fit_features
from latentab.learned.folds import NO_FOLD, plan_folds
from latentab.learned.model import FeatureModel
from latentab.learned.scorer import Scorer
from latentab.learned.target_statistics import TargetStatistics
from latentab.models.base import Boosting, Matrix, Sample
from latentab.preprocessing.preprocessor import Preprocessor
from support import config_of, rows_of


def visits(n=3000, task="regression", seed=0):
    """Each pair of a shop and an item has an effect of its own, which neither shows alone."""
    rng = np.random.default_rng(seed)
    shop, item = rng.integers(0, 25, n), rng.integers(0, 8, n)
    signal = np.random.default_rng(9).normal(size=(25, 8))[shop, item] + rng.normal(size=n) / 2
    labels = {
        "regression": signal,
        "binary": signal > 0,
        "multiclass": np.digitize(signal, [-1, 1]),
    }
    return pl.DataFrame(
        {
            "shop": [f"s{i}" for i in shop],
            "item": [f"i{i}" for i in item],
            "day": np.arange(n) // 10,
            "y": labels[task],
        }
    )


def sample_of(frame, config):
    rows = rows_of(frame, config)
    raw = Matrix.raw(Preprocessor.fit(frame, config).columns.transform(frame))
    return Sample(raw, rows.labels, rows.weights), plan_folds(rows, config), rows.target


def test_a_statistic_is_the_smoothed_weighted_mean_of_the_labels_that_the_member_sees():
    frame = visits(600).with_columns(w=1.0 + pl.col("day") % 3)
    sample, plan, target = sample_of(frame, config_of(weight="w"))
    statistics = TargetStatistics.fit(sample, plan, target)
    assert statistics.pairs.tolist() == [[0, 0], [0, 1]]
    y, w = pl.col("y"), pl.col("w")
    seen = frame.filter(plan.members.sees[1]).with_columns(w / w.mean(), y - y.dot(w) / w.sum())
    found = statistics.values(statistics.locate(sample.matrix), 1)
    for values, keys in zip(found.T, (["shop"], ["shop", "item"]), strict=True):
        means = seen.group_by(keys).agg(mean=y.dot(w) / (w.sum() + 5))
        expected = frame.join(means, keys, "left", maintain_order="left")["mean"].fill_null(0)
        assert values == pytest.approx(expected.to_numpy(), abs=1e-6)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("time", [None, "day"])
def test_no_label_reaches_its_own_rows_statistics_or_scores(task, time):
    config = config_of(time=time)
    sample, plan, target = sample_of(visits(900, task), config)
    boosting = Boosting.scaled(config.boosting, sample.matrix, target, 0)
    statistics = TargetStatistics.fit(sample, plan, target)
    choices = replace(
        Scorer.fit(sample, None, plan, target, boosting), categories="both", statistics=statistics
    )
    own = plan.folds == 1
    changed = replace(sample, labels=np.where(own, sample.labels[::-1], sample.labels))
    before, after = (
        Scorer.fit(each, choices, plan, target, boosting).tree_margins(sample.matrix, plan.folds)
        for each in (sample, changed)
    )
    assert (before[own] == after[own]).all()
    assert (before[plan.folds == 2] != after[plan.folds == 2]).any()

    before, after = (
        statistics.training_values(each, plan, target, 2) for each in (sample, changed)
    )
    assert (before == after)[own[plan.members.sees[2]]].all()


def test_statistics_help_the_raw_control_and_survive_saving_and_a_refit(tmp_path):
    frame, config = visits(), config_of(models="lightgbm", ignore="day")
    rows = rows_of(frame, config)
    fitted, comparison = fit_and_compare(rows, split_rows(rows, config), config)
    control = comparison.leader(lambda candidate: candidate.model == BAGGED)
    assert control.test["rmse"] < 0.9 * comparison.plain_raw.test["rmse"]

    new = visits(50, seed=1)
    new[0, "shop"], new[1, "item"] = "unseen", None
    fitted.model.save(tmp_path)
    loaded, made = FeatureModel.load(tmp_path), fitted.model.transform(new)
    assert loaded.transform(new).equals(made)
    assert loaded.transform(new[:0]).schema == made.schema
    raw, no_fold = loaded.features(new).raw, np.full(50, NO_FOLD)
    together = loaded.scorer.tree_margins(raw, no_fold)
    assert loaded.scorer.tree_margins(raw[np.array([7])], no_fold[:1]) == together[7]

    choices = Choices(fitted.trace.kept, loaded.scorer)
    again = fit_features(Preprocessor.fit(frame, config), rows, choices, config).model.scorer
    assert again.statistics is not None
    for choice in ("categories", "tree_settings", "rounds", "network_share"):
        assert getattr(again, choice) == getattr(loaded.scorer, choice)


def test_columns_with_few_levels_and_ids_get_no_statistics():
    frame = visits(300).with_columns(shop=pl.int_range(300).cast(pl.String))
    assert TargetStatistics.fit(*sample_of(frame, config_of())) is None
