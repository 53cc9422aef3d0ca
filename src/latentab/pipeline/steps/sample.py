"""Choosing the rows that are loaded for training, where the memory budget cannot hold them all."""

import numpy as np

from latentab.config import Learning, Roles
from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, VALIDATION, sample_mask
from latentab.feature_store.manifest import MemoryRecord
from latentab.pipeline.state.result import Warnings
from latentab.preprocessing.columns import feature_names
from latentab.readers.source import Source
from latentab.runtime.memory import usual_budget

# Peak bytes of training, which holds a row as read, as arrays, as tensors and binned for trees.
_PER_ROW, _PER_OUTPUT, _PER_FEATURE, _COPIES_AS_READ = 300, 120, 44, 2
# However small the budget, this many rows of each split and class stay.
_LEAST = 10


def choose_sample(
    source: Source, rows: Rows, split: np.ndarray, config: Learning, warn: Warnings
) -> tuple[np.ndarray, MemoryRecord]:
    """Return a mask of the rows to load. ``rows`` has every row's label, and no features."""
    per_row = bytes_per_row(source, config, rows.target.n_outputs if rows.target else 0)
    used = split <= TEST if not config.refit else np.ones(len(split), bool)
    budget = int(config.memory_budget or usual_budget())
    chosen = stratified_sample(rows, split, used, budget // per_row, config.seed)
    n_chosen, n_used = int(chosen.sum()), int(used.sum())
    if sampled := n_chosen < n_used:
        warn(
            f"training and the comparison use a sample of {n_chosen:,} of {n_used:,} rows, to fit "
            f"the memory budget; --memory-budget {np.ceil(n_used * per_row / 1e8) / 10:g}GB would "
            "hold them all. Every row is validated, embedded and stored."
        )
    return chosen, MemoryRecord(
        budget=budget, bytes_per_row=per_row, rows=n_chosen, sampled=sampled
    )


def bytes_per_row(source: Source, config: Roles, n_outputs: int) -> int:
    names = feature_names(list(source.schema), config)
    first = next(source.batches(names))
    as_read = first.estimated_size() / max(len(first), 1)
    return round(
        _PER_ROW + _PER_OUTPUT * n_outputs + _PER_FEATURE * len(names) + _COPIES_AS_READ * as_read
    )


def stratified_sample(
    rows: Rows, split: np.ndarray, among: np.ndarray, n_rows: int, seed: int
) -> np.ndarray:
    """Choose about ``n_rows`` of the rows in ``among``, the same share of every split and class.

    Labelled rows come first. Unlabelled ones get the room that is left, or at least a quarter.
    """
    if among.sum() <= n_rows:
        return among
    labelled = among & rows.labelled
    # Where there is a target, unlabelled rows are of use only in training.
    unlabelled = among & ~labelled & ((split != VALIDATION) & (split != TEST) | (not rows.target))
    n_labelled = min(
        labelled.sum(), n_rows - min((unlabelled & (split == TRAIN)).sum(), n_rows // 4)
    )
    strata = split.astype(np.int16) * 256
    if rows.target and rows.target.classes:
        strata[labelled] += rows.labels[labelled].astype(np.int16)
    chosen = np.zeros(len(split), bool)
    for pool, room in ((labelled, n_labelled), (unlabelled, n_rows - n_labelled)):
        share = room / max(pool.sum(), 1)
        sizes = np.bincount(strata[pool])
        for stratum in np.flatnonzero(sizes):
            n_wanted = max(int(share * sizes[stratum]), _LEAST)
            chosen |= sample_mask(pool & (strata == stratum), n_wanted, seed + int(stratum))
    return chosen
