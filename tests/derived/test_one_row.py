"""A served row takes shortcuts, and must get the very values that it gets in a batch."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentab.derived.history import windows
from latentab.derived.history.label import Label
from latentab.preprocessing.columns import _date_parts

RANGES = st.lists(st.integers(0, 70), min_size=2, max_size=2).map(sorted)


def alone_and_in_a_batch(function, ends):
    start, stop = np.array([ends, [0, 70]]).T
    return function(start[:1], stop[:1]), function(start, stop)[:1]


@given(st.integers(0, 999), RANGES)
def test_sums_extremes_and_deviations(seed, ends):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=70) * 10.0 ** rng.integers(-8, 9, 70)
    for function in (
        lambda *own: windows.reduce(np.add, values, *own),
        lambda *own: windows.reduce(np.maximum, values, *own),
        lambda *own: windows.standard_deviation(values, *own),
    ):
        np.testing.assert_array_equal(*alone_and_in_a_batch(function, ends))


@pytest.mark.parametrize("text", ["count(*) = 0", "count(*)", "sum(amount)", "max(amount) > 30"])
@pytest.mark.parametrize("ends", [[0, 0], [3, 4], [5, 6], [20, 70]])
def test_labels(text, ends):
    label, events = Label.parse(text, ["amount"]), pl.DataFrame({"amount": np.arange(70.0)})
    alone, batch = alone_and_in_a_batch(lambda *own: label.over(events, *own), ends)
    assert alone.equals(batch, check_dtypes=True)


@given(
    st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)),
    st.sampled_from([None, "America/New_York", "Asia/Kolkata"]),
)
def test_the_parts_of_a_date_are_those_of_polars(moment, zone):
    utc = pl.Series([moment, None])
    local = utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone or "UTC").dt
    expected = local.month(), local.day(), local.weekday(), local.hour() + local.minute() / 60
    for found, own in zip(list(_date_parts(utc, zone).values())[1:], expected, strict=True):
        np.testing.assert_allclose(found, own.to_numpy())
