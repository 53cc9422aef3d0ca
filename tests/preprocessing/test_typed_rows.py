import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from latentab.preprocessing.columns import Columns
from latentab.preprocessing.typed_rows import TypedRows
from support import config_of, table

COLUMNS = Columns.fit(table(), config_of(categorical=["size, cm"]))
CITIES = st.sampled_from(["Oslo", " Oslo", "Rome", "", None])


@given(st.lists(st.tuples(st.none() | st.floats(), CITIES), min_size=1, max_size=5), st.booleans())
def test_the_shortcut_for_a_few_rows_gives_what_a_whole_table_does(cells, as_pandas):
    own = pl.DataFrame(cells, {"x": pl.Float64, "city": pl.String}, orient="row")
    frame = table(len(own), seed=1).with_columns(own)
    sent = frame.to_pandas() if as_pandas else frame
    found, expected = (
        TypedRows.read(COLUMNS, sent, frame.columns),
        COLUMNS.transform(frame),
    )
    assert np.array_equal(found.typed.numbers, expected.numbers, equal_nan=True)
    assert np.array_equal(found.typed.codes, expected.codes)
    assert np.array_equal(found.hashes(), COLUMNS.hashes(frame))
