"""Dividing rows into consecutive periods, so that no model learns from the future."""

from collections.abc import Sequence

import numpy as np

from latentab.data.rows import Rows

LEFT_OUT = -1
# Groups are kept apart only if that leaves out at most this share of the earlier rows.
_MAX_SHARE_LOST_TO_GROUPS = 0.5


def time_blocks(rows: Rows, shares: Sequence[float], times: np.ndarray) -> np.ndarray:
    """Return each row's block, where the blocks are consecutive in ``times``.

    The blocks hold about the given shares of the labelled rows. Rows of one instant stay together,
    so a block can be empty.
    """
    counted = times[rows.labelled] if rows.labelled.any() else times
    instants, counts = np.unique(counted, return_counts=True)
    middles = (np.cumsum(counts) - counts / 2) / counts.sum()
    blocks = np.searchsorted(np.cumsum(shares)[:-1] / np.sum(shares), middles)
    return blocks[np.maximum(np.searchsorted(instants, times, side="right") - 1, 0)]


def block_starts(times: np.ndarray, blocks: np.ndarray, n_blocks: int) -> np.ndarray:
    """Return the first time of each block, then infinity. An empty block starts with the next."""
    starts = np.full(n_blocks + 1, np.inf)
    np.minimum.at(starts, blocks, times)
    return np.minimum.accumulate(starts[::-1])[::-1]


def group_end_times(rows: Rows) -> np.ndarray:
    """Return, for each row, the latest time in its group; without groups, its own time."""
    assert rows.times is not None
    return rows.times if rows.groups is None else _group_maximum(rows.groups, rows.times)


def periods_from_the_end(rows: Rows, shares: Sequence[float]) -> np.ndarray:
    """Return each row's period, or ``LEFT_OUT`` if its label is not known when the next starts.

    The last period is chosen first. Each earlier one ends with the newest label that was known at
    the start of the next. So every period gets at least one instant if the table is long enough,
    and rows are left out only where their labels really arrive too late.
    """
    assert rows.times is not None
    periods, free = np.full(len(rows), LEFT_OUT), np.ones(len(rows), bool)
    counted = rows.labelled if rows.labelled.any() else free.copy()
    earliest = _earliest_starts(rows, counted, len(shares))
    for period in range(len(shares) - 1, 0, -1):
        instants, counts = np.unique(rows.times[free & counted], return_counts=True)
        if not len(instants):
            return periods
        # The share is of the rows that remain, so that a long delay shrinks all periods alike.
        edge = np.sum(shares[:period]) / np.sum(shares[: period + 1])
        middles = (np.cumsum(counts) - counts / 2) / counts.sum()
        first = min(int(np.searchsorted(middles, edge, side="right")), len(instants) - 1)
        start = min(max(instants[first], earliest[period]), instants[-1])
        periods[free & (rows.times >= start)] = period
        free &= rows.known_at(start)
    periods[free] = 0
    return periods


def continues_later(rows: Rows, blocks: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose group also has rows in a later block."""
    if rows.groups is None:
        return np.zeros(len(rows), bool)
    return (blocks != LEFT_OUT) & (_group_maximum(rows.groups, blocks) > blocks)


def groups_outlast_blocks(rows: Rows, blocks: np.ndarray) -> bool:
    """Whether groups last so long that most rows of some block have group mates in a later one.

    That is so for monthly snapshots grouped by customer. Keeping both the order in time and the
    groups would then leave almost nothing to train on.
    """
    later = continues_later(rows, blocks)
    return any(
        later[blocks == block].mean() > _MAX_SHARE_LOST_TO_GROUPS
        for block in np.unique(blocks[blocks != LEFT_OUT])
    )


def _earliest_starts(rows: Rows, counted: np.ndarray, n_periods: int) -> list[float]:
    """Return the first time at which each period can start and leave room for those before it."""
    assert rows.times is not None
    instants = np.unique(rows.times[counted])
    starts = [instants[0]]
    while len(starts) < n_periods:
        starts.append(instants[rows.is_known(starts[-1], instants)].min(initial=np.inf))
    return starts


def _group_maximum(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    largest = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(largest, groups, values)
    return largest[groups]
