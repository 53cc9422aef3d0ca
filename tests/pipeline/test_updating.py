import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from latentab import FeatureStore
from support import learned, table


@pytest.fixture
def read(home):
    return lambda version=None: FeatureStore(home).read("shop", version).collect()


@pytest.fixture
def shop(home, published):
    shutil.copytree(published / "store", home / "store", symlinks=True)


def test_new_rows_are_added_once_and_old_files_are_shared(shop, cli, read, write, home, tmp_path):
    new = table(30, seed=1).drop("y")
    path = write(pl.concat([table().drop("y"), new]))
    first, second = cli("update", "shop", path), cli("update", "shop", path)
    assert [(r["version"], r["added"], r["changed"]) for r in (first, second)] == [
        (2, 30, 0),
        (2, 0, 0),
    ]
    assert_frame_equal(read()[:400], read(1))
    assert read()[400:]["_split"].unique().to_list() == ["new"]
    cli("embed", "shop", write(new), "--out", tmp_path / "out.parquet")
    assert learned(read()[400:]) == pytest.approx(
        learned(pl.read_parquet(tmp_path / "out.parquet")), abs=1e-5
    )
    [old] = (home / "store" / "shop" / "v0001" / "data").iterdir()
    assert any(
        old.samefile(part) and old.name != part.name
        for part in (home / "store" / "shop" / "current").iterdir()
    )


def test_a_training_row_that_comes_back_keeps_its_out_of_fold_values(shop, cli, read, write):
    corrected = table().with_columns(pl.col("y").replace({"yes": "no"})).reverse()
    assert cli("update", "shop", write(corrected))["changed"] == (table()["y"] == "yes").sum()
    assert read()["y"].unique().to_list() == ["no"]
    assert_frame_equal(
        read().drop("y", "_written_at"), read(1).drop("y", "_written_at"), abs_tol=1e-5
    )
    assert ((read()["_written_at"] > read(1)["_written_at"]) == (table()["y"] == "yes")).all()


def test_a_changed_feature_is_embedded_again_and_the_label_stays(shop, cli, read, write):
    cli("update", "shop", write(table()[5].drop("y").with_columns(pl.col("x") + 1)))
    assert (learned(read()) != learned(read(1))).any(axis=1).nonzero()[0].tolist() == [5]
    assert read()["y"].equals(table()["y"])


def test_without_an_id_a_row_is_its_content_and_copy(cli, read, write):
    cli("run", write(table()), "--target", "y", "--models", "lightgbm")
    assert cli("update", "shop", write(table().drop("y")))["added"] == 0
    assert cli("update", "shop", write(table()[[3, 3, 4]]))["added"] == 1
    assert read()[400]["_key", "_copy"].row(0) == (read()["_key"][3], 1)
    relabelled = cli("update", "shop", write(table().with_columns(y=pl.lit("maybe"))))
    assert "new class in 400 rows: 'maybe'" in relabelled["warnings"][0]
    assert learned(read()[-400:]) == pytest.approx(learned(read(1)), abs=1e-5)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (table()[[1, 1]], "duplicates"),
        (table().with_columns(pl.col("size, cm") / 2), "stored as Int64"),
        (table().with_columns(more=1), "no place for 'more'"),
        (table().drop("id"), "no column 'id'"),
    ],
)
def test_a_bad_update_publishes_nothing(shop, cli, write, rows, words):
    assert words in cli("update", "shop", write(rows), status=2)["error"]
    assert len(cli("versions", "shop")["versions"]) == 1
