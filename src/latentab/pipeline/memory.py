"""Which rows training and the comparison hold in memory. Every row is embedded and stored."""

import numpy as np

from latentab.config import RunConfig
from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, VALIDATION, sample_mask
from latentab.pipeline.job import Job
from latentab.preprocessing.columns import feature_names
from latentab.readers.source import Source

# Peak bytes of training, which holds a row as read, as arrays, as tensors and binned for trees.
_PER_ROW, _PER_OUTPUT, _PER_FEATURE, _COPIES_AS_READ = 300, 120, 44, 2
# However small the budget, this many rows of each split and class stay.
_LEAST = 10
_FILE = "held.npy"


def choose_rows(job: Job, rows: Rows, split: np.ndarray) -> None:
    """``rows`` has every row's labels, and none of its features."""
    config, n_outputs = job.config, rows.target.n_outputs if rows.target else 0
    per_row = bytes_per_row(job.source(), config, n_outputs)
    used = split <= TEST if not config.refit else np.ones(len(split), bool)
    held = stratified_sample(rows, split, used, config.memory_budget // per_row, config.seed)
    np.save(job.folder / _FILE, np.packbits(held))
    n_held, n_used = int(held.sum()), int(used.sum())
    record = {"budget": int(config.memory_budget), "bytes_per_row": per_row, "rows": n_held}
    job.write("memory", {**record, "sampled": n_held < n_used})
    if n_held < n_used:
        job.warn(
            f"training and the comparison use a sample of {n_held:,} of {n_used:,} rows, to fit "
            f"the memory budget; --memory-budget {np.ceil(n_used * per_row / 1e8) / 10:g}GB would "
            "hold them all. Every row is validated, embedded and stored."
        )


def held_rows(job: Job) -> np.ndarray:
    return np.unpackbits(np.load(job.folder / _FILE), count=job.source().n_rows).view(bool)


def bytes_per_row(source: Source, config: RunConfig, n_outputs: int) -> int:
    names = feature_names(list(source.schema), config)
    first = next(source.batches(names))
    as_read = first.estimated_size() / max(len(first), 1)
    return round(
        _PER_ROW + _PER_OUTPUT * n_outputs + _PER_FEATURE * len(names) + _COPIES_AS_READ * as_read
    )


def stratified_sample(
    rows: Rows, split: np.ndarray, among: np.ndarray, n_rows: int, seed: int
) -> np.ndarray:
    """About ``n_rows`` of the marked rows, with the same share of every split and class.

    Labels are worth more than rows: unlabelled ones get what room is left, but at least a quarter.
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
    held = np.zeros(len(split), bool)
    for pool, room in ((labelled, n_labelled), (unlabelled, n_rows - n_labelled)):
        share = room / max(pool.sum(), 1)
        sizes = np.bincount(strata[pool])
        for stratum in np.flatnonzero(sizes):
            n_wanted = max(int(share * sizes[stratum]), _LEAST)
            held |= sample_mask(pool & (strata == stratum), n_wanted, seed + int(stratum))
    return held
