"""Finding rows that are copies of one another.

A model can memorise a training row, and then scores too well on a copy of it among the test rows.
So copies must stay on one side of every split. But equal features do not always mean a copy: in a
table of a few categories, unrelated rows are equal by chance and new rows will be too. Keeping
those together would test the models only on combinations that they have never seen.

The two are told apart by how many equal rows chance would give if the columns were independent.
docs/splits.md states the rule.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from latentab.data.identity import row_hashes
from latentab.data.rows import Rows, consecutive, linked

# Limits on the number of other rows that chance would make equal to a row.
_UNLIKELY, _NEARLY_IMPOSSIBLE = 1.0, 1e-3
# A set of equal rows that is over both of these sizes is a common value, such as "all missing".
_SMALL_SET_ROWS, _COMMON_SHARE = 10, 0.02
_MIN_LABEL_AGREEMENT = 0.6
# Copies that join groups may not make a unit of more than this share of the rows.
_MAX_JOINED_SHARE = 0.15


@dataclass(frozen=True)
class Repeats:
    """What ``find_repeats`` found. The counts leave out the first row of each set of equal rows."""

    copies: np.ndarray | None = None
    """For ``Rows.copies``: a code for each row, shared by copies. None if there are none."""
    n_copies: int = 0
    n_by_chance: int = 0
    """Rows that equal an earlier row but are taken for separate observations."""
    n_across_groups: int = 0
    """Copies that cannot be kept together, since that would join too many groups into one."""

    def warning(self) -> str | None:
        """Return a sentence for the user, or None if there are no copies."""
        if not (total := self.n_copies + self.n_across_groups):
            return None
        found = "1 row repeats" if total == 1 else f"{total:,} rows repeat"
        if self.n_across_groups:
            return (
                f"{found} the features of an earlier row. {self.n_across_groups:,} of them are in "
                "another group than that row, and keeping them together would join too many "
                "groups. Scores on held-out rows may be too good; remove the duplicates."
            )
        return (
            f"{found} the features of an earlier row. Random splits and folds keep such duplicates "
            "together, so that no model is tested on a row that it was trained on."
        )


def find_repeats(rows: Rows, hashes: np.ndarray, features: Iterable[pl.Series]) -> Repeats:
    """Find the rows with equal features, and decide which of them are copies.

    Args:
        rows: The whole table. Only its labels and groups are read, so it need not hold features.
        hashes: ``row_hashes`` of the feature columns.
        features: The same columns. They are read one at a time, and only if some rows are equal.
    """
    if not (n_repeats := len(hashes) - pl.Series(hashes).n_unique()):
        return Repeats()
    sets = consecutive(hashes)
    sizes = np.bincount(sets)[sets]
    expected = _equal_rows_by_chance(sizes, features)
    is_copy = (expected < _UNLIKELY) & (sizes <= max(_SMALL_SET_ROWS, _COMMON_SHARE * len(rows)))
    # Columns that depend on each other, such as city and country, also give more equal rows than
    # expected. Copies differ from those in that they share their label as well.
    beyond_chance = (sizes[is_copy] - 1).sum() > 2 * expected[is_copy].sum()
    if not (beyond_chance and _labels_agree(rows, sets, is_copy)):
        is_copy = (expected < _NEARLY_IMPOSSIBLE) & (sizes <= _SMALL_SET_ROWS)
    copies = consecutive(np.where(is_copy, sets, len(rows) + np.arange(len(rows))))
    n_copies = _n_repeats(copies)
    if not n_copies:
        return Repeats(n_by_chance=n_repeats)
    if rows.groups is not None and _joins_too_many_groups(rows.groups, copies):
        copies = consecutive(rows.groups * len(rows) + copies)
    n_kept = _n_repeats(copies)
    return Repeats(copies, n_kept, n_repeats - n_copies, n_copies - n_kept)


def _n_repeats(codes: np.ndarray) -> int:
    return len(codes) - int(codes.max()) - 1


def _equal_rows_by_chance(sizes: np.ndarray, features: Iterable[pl.Series]) -> np.ndarray:
    """Return, for each row, how many others would equal it if the columns were independent.

    ``sizes`` holds the number of rows that really equal each row, itself included.
    """
    expected = np.full(len(sizes), len(sizes) - 1.0)
    for values in features:
        codes = consecutive(row_hashes(values.to_frame()))
        counts = np.bincount(codes)[codes]
        if values.dtype.is_float() and (values.fill_nan(None) % 1 != 0).any():
            # A measurement that occurs only in the equal rows did not recur by chance.
            counts = counts - sizes
        expected *= counts / len(sizes)
        if expected.max() < _NEARLY_IMPOSSIBLE / len(sizes):
            break  # further columns could only lower it
    return expected


def _labels_agree(rows: Rows, sets: np.ndarray, among: np.ndarray) -> bool:
    """Whether equal rows have the same label far more often than unrelated rows (Cohen's kappa).

    This is one answer for the whole table. Deciding set by set would make a row's split depend on
    its label, which a model could exploit.
    """
    among = among & rows.labelled
    sets, labels = sets[among], consecutive(rows.labels[among])
    n_others = np.bincount(sets)[sets] - 1
    if not n_others.any():
        return True
    pairs = consecutive(sets * len(labels) + labels)
    n_agreeing = np.bincount(pairs)[pairs] - 1
    observed = np.mean(n_agreeing[n_others > 0] / n_others[n_others > 0])
    chance = np.sum((np.bincount(labels) / len(labels)) ** 2)
    return bool(observed - chance >= _MIN_LABEL_AGREEMENT * (1 - chance))


def _joins_too_many_groups(groups: np.ndarray, copies: np.ndarray) -> bool:
    largest = np.bincount(linked(len(groups), groups, copies)).max()
    return bool(largest > max(_MAX_JOINED_SHARE * len(groups), 2 * np.bincount(groups).max()))
