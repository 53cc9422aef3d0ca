import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from latentab.data.split import TEST, TRAIN, VALIDATION, split_rows
from latentab.pipeline.steps.sample import stratified_sample
from support import config_of, learned, rows_of, table


def sample(frame, n_rows):
    rows = rows_of(frame, config := config_of())
    split = split_rows(rows, config)
    return rows, split, stratified_sample(rows, split, np.ones(len(rows), bool), n_rows, 0)


def test_a_sample_keeps_the_shares_of_splits_and_a_rare_class():
    labels = pl.Series(["rare"] * 20 + ["a", "b"] * 4990)
    rows, split, held = sample(table(10_000).with_columns(y=labels), 1000)
    assert held.sum() == pytest.approx(1000, abs=20)
    assert np.bincount(split[held]) / held.sum() == pytest.approx([0.65, 0.15, 0.2], abs=0.01)
    for code in (TRAIN, VALIDATION, TEST):
        assert set(rows.labels[held & (split == code)]) == {0, 1, 2}


def test_scarce_labels_are_all_held_and_unlabelled_training_rows_fill_the_rest():
    frame = table(10_000).with_columns(y=pl.when(pl.col("id") < 500).then("y"))
    rows, split, held = sample(frame, 1000)
    assert held[rows.labelled].all()
    assert held.sum() == 1000
    assert (split[held & ~rows.labelled] == TRAIN).all()


def test_past_the_budget_a_run_says_so_and_stores_every_row_without_a_leak(cli, read, tmp_path):
    """A household shares one random label, so only a leak could tell it."""
    rng = np.random.default_rng(0)
    households = rng.integers(400, size=8000)
    frame = table(8000).with_columns(
        household=households,
        street="s" + pl.Series(households).cast(pl.String),
        y=(rng.random(400) < 0.5)[households],
        year=pl.col("id") % 2 + 2020,
    )
    frame.write_parquet(tmp_path / "shop", partition_by="year")
    flags = ("--target", "y", "--id", "id", "--group", "household", "--models", "lightgbm")
    result = cli("run", tmp_path / "shop", *flags, "--memory-budget", "2MB", "--refit")

    memory = json.loads((Path(result["path"]).parent / "manifest.json").read_bytes())["memory"]
    assert memory["sampled"]
    assert 1000 < memory["rows"] <= 2e6 / memory["bytes_per_row"] < 4000
    assert f"a sample of {memory['rows']:,} of 8,000 rows" in result["stderr"]
    stored = read()
    assert sorted(stored["id"]) == list(range(8000))
    assert np.isfinite(learned(stored)).all()
    assert stored.group_by("household").agg(pl.col("_fold").n_unique())["_fold"].max() == 1
    assert abs(np.corrcoef(stored["score_true"], stored["y"])[0, 1]) < 0.25
