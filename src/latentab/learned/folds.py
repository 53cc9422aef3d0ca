"""Cross-fitting: which member embeds each training row, and whose labels each member may see."""

from dataclasses import dataclass

import numpy as np

from latentab.config import RunConfig
from latentab.data.rows import Rows
from latentab.data.split import block_starts, deal, time_blocks
from latentab.encoders import encoder_class
from latentab.encoders.inputs import Members
from latentab.errors import InputError

NO_FOLD = -1


@dataclass(frozen=True)
class FoldPlan:
    folds: np.ndarray
    """For each training row, the member that never sees its label; or ``NO_FOLD``."""
    members: Members

    def __getitem__(self, rows: np.ndarray) -> "FoldPlan":
        return FoldPlan(self.folds[rows], Members(self.members.sees[:, rows], self.members.serving))


def uses_labels(config: RunConfig) -> bool:
    return config.target is not None and encoder_class(config.encoder).uses_labels


def is_cross_fitted(config: RunConfig) -> bool:
    return uses_labels(config) and config.cross_fit.enabled


def plan_folds(train: Rows, config: RunConfig) -> FoldPlan:
    n_folds = config.cross_fit.folds
    if not is_cross_fitted(config):
        sees = np.full((1, len(train)), uses_labels(config)) & train.labelled
        return FoldPlan(np.full(len(train), NO_FOLD), Members(sees, (0,)))
    shares = [1.0] * n_folds
    blocks = None if train.times is None else time_blocks(train, shares)
    # Training rows that all fall in one block, such as one snapshot, have no order to respect.
    if blocks is None or train.times is None or not np.ptp(blocks[train.labelled]):
        folds = deal(train, shares, config.seed + 1)
        sees = (folds != np.arange(n_folds)[:, None]) & train.labelled
        if not sees.any(axis=1).all():
            raise InputError("cross-fitting needs labelled training rows from two groups or more.")
        return FoldPlan(folds, Members(sees, tuple(range(n_folds))))
    # In time, member k embeds block k and sees only labels that had arrived before it. So the
    # first member sees none, and one more member sees them all and serves every later row.
    starts = block_starts(train, blocks, n_folds)[:, None]
    earlier = (blocks < np.arange(n_folds + 1)[:, None]) & (train.times + train.gap < starts)
    return FoldPlan(blocks, Members(earlier & train.labelled, (n_folds,)))


def out_of_fold(values: np.ndarray, folds: np.ndarray, serving: tuple[int, ...]) -> np.ndarray:
    """``[members, rows, width]`` → ``[rows, width]``: a row's own member, else the serving mean."""
    merged = values[list(serving)].mean(axis=0)
    fitted = np.flatnonzero(folds != NO_FOLD)
    merged[fitted] = values[folds[fitted], fitted]
    return merged
