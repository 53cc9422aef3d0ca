import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from latentab.data.keys import FOLDS, folded


@given(
    st.none() | st.text("aZé07.,-+eE @\u00a0\u200b", max_size=6), st.sets(st.sampled_from(FOLDS))
)
def test_a_key_is_folded_alike_alone_and_among_many(key, folds):
    keys = pl.Series([key, *[" 007.0"] * 200], dtype=pl.String)
    assert folded(keys[:1], folds)[0] == folded(keys, folds)[0]
