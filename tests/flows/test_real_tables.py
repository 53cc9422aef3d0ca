"""Whole runs on tables with repeated rows, and on snapshots whose labels arrive late."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from latentab import FeatureStore
from support import learned, snapshots

SNAPSHOTS = ("--target", "y", "--id", "customer", "--time", "day", "--set", "label_delay=28d")
ONE_MODEL = ("--models", "lightgbm")


def stored(home):
    return FeatureStore(home).read("shop").collect()


def test_repeated_noise_is_not_learned_and_later_copies_join_their_rows(cli, home, write):
    rng = np.random.default_rng(0)
    noise = pl.DataFrame(rng.normal(size=(500, 4))).with_columns(y=rng.random(500) < 0.5)
    copies = pl.concat([noise] * 4).with_row_index("id")
    options = ("--target", "y", "--id", "id", *ONE_MODEL)
    result = cli("run", write(copies.head(1500)), *options)
    assert result["champion"]["test"] < 0.65
    assert any(text.startswith("1,000 rows repeat") for text in result["warnings"])
    before = stored(home)["_split"]
    cli("retrain", write(copies.tail(500), "new"), "--name", "shop", "--seed", 1, *options)
    after = stored(home)
    assert after["_split"].head(1500).equals(before)
    assert after.select("column_0", "_split", "_fold").n_unique() == 500


def test_snapshots_with_late_labels(cli, home, write):
    result = cli("run", write(snapshots()), *SNAPSHOTS, *ONE_MODEL)
    counts = dict(stored(home)["_split"].value_counts().rows())
    assert counts == {"train": 4000, "validation": 800, "test": 1600}
    assert result["champion"]["test"] > 0.8
    assert result["lift"]["high"] - result["lift"]["low"] < 0.05
    assert "does not cover change over time" in result["sentence"]


@pytest.mark.parametrize("n_dates", [4, 8])
def test_a_refit_gives_the_newest_snapshot_the_values_of_a_new_row(
    cli, home, write, tmp_path, n_dates
):
    frame = snapshots(100, n_dates)
    cli("run", write(frame), *SNAPSHOTS, *ONE_MODEL, "--refit", "--group", "customer")
    newest = pl.col("y").is_null()
    cli("embed", "shop", write(frame.filter(newest), "new"), "--out", tmp_path / "out.parquet")
    expected = learned(pl.read_parquet(tmp_path / "out.parquet"))
    assert learned(stored(home).filter(newest)) == pytest.approx(expected, abs=1e-4)


def test_a_label_that_cannot_have_arrived_is_not_used(cli, home, write):
    frame = snapshots(100).with_columns(
        pl.col("y").fill_null(False),
        pl.col("day") - pl.col("day").max() + (date.today() - timedelta(3)),
    )
    result = cli("run", write(frame), *SNAPSHOTS, *ONE_MODEL, "--refit")
    assert any(text.startswith("100 rows have a value in 'y'") for text in result["warnings"])
    latest = cli("show", "shop")["manifest"]["encoder"]["latest_label_time"]
    assert latest.startswith(str(frame["day"].max() - timedelta(28)))


def test_inspect_and_run_suggest_how_to_split_snapshots(cli, write, tmp_path):
    data, flags = write(snapshots(100)), "--id customer --time day"
    found = cli("inspect", data, "--target", "y", "--out", tmp_path / "shop.yaml")
    assert [hint["flags"] for hint in found["hints"]] == [flags]
    assert flags in cli("run", data, "--target", "y", "--id", "customer", status=2)["error"]
    assert any(flags in text for text in cli("run", data, "--target", "y", *ONE_MODEL)["warnings"])
