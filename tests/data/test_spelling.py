from datetime import datetime

import polars as pl
import pytest

from latentab import InputError
from latentab.data.spelling import in_own_type, matching_names, respelled
from latentab.pipeline.stored.column_types import retyped
from latentab.preprocessing.columns import Column


@pytest.mark.parametrize(
    ("values", "known", "dtype", "expected"),
    [
        ([" a", "a", "a ", "b ", " "], [" a", "a"], "String", [" a", "a", " a", "b", None]),
        ([7, 10, 3], ["007", "010", "10"], "String", ["007", "10", "3"]),
        ([7], ["007", "07"], "String", ["7"]),
        (["7"], ["007"], "String", ["7"]),
        ([True, False], ["no", "yes"], "String", ["yes", "no"]),
        (["TRUE", "False", "?"], ["false", "true"], "String", ["true", "false", "?"]),
        (["Y", "0"], ["false", "true"], "Boolean", ["true", "false"]),
        ([0.10000000149011612], ["0.1"], "Float32", ["0.1"]),
        (["9007199254740993 "], ["9007199254740992"], "Int64", ["9007199254740993"]),
        ([datetime(2024, 1, 2)], ["2024-01-02"], "Date", ["2024-01-02"]),
    ],
)
def test_a_value_takes_the_known_spelling_only_if_that_is_the_one_meant(
    values, known, dtype, expected
):
    assert respelled(pl.Series(values), pl.Series(known), dtype).to_list() == expected


def test_wall_times_get_the_training_zone_even_where_the_clocks_change():
    walls = pl.Series(
        ["2024-07-01 12:00", "2024-03-31 02:30", "2024-10-27 02:30", "2024-07-01T12:00Z", None]
    )
    found = in_own_type(walls, str(pl.Datetime("us", "Europe/Oslo"))).dt.convert_time_zone("UTC")
    assert found.dt.strftime("%H:%M").to_list() == ["10:00", "01:30", "00:30", "12:00", None]


def test_a_day_is_that_of_the_local_calendar():
    midnight = pl.Series([datetime(2024, 1, 2)]).dt.replace_time_zone("Asia/Tokyo")
    assert in_own_type(midnight, "Date").dt.day()[0] == 2


def test_an_update_changes_no_digit_in_converting():
    times = pl.DataFrame({"t": [1700000000123456789]}).cast(pl.Datetime("ns", "UTC"))
    moved = retyped(times, {"t": pl.Datetime("ns", "Asia/Tokyo")})
    assert moved["t"].to_physical().equals(times["t"].to_physical())
    with pytest.raises(InputError, match="cannot hold 1 of"):
        retyped(pl.DataFrame({"x": ["1.239", "1.5"]}), {"x": pl.Decimal(10, 2)})


def test_a_word_is_a_truth_only_in_a_column_of_truths():
    with pytest.raises(InputError, match=r"must hold true or false.*'maybe'"):
        Column("m", "number", "Boolean").numbers(pl.Series("m", ["yes", "maybe"]))
    with pytest.raises(InputError, match=r"must hold numbers.*'N'"):
        Column("m", "number", "Int64").numbers(pl.Series("m", ["1", "N"]))


def test_a_header_is_matched_only_where_one_column_can_be_meant():
    given, wanted = ["ID ", "City", "CITY", "x", "X", "Y"], ["id", "city", "x", "y", "Y"]
    assert matching_names(given, wanted) == {"ID ": "id"}
