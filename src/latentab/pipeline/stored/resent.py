"""Telling rows that are sent again from new ones that equal them, where rows have no key."""

import numpy as np

from latentab.base.errors import InputError

# Of a delivery, so many rows may equal stored ones beyond what chance explains, and still be new.
_SHARE_OF_TWINS, _FEW = 0.1, 3


def maybe_resent(given: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Return a mask of the given rows that are stored ones if they equal them. Both are hashes."""
    values, counts = np.unique(stored, return_counts=True)
    own, own_counts = np.unique(given, return_counts=True)
    is_stored = np.isin(own, values)
    n_equal = own_counts[is_stored].sum()
    n_covered = np.minimum(own_counts[is_stored], counts[values.searchsorted(own[is_stored])]).sum()
    every = np.ones(len(given), bool)
    if not n_equal:
        return every
    # A new row equals a stored one about as often as a stored row equals another.
    chance = counts[counts > 1].sum() / len(stored)
    n_by_chance = chance * len(given) + 4 * np.sqrt(chance * (1 - chance) * len(given))
    beyond = (n_equal - n_by_chance) / max(len(given) - n_by_chance, 1)
    if n_covered >= (0.9 if chance < 0.5 else 0.99) * len(stored) or beyond >= 0.5:
        return every
    # A run of rows proves something only if chance would hardly repeat it.
    surprise = -np.log(counts[values.searchsorted(given).clip(max=len(values) - 1)] / len(stored))
    for step in (1, -1):  # an export may have its newest rows first
        n_run, reaches_end = _leading_run(given[::step], stored[::step])
        is_proof = surprise[::step][:n_run].sum() > 2.5 * np.log(len(stored)) and n_run >= _FEW
        if is_proof and ((reaches_end and step > 0) or n_run > _SHARE_OF_TWINS * len(given)):
            return (np.arange(len(given)) < n_run)[::step] | (beyond > 2 * n_run / len(given))
    if beyond <= _SHARE_OF_TWINS or n_equal < _FEW:
        return ~every
    raise InputError(
        f"{n_equal:,} of its {len(given):,} rows equal stored ones, and with no --id it is not "
        "clear whether they are new. If they are, add --append. If they are sent again, add --set "
        "resent=true."
    )


def _leading_run(given: np.ndarray, stored: np.ndarray) -> tuple[int, bool]:
    """Return how many of the first rows follow each other in the store, and if they end it."""
    starts, n_rows = np.flatnonzero(stored == given[0]), 1
    while len(starts) > 1 and n_rows < min(len(given), 1000):
        inside = starts[starts + n_rows < len(stored)]
        if not len(further := inside[stored[inside + n_rows] == given[n_rows]]):
            break
        starts, n_rows = further, n_rows + 1
    if not len(starts):
        return 0, False
    theirs = stored[starts[-1] :][: len(given)]
    n_rows = int(np.append(theirs != given[: len(theirs)], True).argmax())
    return n_rows, starts[-1] + n_rows == len(stored)
