from datetime import datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from latentab import InputError
from latentab.preprocessing.preprocessor import Preprocessor
from support import config_of, table


def scaled(train, rows, **settings):
    preprocessor = Preprocessor.fit(pl.DataFrame(train), config_of(encoder="recontab", **settings))
    return preprocessor.for_encoder(preprocessor.columns.transform(pl.DataFrame(rows))).numbers


def test_numbers_are_imputed_with_the_mean_and_scaled_by_training_rows():
    found = scaled({"a": [10, 20, None, 60]}, {"a": [10.0, 60.0, None, np.nan, np.inf, 85.0, 1e39]})
    assert found[:, 0] == pytest.approx([0, 1, 0.4, 0.4, 0.4, 1.5, 2])


def test_categories_get_backward_differences_the_mode_for_null_and_the_mean_if_unseen():
    found = scaled({"c": ["c", "b", "b", "a", "a", "a"]}, {"c": ["a", "b", "c", None, "new"]})
    assert found == pytest.approx(np.array([[0, 0], [1, 0], [1, 1], [0, 0], [3 / 6, 1 / 6]]))


def test_levels_beyond_the_cap_share_the_last():
    levels = {"c": list("aaabbcde")}
    assert (
        scaled(levels, {"c": list("bcde")}, preparation__max_levels=3).tolist()
        == [[1, 0]] + [[1, 1]] * 3
    )


def test_a_column_of_nulls_is_dropped_for_good_and_a_constant_stays_finite():
    train = {"gone": [None, None, None], "flat": [2.0, 2.0, None], "one": ["a"] * 3}
    assert scaled(train, {"gone": ["text"], "flat": [2.0], "one": ["b"]}).tolist() == [[0, 0]]


def test_large_numbers_keep_their_detail():
    seconds = {"t": [1_700_000_000, 1_700_000_001, 1_700_000_004]}
    assert scaled(seconds, seconds)[:, 0].tolist() == [0, 0.25, 1]
    sentinel = pl.DataFrame({"v": [1, 2, *[999_999_999] * 3], "__index_level_0__": range(5)})
    numbers = Preprocessor.fit(sentinel, config_of()).columns.transform(sentinel).numbers
    assert numbers[:2].tolist() == [[0], [1]]


def test_dates_become_parts_in_the_zone_of_the_training_rows():
    times = pl.Series(
        "t", [datetime(2024, 1, 31, 23), datetime(2024, 3, 2, 5)]
    ).dt.replace_time_zone("Asia/Tokyo")
    columns = Preprocessor.fit(times.to_frame(), config_of()).columns
    for given in (times.dt.convert_time_zone("UTC"), pl.Series("t", ["2024-01-31T14:00:00Z"])):
        assert columns.transform(given.to_frame()).numbers[0, 1:].tolist() == [1, 31, 3, 23]


def test_order_extra_columns_and_compatible_types_change_nothing(tmp_path):
    frame, config = table(), config_of(encoder="recontab", categorical=["size, cm"])
    Preprocessor.fit(frame, config).save(tmp_path)
    other = frame.with_columns(
        pl.col("size, cm").cast(pl.Decimal(5, 2)),
        pl.col("city").cast(pl.Categorical),
        pl.col("day").cast(pl.Datetime("ms")),
        pl.col("member").cast(pl.Int8),
        pl.col("id").cast(pl.Decimal(10, 2)),
        extra=Decimal(1),
    )
    loaded = Preprocessor.load(tmp_path)
    found = loaded.for_encoder(loaded.columns.transform(other.select(reversed(other.columns))))
    assert (found.numbers == scaled(frame, frame, categorical=["size, cm"])).all()


def test_unusable_rows_name_the_column():
    columns = Preprocessor.fit(table(), config_of()).columns
    with pytest.raises(InputError, match=r"'x' must hold numbers, but 400 of 400 .* 'tall'"):
        columns.transform(table().with_columns(x=pl.lit("tall")))
    with pytest.raises(InputError, match="missing columns: 'city'"):
        columns.transform(table().drop("city"))
