"""Folds for cross-fitting.

The encoder is an ensemble, and its networks are called members. Each training row is embedded by a
member that never saw its label, as in scikit-learn's ``cross_val_predict``. This module decides
which member embeds each row, and which labels each member is trained on.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentab.base.errors import InputError
from latentab.config import Learning
from latentab.data.rows import Rows
from latentab.data.split import deal
from latentab.data.time_order import (
    block_starts,
    group_end_times,
    groups_outlast_blocks,
    time_blocks,
)
from latentab.encoders import encoder_class
from latentab.encoders.inputs import Members

NO_FOLD = -1


@dataclass(frozen=True)
class FoldPlan:
    folds: np.ndarray
    """For each training row, the member that embeds it. ``NO_FOLD`` without cross-fitting."""
    members: Members

    def __getitem__(self, rows: np.ndarray) -> "FoldPlan":
        return FoldPlan(self.folds[rows], Members(self.members.sees[:, rows], self.members.serving))


def uses_labels(config: Learning) -> bool:
    return config.target is not None and encoder_class(config.encoder).uses_labels


def is_cross_fitted(config: Learning) -> bool:
    return uses_labels(config) and config.cross_fit.enabled


def plan_folds(train: Rows, config: Learning) -> FoldPlan:
    """Assign the training rows to folds: in time order if they have one, else at random."""
    if not is_cross_fitted(config):
        sees = np.full((1, len(train)), uses_labels(config)) & train.labelled
        return FoldPlan(np.full(len(train), NO_FOLD), Members(sees, (0,)))
    n_folds = config.cross_fit.folds
    return _folds_in_time(train, n_folds) or _random_folds(train, n_folds, config.seed + 1)


def _random_folds(train: Rows, n_folds: int, seed: int) -> FoldPlan:
    """Member k is trained on every fold but k. New rows get the mean of all members."""
    folds = deal(train, [1.0] * n_folds, seed)
    sees = (folds != np.arange(n_folds)[:, None]) & train.labelled
    if not sees.any(axis=1).all():
        raise InputError("cross-fitting needs labelled training rows from two groups or more.")
    return FoldPlan(folds, Members(sees, tuple(range(n_folds))))


def _folds_in_time(train: Rows, n_folds: int) -> FoldPlan | None:
    """Member k embeds block k, and is trained on the labels that were known when it started.

    So the first member sees no labels. One extra member sees all of them, and embeds new rows.
    Return None if the rows have no order to respect, as when they are all from one snapshot.
    """
    if train.times is None:
        return None
    times = group_end_times(train) if train.label_delay is None else train.times
    blocks = time_blocks(train, [1.0] * n_folds, times)
    # Groups that last to the end, such as customers in snapshots, cannot be put in order.
    moved_to_the_end = (times == times.max()) & (train.times < times)
    if not np.ptp(blocks[train.labelled]) or moved_to_the_end[train.labelled].mean() > 0.5:
        return None
    starts = block_starts(times, blocks, n_folds)[:, None]
    sees = (blocks < np.arange(n_folds + 1)[:, None]) & train.known_at(starts) & train.labelled
    if train.label_delay is None:
        return FoldPlan(blocks, Members(sees, (n_folds,)))
    groups = None if groups_outlast_blocks(train, blocks) else train.groups
    if groups is not None:
        for member in range(n_folds):
            sees[member] &= ~np.isin(groups, groups[blocks == member])
    # The newest snapshot has no labels yet. If all others were known by its time, it can have the
    # values of the member that has seen them all.
    is_new = train.is_known(times[train.labelled].max(), times)
    if groups is not None:
        is_new &= ~np.isin(groups, groups[train.labelled])
    return FoldPlan(np.where(is_new, n_folds, blocks), Members(sees, (n_folds,)))


def folds_beside(rows: Rows, is_train: np.ndarray, plan: FoldPlan) -> np.ndarray:
    """Return a fold for each of the ``rows``, of which ``plan`` covers those that ``is_train``.

    The others are those that a split left out. Each gets the last member whose labels were all
    known at its time. If the training rows are of one instant there is no such member, so it gets
    the one that never saw its own entity's label.
    """
    folds, (sees, serving) = np.full(len(rows), NO_FOLD), (plan.members.sees, plan.members.serving)
    if rows.times is not None and len(sees) > 1:
        times = rows.times[is_train]
        if len(serving) == 1:
            for member, seen in enumerate(sees):
                is_known = rows.is_known(times[seen].max(), rows.times) if seen.any() else True
                folds[is_known] = NO_FOLD if member in serving else member
        elif (owners := rows.entities if rows.groups is None else rows.groups) is not None:
            of_owner = np.full(owners.max() + 1, NO_FOLD)
            of_owner[owners[is_train]] = plan.folds
            folds = np.where(rows.is_known(times.max(), rows.times), NO_FOLD, of_owner[owners])
    folds[is_train] = plan.folds
    return folds


def for_each_member(choices: Sequence[int], plan: FoldPlan) -> list[int]:
    """Adapt what an earlier fit chose for its members, such as when to stop, to a refit's members.

    Their number differs if the first fit had one snapshot, and so random folds, while the refit has
    folds in time. Every member then takes the median choice.
    """
    n_members = len(plan.members.sees)
    return list(choices) if len(choices) == n_members else [int(np.median(choices))] * n_members


def out_of_fold(values: np.ndarray, folds: np.ndarray, serving: tuple[int, ...]) -> np.ndarray:
    """Reduce ``[members, rows, width]`` to ``[rows, width]``.

    A row with a fold gets that member's values. Any other gets the mean of the ``serving`` members.
    """
    merged = values[list(serving)].mean(axis=0)
    fitted = np.flatnonzero(folds != NO_FOLD)
    merged[fitted] = values[folds[fitted], fitted]
    return merged
