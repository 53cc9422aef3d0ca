import polars as pl
import pytest

from latentab.learned.model import FeatureModel
from support import table


def alarms(result):
    return {found["name"]: list(found["columns"]) for found in result["monitor"] if found["action"]}


@pytest.mark.parametrize("n_rows", [1, 20, 900])
def test_more_of_the_same_rows_raise_no_alarm(shop, cli, write, n_rows):
    assert alarms(cli("update", "shop", write(table(n_rows, seed=1)))) == {}


def test_shifted_numbers_and_new_categories_are_named(shop, cli, write):
    moved = table(300, seed=1).with_columns(pl.col("x") + 3, pl.col("city").replace("Oslo", "Rome"))
    result = cli("update", "shop", write(moved), "--set", "monitor.retrain.unseen_share=0.1")
    found = alarms(result)
    assert (found["input_drift"][0], found["unseen_share"]) == ("x", ["city"])
    assert "embedding_drift" in found
    assert result["retrain"]
    assert any("input drift is" in warning for warning in result["warnings"])


def test_one_row_sent_over_and_over_collapses_the_embedding(shop, cli, write):
    stuck = table()[[0] * 50].with_columns(id=pl.int_range(50) + 1000)
    options = ["--set", "monitor.block.collapsed_share=0.5"]
    assert (
        "collapsed dimensions is 1"
        in cli("update", "shop", write(stuck), *options, status=2)["error"]
    )
    assert len(cli("versions", "shop")["versions"]) == 1


def test_non_finite_values_are_never_published(shop, cli, write, monkeypatch):
    transform = FeatureModel.transform
    monkeypatch.setattr(
        FeatureModel, "transform", lambda *given: transform(*given).with_columns(pl.first() / 0)
    )
    assert "non-finite" in cli("update", "shop", write(table(5, seed=1)), status=2)["error"]
    assert len(cli("versions", "shop")["versions"]) == 1


def test_corrected_rows_are_compared_with_what_they_were(shop, cli, write):
    unusual = table().top_k(80, by="x")
    assert alarms(cli("update", "shop", write(unusual.with_columns(pl.col("x") + 0.01)))) == {}
    garbled = table()[:200].with_columns(pl.col("x") * 100)
    assert alarms(cli("update", "shop", write(garbled)))["input_drift"] == ["x"]


def test_many_rows_of_one_entity_are_no_drift(cli, write):
    rows = table().with_columns(pl.col("id") // 4, day=pl.col("id") % 4 + pl.col("id") // 40)
    cli("run", write(rows), "--target", "y", "--id", "id", "--time", "day")
    one = rows.top_k(80, by="x").with_columns(id=pl.lit(7, pl.Int64), day=pl.int_range(80) + 100)
    assert "input_drift" not in alarms(cli("update", "shop", write(one)))
    many = one.with_columns(id=pl.int_range(80) + 1000)
    assert "x" in alarms(cli("update", "shop", write(many)))["input_drift"]
