import numpy as np
import pytest

from latentab import InputError
from latentab.pipeline.stored.resent import maybe_resent

RNG = np.random.default_rng(0)
DISTINCT, NEW = np.arange(1000), np.arange(5000, 5100)
COMMON, MORE = RNG.integers(0, 40, 1000), RNG.integers(0, 40, 100)


@pytest.mark.parametrize(
    ("stored", "given", "n_resent"),
    [
        (DISTINCT, np.r_[NEW, 7, 300, 801], 0),
        (DISTINCT, np.r_[DISTINCT[:4], NEW], 0),
        (DISTINCT, np.r_[DISTINCT[-8:], NEW], 8),
        (DISTINCT, np.r_[NEW, DISTINCT[:30]], 30),
        (DISTINCT, np.r_[DISTINCT[200:230], NEW], 30),
        (DISTINCT, RNG.permutation(np.r_[DISTINCT[:300], NEW]), 300),
        (DISTINCT, RNG.permutation(np.r_[DISTINCT, np.arange(5000, 9000)]), 1000),
        (DISTINCT, DISTINCT[5:6], 1),
        (COMMON, MORE, 0),
        (COMMON, COMMON[100:200], 100),
        (COMMON, np.r_[COMMON[-50:], MORE], 50),
        (COMMON, RNG.permutation(COMMON), 1000),
    ],
)
def test_rows_count_as_sent_again_only_beyond_chance(stored, given, n_resent):
    assert (maybe_resent(given, stored) & np.isin(given, stored)).sum() == n_resent


def test_what_could_be_either_is_refused():
    with pytest.raises(InputError, match=r"40 of its 140 rows.*--append.*resent=true"):
        maybe_resent(RNG.permutation(np.r_[DISTINCT[:40], NEW]), DISTINCT)
