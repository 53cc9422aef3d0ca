"""Labels that arrive after their rows, and what they tell of the champion."""

from pathlib import Path

import polars as pl
import pytest
from mlflow import MlflowClient
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from latentab.tracking.backend import tracking_uri
from support import learned, table

FLIPPED = pl.col("y").replace({"yes": "no", "no": "yes"})


def test_a_file_of_keys_and_labels_changes_only_the_labels_and_scores_the_champion(
    shop, cli, read, write, tmp_path
):
    later = table(300, seed=1)
    assert cli("update", "shop", write(later.drop("y")))["performance"] is None
    cli("predict", "shop", write(later), "--out", tmp_path / "out.parquet")
    expected = roc_auc_score(later["y"], pl.read_parquet(tmp_path / "out.parquet")["proba_yes"])
    before = read()
    later["y", "id"].reverse().write_csv(labels := tmp_path / "labels.csv")
    result = cli("update", "shop", labels)
    assert (result["added"], result["changed"], result["warnings"]) == (0, 300, [])
    assert read()["y"].tail(300).equals(later["y"])
    assert_frame_equal(
        read().drop("y", "_written_at"), before.drop("y", "_written_at"), check_exact=True
    )
    found = result["performance"]
    assert (found["metric"], found["rows"]) == ("auroc", 300)
    assert found["low"] < found["value"] == pytest.approx(expected)
    assert found["value"] < found["high"] <= 1
    assert found["at_training"] == result["champion"]["test"]
    assert cli("update", "shop", write(later["id", "y"]))["performance"] is None


def test_labels_without_a_row_are_named_and_too_few_labels_give_no_score(shop, cli, read, write):
    labels = pl.concat([table()[:5].with_columns(FLIPPED), table(2, seed=1)])["id", "y"]
    result = cli("update", "shop", write(labels))
    assert (result["changed"], result["performance"], len(read())) == (5, None, 400)
    assert result["warnings"][0].startswith("2 labels match no stored row's 'id', such as '1000'")
    assert "these labels match no" in cli("update", "shop", write(labels[5:]), status=2)["error"]
    assert "each label's row" in cli("update", "shop", write(labels.drop("id")), status=2)["error"]


def test_flipped_labels_warn_or_block_and_training_rows_do_not_count(shop, cli, read, write):
    flipped = write(table().with_columns(FLIPPED))
    limit = ("--set", "monitor.block.performance_drop=0.2")
    assert (
        "drop in the champion's score" in cli("update", "shop", flipped, *limit, status=2)["error"]
    )
    assert read()["y"].equals(table()["y"])
    result = cli("update", "shop", flipped, "--set", "monitor.retrain.performance_drop=0.2")
    found = result["performance"]
    assert (found["rows"], result["retrain"]) == ((read()["_split"] == "test").sum(), True)
    assert found["value"] == pytest.approx(1 - found["at_training"])
    result = cli("update", "shop", write(table(100, seed=1).with_columns(FLIPPED)))
    assert any("monitor.warn.performance_drop" in text for text in result["warnings"])


def test_mlflow_and_the_report_keep_the_series(cli, home, write, job_file):
    write(table(task="regression").with_columns(w=2.0))
    trained = cli("run", job_file(weight="w"))
    # The later rows come without weights.
    results = [cli("update", "shop", write(table(60, s, "regression"))) for s in (1, 2)]
    cli("gc", "shop", "--keep", "1")
    last = cli("update", "shop", write(table(5, 3, "regression")))
    values = [result["performance"]["value"] for result in results]
    series = MlflowClient(tracking_uri(home)).get_metric_history(
        trained["mlflow_run_id"], "performance"
    )
    assert [(point.step, point.value) for point in series] == [(2, values[0]), (3, values[1])]
    history = cli("show", "shop")["manifest"]["performance_history"]
    assert [point["value"] for point in history] == values
    assert "On the last 60 labels to arrive" in Path(last["report"]).read_text("utf-8")


def test_without_an_id_a_training_row_keeps_its_fold_whatever_unused_column_changes(
    cli, read, write, job_file
):
    rows = table().with_columns(note=pl.lit("first"))
    write(rows)
    cli("run", job_file(id=None, ignore="id,note"))
    first = read()
    for changed in (
        rows.with_columns(note=pl.lit("second")),
        rows.drop("note").with_columns(FLIPPED),
    ):
        result = cli("update", "shop", write(changed))
        assert (result["added"], result["performance"]["rows"]) == (400, 140)
        assert read()["_fold"].tail(400).equals(first["_fold"])
        assert learned(read().tail(400)) == pytest.approx(learned(first), abs=1e-5)
