"""The script that a run recommends must print the score that the run reports."""

import json
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from polars.testing.parametric import dataframes

from latentab import FeatureStore
from latentab.data.split import SPLIT_NAMES, TRAIN, split_rows
from latentab.evaluation.comparison import Contest
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.evaluation.usage import recommend_usage
from latentab.learned.folds import NO_FOLD
from latentab.report.snippets import usage_snippet
from support import config_of, rows_of, table

NESTED = [pl.List, pl.Array, pl.Struct, pl.Object]


def test_the_snippet_of_a_published_version_runs_without_latentab(published):
    version = published / "store" / "shop" / "v0001"
    usage = json.loads((version / "manifest.json").read_bytes())["evaluation"]["usage"]
    script = "import sys\nsys.modules['latentab'] = None\n" + usage_snippet(version / "data", usage)
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    assert float(printed.stdout.split()[-1]) == pytest.approx(usage["test"], rel=1e-9)
    assert set(usage["numbers"]) <= set(FeatureStore(published).read("shop").collect_schema())


def train_and_store(frame, config, folder):
    rows = rows_of(frame, config)
    split, folds = split_rows(rows, config), np.full(len(rows), NO_FOLD)
    fitted, comparison = fit_and_compare(rows, split, config)
    folds[split == TRAIN] = fitted.folds
    features = fitted.model.features(frame, folds)
    stored = frame.hstack(fitted.model.as_columns(features))
    stored.with_columns(_split=np.array(SPLIT_NAMES)[split]).write_parquet(folder / "0.parquet")
    return Contest.of(fitted.model, rows, features, split, config), comparison


@settings(max_examples=10)
@given(dataframes(min_cols=3, max_cols=6, min_size=40, max_size=40, excluded_dtypes=NESTED))
def test_the_snippet_takes_columns_of_any_type(tmp_path_factory, frame):
    frame = frame.with_columns(x=np.arange(40) % 7, y=np.arange(40) % 7 > 3)
    config = config_of(models="lightgbm", pretrain__epochs=1, boosting__max_rounds=2)
    folder = tmp_path_factory.mktemp("data")
    usage = asdict(recommend_usage(*train_and_store(frame, config, folder)))
    exec(usage_snippet(folder, usage), found := {})
    assert found["score"] == pytest.approx(usage["test"])


def awkward(task):
    """With weights, unlabelled rows, free text, unusual types and a name that needs quoting."""
    frame, rng = table(task=task), np.random.default_rng(1)
    return frame.with_columns(
        pl.col("x").alias('it\'s "x"'),
        y=pl.when(pl.col("id") % 17 > 0).then("y"),
        w=rng.integers(0, 6, len(frame)),
        note=pl.format("order number{} to {}", "id", pl.col("city").fill_null("nowhere")),
        spelled=pl.col("day").cast(pl.String),
        city=pl.col("city").cast(pl.Categorical),
        price=pl.col("x").cast(pl.Decimal(10, 2)),
        wait=pl.duration(seconds="size, cm"),
        zoned=pl.col("day").cast(pl.Datetime).dt.replace_time_zone("Asia/Tokyo"),
        ratio=1 / pl.col("size, cm"),
    )


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("binary", {"weight": "w", "categorical": '"size, cm"'}),
        ("binary", {"metric": "accuracy", "balance_classes": 1, "time": "day"}),
        ("multiclass", {"metric": "log_loss", "weight": "w"}),
        ("multiclass", {"metric": "macro_f1", "balance_classes": 0.5}),
        ("regression", {"metric": "rmspe", "target_transform": "log", "weight": "w"}),
        ("regression", {"metric": "mae", "target_transform": "log1p"}),
        ("regression", {"encoder": "recontab-self"}),
    ],
)
def test_each_way_gives_its_reported_score(tmp_path, task, options):
    config = config_of(models="lightgbm", id="id", pretrain__epochs=1, **options)
    contest, comparison = train_and_store(awkward(task), config, tmp_path)

    # Wrong validation predictions for the other ways make each one the clear winner in turn.
    labels, target = comparison.validation_rows.labels, contest.model.target
    right = np.eye(len(target.classes))[labels.astype(int)] if target.classes else labels[:, None]
    wrong = np.roll(right, 1, axis=1) if target.classes else 2 * right

    def predicting(trial, is_right):
        predictions = (right if is_right else wrong)[:, -target.n_outputs :]
        return replace(trial, validation_predictions=predictions)

    for way in ("columns", "linear", "start")[: 2 + contest.has_scores]:
        rigged = replace(
            comparison,
            trials=[predicting(trial, way == "start") for trial in comparison.trials],
            plain_stored=predicting(comparison.plain_stored, way == "columns"),
        )
        usage = json.loads(json.dumps(asdict(recommend_usage(contest, rigged))))
        exec(usage_snippet(tmp_path, usage), found := {})
        assert (usage["way"], found["score"]) == (way, pytest.approx(usage["test"], rel=1e-7))
