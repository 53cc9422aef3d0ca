"""Decisions and explanations together with refits, updates, history, deletions and old versions."""

import json
import shutil
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score

from latentab import FeatureStore
from support import ROOT, START, customers, table


def test_a_threshold_decides_the_scores_and_outlasts_a_refit(cli, write, tmp_path):
    options = ("--target", "y", "--id", "id", "--models", "lightgbm", "--metric", "macro_f1")
    result = cli("run", write(table(600)), *options, "--threshold", 0.2, "--refit")
    before = cli("explain", "shop")
    assert (before["measured"], before["classes"]["threshold"]) == ("at training", 0.2)
    counts = np.ravel(before["classes"]["confusion"])
    from_counts = f1_score([0, 0, 1, 1], [0, 1, 0, 1], average="macro", sample_weight=counts)
    assert before["score"] == pytest.approx(from_counts) == result["champion"]["test"]

    new = table(300, seed=1)
    cli("predict", "shop", write(new), "--out", tmp_path / "out.parquet")
    made = pl.read_parquet(tmp_path / "out.parquet")
    assert ((made["proba_yes"] >= 0.2) == (made["prediction"] == "yes")).all()
    served = pytest.approx(f1_score(new["y"], made["prediction"], average="macro"))
    assert cli("update", "shop", write(new))["performance"]["value"] == served
    after = cli("explain", "shop")
    assert (after["measured"], after["rows"], after["score"]) == ("now", 300, served)


def test_history_is_traced_to_its_log_and_a_purge_leaves_no_slice_of_a_customer(
    cli, write, home, job_file, tmp_path
):
    rows, lines = customers()
    write(rows)
    step = {
        "kind": "history",
        "table": str(write(lines.join(rows["customer", "plan"].unique(), "customer"), "lines")),
    }
    steps = [step | {"key": "customer"}, step | {"key": "plan"}]
    cli("run", job_file(id="customer", time="day", derive=steps, slices="customer"))
    found = cli("explain", "shop")
    assert found["importance"][0]["column"].startswith("lines.")
    names = [each["column"] for each in found["importance"]]
    assert [names.count(name) for name in ("lines.*", "lines.time", "plan")] == [1, 1, 1]
    ids, out = write(rows.select("customer", "plan").head(5), "ids"), tmp_path / "out.parquet"
    cli("predict", "shop", ids, "--at", "2024-06-01", "--reasons", 2, "--out", out)
    assert pl.read_parquet(out)["reason_1"].str.starts_with("lines.").any()

    store = FeatureStore(home)
    for at in (None, START + timedelta(60)):
        near = store.similar("shop", 3, 100, at=at)
        assert near["day"].unique().to_list() == [START + timedelta(56 if at else 224)]
        assert len(near) == 79

    def sliced():
        stored = json.loads((home / "store/shop/v0001/explanation.json").read_bytes())
        return {each["value"] for each in stored["slices"] if each["column"] == "customer"}

    before = sliced()
    cli("delete", "shop", ids, "--purge")
    assert before - sliced() == {"0", "1", "2", "3", "4"}
    assert cli("verify", "shop")["problems"] == []


def test_a_version_of_format_1_can_be_explained(cli, home, tmp_path):
    fixture = ROOT / "tests" / "fixtures" / "format-1"
    shutil.copytree(fixture / "store", home / "store", symlinks=True)
    found = cli("explain", "auto")
    assert found["score"] == pytest.approx(cli("show", "auto")["champion"]["test"], abs=1e-4)
    cli("predict", "auto", fixture / "rows.parquet", "--reasons", 1, "--out", out := tmp_path / "o")
    assert {*pl.read_parquet(out)["reason_1"]} <= {each["column"] for each in found["importance"]}
