from datetime import UTC, date, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from latentab import FeatureStore
from latentab.pipeline.stored.parts import file_spans
from support import learned, table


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
        (table().with_columns(x=pl.lit("tall")), "'x' must hold numbers"),
        (table().drop("id"), "no column 'id'"),
    ],
)
def test_a_bad_update_publishes_nothing(shop, cli, write, rows, words):
    assert words in cli("update", "shop", write(rows), status=2)["error"]
    assert len(cli("versions", "shop")["versions"]) == 1


def test_a_batch_with_only_nulls_in_a_text_column_keeps_the_stored_type(shop, cli, read, write):
    cli("update", "shop", write(table(5, seed=1).with_columns(city=None)))
    assert read().schema == read(1).schema
    assert read()["city"][400:].null_count() == 5


def test_order_extra_columns_and_compatible_types_change_nothing(shop, cli, read, write, tmp_path):
    new = table(30, seed=1)
    assert cli("update", "shop", write(new[:0]))["skipped"]
    other = new[1:].with_columns(
        pl.col("id", "day", "x").cast(pl.String),
        pl.col("size, cm").cast(pl.Float32),
        pl.col("city").cast(pl.Categorical),
        pl.col("member").cast(pl.Int8),
        more=pl.lit("01/02/2024"),
    )[:, ::-1]
    other[0].write_csv(tmp_path / "one.csv")
    for path in (write(other[1:]), tmp_path / "one.csv"):
        assert "no place for 'more'" in cli("update", "shop", path)["warnings"][0]
    result = cli("update", "shop", write(new))
    assert (result["added"], result["changed"]) == (1, 0)
    assert_frame_equal(read()[400:].select(new.columns), new, check_row_order=False)
    # The store's own rows, with its learned and bookkeeping columns, are no news.
    assert cli("update", "shop", write(read()))["skipped"]


def test_late_rows_are_added_and_corrections_keep_what_was_known(cli, home, read, write):
    cli("run", write(table()), "--target", "y", "--id", "id", "--time", "day")
    late = table()[0].with_columns(day=date(2023, 1, 2))
    moments = []
    for x in (1.0, 2.0, 3.0):
        result = cli("update", "shop", write(late.with_columns(x=x)))
        assert (result["added"], result["changed"]) == ((1, 0) if x == 1 else (0, 1))
        moments.append(datetime.now(UTC))
    assert read().filter(day=date(2023, 1, 2))["x"].to_list() == [3.0]

    newest = table()[0].with_columns(day=date(2025, 1, 1))
    known = []
    for x in (4.0, 5.0):
        cli("update", "shop", write(newest.with_columns(x=x)))
        known.append(datetime.now(UTC))
    events = pl.DataFrame({"id": 0, "at": [moments[-1], *known]})

    def joined(**options):
        return FeatureStore(home).join(events, "shop", "id", "at", **options)["x"].to_list()

    assert joined() == [5.0] * 3
    assert joined(as_known=True) == [table()["x"][0], 4.0, 5.0]
    # A new encoder embeds the corrected rows again too.
    cli(
        "retrain", write(newest.with_columns(x=5.0)), "--target", "y", "--id", "id", "--time", "day"
    )
    assert joined(as_known=True) == [table()["x"][0], 4.0, 5.0]


def test_many_small_files_are_merged(shop, cli, read, write, home, monkeypatch):
    monkeypatch.setattr("latentab.pipeline.stored.parts._MAX_SMALL_PARTS", 3)
    for seed in (1, 2):
        cli("update", "shop", write(table(2, seed)))
    assert len(list((home / "store" / "shop" / "current").iterdir())) == 1
    assert read()["id"].to_list() == [*range(400), 1000, 1001, 2000, 2001]
    assert cli("verify", "shop")["problems"] == []


def test_show_tells_the_lineage_and_what_differs(shop, cli, write):
    cli("update", "shop", write(table(3, seed=1)))
    cli("update", "shop", write(table()[:2].with_columns(x=9.0)))
    shown = cli("show", "shop", "--against", 1)
    assert [(v["version"], v["made_by"]) for v in shown["lineage"]] == [
        (3, "update"),
        (2, "update"),
        (1, "run"),
    ]
    assert shown["differences"]["rows"] == {"added": 3, "removed": 0, "changed": 2}
    assert shown["differences"]["same_space"]
    cli("pin", "shop@2")
    assert cli("gc", "shop", "--keep", 1, "--dry-run")["removed"] == [1]
    assert cli("gc", "shop", "--keep", 1)["kept"] == [2, 3]
    assert cli("show", "shop")["lineage"][-1] == {"version": 1, "made_by": "removed"}
    assert cli("verify", "shop")["problems"] == []


def test_the_files_of_a_table_with_a_time_halve_towards_its_end():
    assert file_spans(50_000, 20_000, tapers=False) == [
        (0, 20_000),
        (20_000, 20_000),
        (40_000, 10_000),
    ]
    sizes = [size for _, size in file_spans(100_000, 50_000, tapers=True)]
    assert sizes == [50_000, 17_232, 16_384, 8192, 4096, 4096]
    assert file_spans(8000, 50_000, tapers=True) == [(0, 8000)]
