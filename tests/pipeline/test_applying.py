import polars as pl
import pytest
from polars.testing import assert_frame_equal

from support import table


@pytest.fixture
def apply(cli, published, write, tmp_path):
    def call(command, rows, status=0, out=tmp_path / "out" / "rows.parquet"):
        path = write(rows) if isinstance(rows, pl.DataFrame) else rows
        result = cli(command, "shop", path, "--out", out, home=published, status=status)
        return result, pl.read_parquet(out) if status == 0 else None

    return call


def test_predictions_are_in_the_targets_labels_and_in_input_order(apply):
    rows = table(300, seed=1)
    result, found = apply("predict", rows.drop("y"))
    assert found.columns == ["id", "prediction", "proba_no", "proba_yes"]
    assert found["id"].equals(rows["id"])
    assert (found["prediction"] == rows["y"]).mean() > 0.75
    assert (result["training_rows"], result["stderr"]) == (0, "")


@pytest.mark.parametrize("command", ["embed", "predict"])
def test_no_rows_one_row_other_orders_and_csv_agree(apply, tmp_path, command):
    rows = table(50, seed=1)
    columns = apply(command, rows)[0]["columns"]
    expected = apply(command, rows)[1].select(columns)
    rows.with_columns(extra=pl.lit("01/02/2024")).write_csv(tmp_path / "rows.csv")
    for given, part in (
        (rows[:0], expected[:0]),
        (rows[7], expected[7]),
        (rows[:, ::-1], expected),
        (rows.cast({"size, cm": pl.Float32, "city": pl.Categorical, "day": pl.String}), expected),
        (tmp_path / "rows.csv", expected),
    ):
        assert_frame_equal(apply(command, given)[1].select(columns), part, abs_tol=1e-5)


def test_predict_says_when_it_is_given_training_rows(apply):
    result, _ = apply("predict", table().drop("id", "y"))
    assert f"{result['training_rows']} of 400 rows have the same features" in result["stderr"]
    assert result["training_rows"] == pytest.approx(260, abs=1)


def test_unseen_categories_are_counted(apply):
    rows = table(50, seed=1)
    rows[[3, 9], "city"] = "Rome"
    told = " ".join(apply("predict", rows)[0]["stderr"].split())
    assert (
        "2 of 50 rows have a category that shop@1 does not know, such as 'Rome' in 'city'" in told
    )


def test_bad_rows_or_a_bad_destination_write_nothing(apply, write, published, tmp_path):
    assert "no column 'city'" in apply("embed", table().drop("city"), status=2)[0]["error"]
    assert (
        "shop.parquet: column 'x' must hold"
        in apply("embed", table().with_columns(x=pl.lit("a")), status=2)[0]["error"]
    )
    long = table(1).with_columns(city=pl.lit("a" * 1_000_001))
    assert "1,000,001 bytes of text in row 1" in apply("embed", long, status=2)[0]["error"]
    assert not list(tmp_path.glob("out/*"))
    assert "is the input" in apply("embed", table(), status=2, out=write(table()))[0]["error"]
    inside = published / "store" / "shop" / "current" / "more.parquet"
    assert "inside the store" in apply("embed", table(), status=2, out=inside)[0]["error"]
