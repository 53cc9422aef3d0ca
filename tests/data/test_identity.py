from datetime import UTC, date, datetime

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from latentab.data.identity import row_hashes, with_copies


def test_the_hash_is_the_one_that_stores_hold():
    row = pl.DataFrame({"n": [-7], "x": [0.5], "s": ["é"], "b": [True], "d": [date(2024, 1, 2)]})
    assert row_hashes(row).tolist() == [8720116007660669302]


def test_types_order_and_null_columns_do_not_change_a_key():
    plain = pl.DataFrame({"n": [-1, None], "s": ["a", "b"], "t": [date(2024, 1, 2)] * 2})
    other = pl.DataFrame(
        {
            "t": [datetime(2024, 1, 2, tzinfo=UTC)] * 2,
            "s": pl.Series(["a", "b"], dtype=pl.Categorical),
            "n": pl.Series([-1.0, float("nan")], dtype=pl.Float32),
            "later": [None, None],
        }
    )
    assert row_hashes(plain).tolist() == row_hashes(other).tolist()


@given(
    st.lists(
        st.tuples(
            st.integers(2**60, 2**60 + 2), st.integers(2**60, 2**60 + 2), st.sampled_from("ab")
        ),
        min_size=1,
    )
)
def test_rows_share_a_key_only_if_equal_and_copies_tell_them_apart(rows):
    keys = with_copies(row_hashes(pl.DataFrame(rows, schema=["a", "b", "c"], orient="row")))
    assert keys["_key"].n_unique() == len(set(rows))
    assert keys["_copy"].to_list() == [rows[:i].count(row) for i, row in enumerate(rows)]


def test_long_decimal_ids_stay_distinct():
    ids = pl.DataFrame({"id": [10**17, 10**17 + 1, -5]})
    assert row_hashes(ids.cast(pl.Decimal(38, 0))).tolist() == row_hashes(ids).tolist()
