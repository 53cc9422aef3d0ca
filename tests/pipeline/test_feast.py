"""``latentab feast``, and a real Feast. That needs an older pandas, and so runs in the environment
whose Python ``FEAST_PYTHON`` names."""

import os
import subprocess
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from support import customers, table

FEAST = os.environ.get("FEAST_PYTHON")
USE = """
from datetime import UTC, datetime
import pandas
from feast import FeatureStore

store = FeatureStore(".")
store.materialize(datetime(2000, 1, 1, tzinfo=UTC), datetime.now(UTC))
service, events = store.get_feature_service("shop"), pandas.read_parquet("../events.parquet")
store.get_historical_features(events, service).to_df().to_parquet("../historical.parquet")
keys = [{events.columns[0]: key} for key in events.iloc[:, 0].unique().tolist()]
store.get_online_features(service, keys).to_df().to_parquet("../online.parquet")
"""


@pytest.mark.skipif(not FEAST, reason="FEAST_PYTHON is not set")
@pytest.mark.parametrize("dtype", [pl.Datetime("us"), pl.Date])
def test_feast_serves_what_join_gives_also_after_a_retrain(cli, write, read, tmp_path, dtype):
    rows, lines = customers()
    rows = rows.cast({"day": dtype, "plan": pl.Categorical})
    roles = (
        "--target",
        "y",
        "--id",
        "customer",
        "--time",
        "day",
        "--events",
        write(lines, "lines"),
    )
    events = rows.sample(60, seed=0).select(
        "customer", event_timestamp=pl.col("day").cast(pl.Datetime("us"))
    )
    events = events.with_columns(
        pl.col("event_timestamp") + (pl.col("customer") % 3 - 1) * timedelta(1)
    )
    write(events, "events")
    repository, views = tmp_path / "my repo", []
    for command, given in (("run", rows[:-80]), ("retrain", rows))[: 1 if dtype == pl.Date else 2]:
        cli(command, write(given), *roles, "--set", "history.max_columns=6")
        result = cli("feast", "shop", "--out", repository)
        views.append(result["view"])
        assert "y" not in result["columns"]
        assert result["is_copy"] == (dtype == pl.Date)
        for words in ([Path(FEAST).with_name("feast"), "apply"], [FEAST, "-c", USE]):
            variables = os.environ | {"FEAST_USAGE": "False"}
            done = subprocess.run(
                words, cwd=repository, env=variables, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
        on = (
            "--on",
            "customer",
            "--at",
            "event_timestamp",
            "--out",
            out := tmp_path / "joined.parquet",
        )
        cli("join", "shop", tmp_path / "events.parquet", *on)
        latest = (
            read()
            .sort("day")
            .unique("customer", keep="last")
            .join(events, on="customer", how="semi")
        )
        for name, expected in (("historical", pl.read_parquet(out)), ("online", latest)):
            found, names = (
                pl.read_parquet(tmp_path / f"{name}.parquet"),
                ["customer", *result["columns"]],
            )
            ours, theirs = (
                each[names].cast({"plan": pl.String}).sort("customer", "emb_000")
                for each in (expected, found)
            )
            assert_frame_equal(theirs, ours, check_dtypes=False)
    assert views == ["shop_v1", "shop_v2"][: len(views)]


def test_names_stay_text_and_the_users_files_stay_theirs(cli, write, tmp_path):
    odd = "'); import os #\n"
    cli("run", write(table().rename({"x": odd, "city": "a:b"})), "--target", "y", "--id", "id")
    (folder := tmp_path / "repo").mkdir()
    (folder / "feature_store.yaml").write_text("mine")
    for _ in range(2):
        result = cli("feast", "shop", "--out", folder)
    assert "'a:b'" in result["warnings"][0]
    code = compile((folder / "shop_features.py").read_text(), "definitions", "exec")
    assert odd in code.co_consts
    assert "os" not in code.co_names
    assert (folder / "feature_store.yaml").read_text() == "mine"
    (folder / "shop_features.py").write_text("mine")
    assert "will not replace" in cli("feast", "shop", "--out", folder, status=2)["error"]
