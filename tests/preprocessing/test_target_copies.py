import polars as pl
import pytest

from latentab.preprocessing.target_copies import target_copies
from support import config_of, rows_of, table

Y, ROW = pl.col("y"), pl.int_range(pl.len())


@pytest.mark.parametrize(
    ("task", "column", "is_copy"),
    [
        ("binary", Y == "no", True),
        ("binary", pl.when(Y == "yes").then(pl.lit("left")), True),
        ("binary", pl.when(ROW % 9 > 0).then(Y), True),
        ("binary", (Y == "no") ^ (ROW == 300), False),
        ("multiclass", pl.format("class {}", Y), True),
        ("multiclass", Y > 1, False),
        ("regression", -Y.log(), True),
        ("regression", Y + pl.col("x") * 20, False),
        ("regression", ROW.cast(str), False),
    ],
)
def test_only_a_one_to_one_copy_is_one(task, column, is_copy):
    frame, config = table(task=task).with_columns(other=column), config_of()
    rows, names = rows_of(frame, config), frame.drop("y").columns
    assert target_copies(rows, names, config) == ["other"] * is_copy
    assert target_copies(rows, names, config_of(known_in_advance="other")) == []
