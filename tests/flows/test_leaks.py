"""Whether a label can reach the stored columns, through the commands that users run."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from latentab import FeatureStore
from support import table


def memorable_noise(n=900):
    """Labels are coin flips, and there are enough columns for any model to learn them by heart."""
    rng = np.random.default_rng(0)
    columns = {f"x{i}": rng.normal(size=n) for i in range(30)}
    shops = [f"shop {i}" for i in rng.integers(0, n // 3, n)]
    return pl.DataFrame({"id": range(n), **columns, "shop": shops, "y": rng.integers(0, 2, n)})


def auroc_of_each_kind(rows):
    """Of the score, and of a linear model on the embedding, which is fitted on the same rows."""
    embedding = np.column_stack([rows.select(pl.col("^emb_.*$")).to_numpy(), np.ones(len(rows))])
    fitted = embedding @ np.linalg.lstsq(embedding, rows["y"].to_numpy(), rcond=None)[0]
    return roc_auc_score(rows["y"], rows["score_1"]), roc_auc_score(rows["y"], fitted)


@pytest.mark.parametrize("refit", [False, True])
def test_stored_training_rows_know_nothing_of_labels_that_the_encoder_has_learned_by_heart(
    cli, read, write, job_file, tmp_path, refit
):
    write(rows := memorable_noise())
    overfit = {"pretrain__epochs": 40, "pretrain__patience": None, "boosting__patience": 1000}
    cli("run", job_file(refit=refit, **overfit))
    stored = read().drop_nulls("_fold")
    assert len(stored) == (900 if refit else 585)
    assert max(auroc_of_each_kind(stored)) < 0.62
    # The same check does see a leak: with a tiny change, the rows count as new, and get values from
    # models that have seen their labels.
    twins = rows.join(stored["id", "_fold"], on="id", how="semi").with_columns(pl.col("x0") + 1e-4)
    cli("embed", "shop", write(twins, "twins"), "--out", tmp_path / "out.parquet")
    exposed = pl.read_parquet(tmp_path / "out.parquet")
    assert min(auroc_of_each_kind(exposed)) > 0.8


def test_changing_test_labels_changes_no_stored_value(cli, home, write, job_file):
    rows = table().with_columns(part=pl.Series(["train", "train", "validation", "test"] * 100))
    flipped = pl.col("y").replace({"yes": "no", "no": "yes"})
    other = rows.with_columns(pl.when(part="test").then(flipped).otherwise("y"))
    learned = []
    for name, frame in (("first", rows), ("second", other)):
        write(frame)
        cli("run", job_file(name=name, split__column="part"))
        learned.append(FeatureStore(home).read(name).select(pl.col("^(emb|score)_.*$")).collect())
    assert {"emb_000", "score_yes"} <= set(learned[0].columns)
    assert learned[0].equals(learned[1])
