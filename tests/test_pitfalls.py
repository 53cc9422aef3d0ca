"""Ways in which similar tools have failed on their input or in training.

Others are tested beside their code: unseen categories, gaps, infinities and constant columns in
preprocessing/; awkward batch sizes in encoders/; the best round in models/; a class of one row in
learned/; a file with no rows in validation/; leaks through near-unique columns in flows/.
"""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing.parametric import dataframes

from latentab import InputError
from latentab.data.identity import row_hashes
from latentab.data.split import split_rows
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.learned.model import FeatureModel
from latentab.pipeline.request import check_request, open_input
from latentab.preprocessing.columns import Columns
from latentab.readers.frames import to_polars
from latentab.readers.source import open_source
from support import ROOT, config_of, rows_of, table


def fit(frame, **changes):
    config = config_of(**changes)
    rows = rows_of(frame, config)
    return fit_and_compare(rows, split_rows(rows, config), config)


def test_none_nan_and_na_are_one_missing_category():
    values = pd.Series(["a", None, np.nan, pd.NA, "b"], dtype=object)
    frame = to_polars(pd.DataFrame({"plain": values, "levels": values.astype("category")}))
    columns = Columns.fit(frame, config_of())
    assert [column.levels for column in columns.columns] == [("a", "b")] * 2
    assert len(np.unique(columns.transform(frame).codes[1:4])) == 1


def test_pandas_own_types_become_plain_ones():
    columns = {
        "bins": pd.cut([1, np.nan], [0, 2]),
        "mixed": pd.Categorical([1, "a"]),
        "sparse": pd.arrays.SparseArray([0, 1]),
        "at": pd.to_datetime(["2024-01-02T05:30+05:30", None]),
    }
    frame = to_polars(pd.DataFrame(columns)).with_columns(pl.col("at").dt.hour())
    assert frame.rows() == [("(0, 2]", "1", 0, 0), (None, "a", 1, None)]


def test_a_nan_target_is_an_unlabelled_row_and_an_infinite_one_is_refused():
    frame = table(task="regression")
    frame[[1, 2, 3], "y"] = np.nan
    assert np.flatnonzero(~rows_of(frame, config_of()).labelled).tolist() == [1, 2, 3]
    frame[[1, 2], "y"] = np.inf
    with pytest.raises(InputError, match="'y' is infinite in 2 rows"):
        rows_of(frame, config_of())


def test_a_frames_index_does_not_part_features_from_labels():
    frame = table(200)
    indexed = frame.to_pandas().set_axis(np.random.default_rng(0).integers(0, 90, 200))
    rows = rows_of(to_polars(indexed), config_of())
    assert rows.frame["x"].equals(frame["x"])
    assert rows.labels.tolist() == (frame["y"] == "yes").to_list()


@pytest.mark.parametrize("encoder", ["auto", "recontab"])
def test_odd_names_constants_and_extremes_train_and_predict(tmp_path, encoder):
    frame = table(200).with_columns(
        *((pl.col("x") ** i).alias(n) for i, n in enumerate(["x[0]", "a b", "a_b", "EMB_000"], 2)),
        flat=pl.when(pl.col("id") > 0).then(2.0),
        negative=pl.when(pl.col("id") > 1).then(-5.0).otherwise(-4.0),
    )
    fitted, comparison = fit(frame, encoder=encoder, ignore="id")
    losses = [v for check in fitted.trace.checks for k, v in check.items() if "train_" in k]
    assert 0 <= min(losses) <= max(losses) < 100
    assert set(fitted.model.input_weights(frame)) == set(frame.columns) - {"id", "y"}
    extreme = frame[:3].with_columns(x=pl.Series([np.inf, 1e39, -1e300]), flat=None)
    for trial in comparison.trials:
        assert trial.predictor.predict(extreme)["proba_yes"].is_between(0, 1).all()
    fitted.model.apart_from(frame.columns).save(tmp_path)
    made = FeatureModel.load(tmp_path).transform(extreme)
    assert (made.columns[0], made.columns[-1]) == ("emb_000_latentab", "score_yes_latentab")
    assert np.isfinite(made.to_numpy()).all()


def test_torch_and_the_boosters_share_a_process_on_several_threads():
    """On macOS their OpenMP runtimes can crash each other. This shows it only when run there."""
    script = (
        "import lightgbm, xgboost, torch, support\n"
        "from latentab.data.split import split_rows\n"
        "from latentab.evaluation.cross_validation import fit_and_compare\n"
        "rows = support.rows_of(support.table(100), config := support.config_of())\n"
        "fit_and_compare(rows, split_rows(rows, config), config)\n"
        "print(int(torch.ones(1000, 1000).sum()))"
    )
    env = {**os.environ, "OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT / "tests", env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "1000000\n"), done.stderr


NAMES = st.text(max_size=4) | st.sampled_from(["*", "^a$", "_key", "_Fold", "emb_000", "Y", "a,b"])


@settings(max_examples=12, phases=[Phase.generate])  # shrinking would train for minutes
@given(
    dataframes(min_cols=1, max_cols=4, min_size=20, max_size=20, excluded_dtypes=[pl.Object]),
    st.lists(
        NAMES.filter(lambda n: n not in ("x", "y") and "\0" not in n), min_size=4, unique=True
    ),
    st.sampled_from(["binary", "multiclass", "regression"]),
)
def test_any_file_goes_through_the_core_and_rows_embed_alone(tmp_path, odd, names, task):
    columns = [
        values.alias(name) for values, name in zip(pl.concat([odd] * 3), names, strict=False)
    ]
    table(60, task=task)["x", "y"].hstack(columns).write_parquet(path := tmp_path / "t.parquet")
    changes = {"data": str(path), "models": "lightgbm", "pretrain__epochs": 1}
    config = config_of(**changes)
    check_request(config, tmp_path)
    frame = open_input(config).read()
    fitted, comparison = fit(frame, **changes, boosting__max_rounds=2)
    model = fitted.model.apart_from(frame.columns)
    made = model.transform(frame)
    assert np.isfinite(made.to_numpy()).all()
    assert model.transform(frame[7][:, ::-1]).to_numpy() == pytest.approx(
        made[7].to_numpy(), abs=1e-3
    )
    assert len(comparison.champion.predictor.predict(frame[:0])) == 0
    frame.hstack(made).write_parquet(stored := tmp_path / "stored.parquet")
    assert (row_hashes(open_source(stored).read(), frame.columns) == row_hashes(frame)).all()
