"""Warnings about a split that could not keep every promise."""

import numpy as np

from latentab.config import Roles
from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, UNASSIGNED, UNUSED, split_method


def split_warnings(rows: Rows, split: np.ndarray, earlier: np.ndarray, config: Roles) -> list[str]:
    """Return sentences for the user. ``earlier`` is as for ``split_rows``."""
    found = [_groups_in_time(rows, split, config)]
    if rows.copies is not None:
        if n_torn := _n_test_rows_shared_with_training(rows.copies, split):
            found.append(
                f"the split by {split_method(config)} leaves {n_torn:,} test rows with a duplicate "
                "among the training rows, so the test scores may be too good. Remove the "
                "duplicates, or put them on one side."
            )
        moved = (earlier != UNASSIGNED) & (earlier != np.where(split == UNUSED, TRAIN, split))
        if n_moved := (moved & (np.bincount(rows.copies)[rows.copies] > 1)).sum():
            found.append(
                f"{n_moved:,} rows have left the split that they had in an earlier version, to "
                "join a row with the same features."
            )
    return [message for message in found if message]


def _groups_in_time(rows: Rows, split: np.ndarray, config: Roles) -> str | None:
    if rows.times is None or rows.groups is None or not (split == TEST).any():
        return None
    if _n_test_rows_shared_with_training(rows.groups, split):
        advice = " To keep the folds in time order too, set label_delay or drop --group."
        return (
            f"most groups of {config.group!r} last through several periods, so the split is by "
            "time alone: the test rows are later rows of groups that were trained on. To test on "
            "new groups instead, drop --time." + advice * (config.label_delay is None)
        )
    if early := (rows.times[split == TEST] < rows.times[split == TRAIN].max()).mean():
        return (
            f"groups span the split by time, so {early:.0%} of test rows are older than the "
            "last training row, and folds overlap too. For a strict order, set label_delay or "
            "drop --group."
        )
    return None


def _n_test_rows_shared_with_training(codes: np.ndarray, split: np.ndarray) -> int:
    return int(np.isin(codes[split == TEST], codes[split == TRAIN]).sum())
