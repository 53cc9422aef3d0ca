"""Dividing rows into training, validation and test rows."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.kinds import as_text
from latentab.data.rows import Rows
from latentab.errors import InputError, quoted

TRAIN, VALIDATION, TEST, GAP, NEW, UNUSED = range(6)
SPLIT_NAMES = ("train", "validation", "test", "gap", "new", "unused")
UNASSIGNED = -1
Method = Literal["column", "time", "group", "stratified"]

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_MAX_QUANTILE_STRATA = 10


def split_method(config: RunConfig) -> Method:
    if config.split.column:
        return "column"
    return "time" if config.time else "group" if config.group else "stratified"


def split_rows(rows: Rows, config: RunConfig, earlier: np.ndarray | None = None) -> np.ndarray:
    """A split code for each row. ``earlier`` holds the codes that rows already have."""
    validation, test = config.split.validation, config.split.test
    shares = (1 - validation - test, validation, test)
    if config.split.column:
        split = _from_column(rows.frame.get_column(config.split.column), rows)
        if not (split == VALIDATION).any():
            train = split == TRAIN
            split[train] = divide(rows.where(train), shares[:2], config.seed)
    else:
        split = divide(rows, shares, config.seed, earlier)
    if limit := config.split.max_train_rows:
        shuffled = np.random.default_rng(config.seed).permutation(np.flatnonzero(split == TRAIN))
        split[shuffled[limit:]] = UNUSED
    _check_usable(rows, split, config)
    return split


def divide(
    rows: Rows, shares: Sequence[float], seed: int, earlier: np.ndarray | None = None
) -> np.ndarray:
    """Parts of the given sizes: in time order if there are times, else at random."""
    if rows.times is None:
        return deal(rows, shares, seed, earlier)
    part = time_blocks(rows, shares)
    if rows.gap:
        # A label that would not have arrived when the next part starts takes part in nothing.
        starts = block_starts(rows, part, len(shares))
        part[rows.times + rows.gap >= starts[part + 1]] = GAP
    return part


def deal(
    rows: Rows, shares: Sequence[float], seed: int, earlier: np.ndarray | None = None
) -> np.ndarray:
    """Deal whole groups, or single rows, into parts with like shares of every stratum."""
    rng = np.random.default_rng(seed)
    units = np.arange(len(rows)) if rows.groups is None else rows.groups
    sizes = np.bincount(units)
    row_strata = _strata(rows)
    # A group counts toward the rarest stratum that it holds, which spreads rare classes.
    rarity = np.argsort(np.argsort(np.bincount(row_strata), kind="stable"))
    strata = np.full(len(sizes), len(rarity))
    np.minimum.at(strata, units, rarity[row_strata])
    part = np.full(len(sizes), UNASSIGNED)
    if earlier is not None:
        np.maximum.at(part, units, earlier)
    edges = np.cumsum(shares)[:-1] / np.sum(shares)
    for stratum in np.unique(strata[part == UNASSIGNED]):
        fresh = rng.permutation(np.flatnonzero((strata == stratum) & (part == UNASSIGNED)))
        # Rounding at random keeps the shares right when rows arrive a few at a time; but the
        # first rows of a class are rounded toward training, so that even a class of one is learned.
        established = len(fresh) < (strata == stratum).sum()
        offset = rng.random() if established or len(set(shares)) == 1 else 0.5
        position = (np.cumsum(sizes[fresh]) - offset * sizes[fresh]) / sizes[fresh].sum()
        part[fresh] = np.searchsorted(edges, position)
    return part[units]


def sample_mask(among: np.ndarray, n_rows: int, seed: int) -> np.ndarray:
    """Marks at most ``n_rows`` of the marked rows, at random."""
    if among.sum() <= n_rows:
        return among
    chosen = np.zeros(len(among), bool)
    chosen[np.random.default_rng(seed).choice(np.flatnonzero(among), n_rows, replace=False)] = True
    return chosen


def time_blocks(rows: Rows, shares: Sequence[float]) -> np.ndarray:
    """Consecutive blocks with the given shares of the labelled rows.

    Rows of one instant stay together, and a group goes where its latest row falls.
    """
    times = _placing_times(rows)
    counted = times[rows.labelled] if rows.labelled.any() else times
    instants, counts = np.unique(counted, return_counts=True)
    middles = (np.cumsum(counts) - counts / 2) / counts.sum()
    blocks = np.searchsorted(np.cumsum(shares)[:-1] / np.sum(shares), middles)
    return blocks[np.maximum(np.searchsorted(instants, times, side="right") - 1, 0)]


def block_starts(rows: Rows, blocks: np.ndarray, n_blocks: int) -> np.ndarray:
    """When each block starts, and infinity for the block after the last."""
    starts = np.full(n_blocks + 1, np.inf)
    np.minimum.at(starts, blocks, _placing_times(rows))
    return np.minimum.accumulate(starts[::-1])[::-1]


def _placing_times(rows: Rows) -> np.ndarray:
    assert rows.times is not None
    if rows.groups is None:
        return rows.times
    latest = np.full(rows.groups.max() + 1, -np.inf)
    np.maximum.at(latest, rows.groups, rows.times)
    return latest[rows.groups]


def _strata(rows: Rows) -> np.ndarray:
    """0 for unlabelled rows; above that the class, or the quantile of a numeric target."""
    strata = np.zeros(len(rows), np.int64)
    labels = rows.labels[rows.labelled]
    if rows.target and not rows.target.classes and len(labels):
        n_units = len(labels) if rows.groups is None else min(len(labels), rows.groups.max() + 1)
        n_strata = min(max(n_units // 20, 1), _MAX_QUANTILE_STRATA)
        labels = np.searchsorted(np.quantile(labels, np.arange(1, n_strata) / n_strata), labels)
    strata[rows.labelled] = labels + 1
    return strata


def _from_column(values: pl.Series, rows: Rows) -> np.ndarray:
    spelled = as_text(values).str.strip_chars().str.to_lowercase()
    codes = spelled.replace_strict(_SPELLINGS, default=None, return_dtype=pl.Int64)
    if codes.null_count():
        bad = values.filter(codes.is_null())
        raise InputError(
            f"split column {values.name!r} must say train, validation or test, but {len(bad):,} "
            f"rows say {quoted(bad.unique(maintain_order=True))}."
        )
    split = codes.to_numpy(writable=True)
    if rows.groups is not None:
        pairs = np.unique(np.column_stack([rows.groups, split]), axis=0)
        if n_torn := (np.bincount(pairs[:, 0]) > 1).sum():
            raise InputError(
                f"split column {values.name!r} puts {n_torn:,} groups on more than one side."
            )
    return split


def _check_usable(rows: Rows, split: np.ndarray, config: RunConfig) -> None:
    method = split_method(config)
    remedy = {
        "column": "Check the split column.",
        "time": "The table needs more distinct times, a shorter gap, or groups that end at "
        "different times.",
        "group": "The table needs more groups.",
        "stratified": "The table needs more rows of its rarest class, or larger split shares.",
    }[method]
    for code in (TRAIN, VALIDATION, TEST) if rows.target else (TRAIN, VALIDATION):
        here = (split == code) & (rows.labelled if rows.target else True)
        where = f"the {method} split leaves the {SPLIT_NAMES[code]} rows with"
        if here.sum() < 2:
            raise InputError(f"{where} {here.sum()} usable rows. {remedy}")
        if config.metric in ("mape", "rmspe") and not rows.labels[here].any():
            raise InputError(f"{where} only labels of 0, which have no {config.metric.upper()}.")
        if rows.target and rows.target.classes and len(np.unique(rows.labels[here])) < 2:
            raise InputError(f"{where} one class of {rows.target.column!r}. {remedy}")
