"""Dividing rows into training, validation and test rows. docs/splits.md gives the rules."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.config import Learning, Roles
from latentab.config.sections import SplitAtOrigin
from latentab.data.kinds import as_text
from latentab.data.rows import Rows
from latentab.data.time_order import (
    LEFT_OUT,
    block_starts,
    continues_later,
    group_end_times,
    groups_outlast_blocks,
    periods_from_the_end,
    time_blocks,
)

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


def split_method(config: Roles) -> Method:
    if config.split.column:
        return "column"
    return "time" if config.time else "group" if config.group else "stratified"


def split_rows(rows: Rows, config: Learning, earlier: np.ndarray | None = None) -> np.ndarray:
    """Return a code for each row: its position in ``SPLIT_NAMES``.

    Args:
        earlier: The code that each row had in an earlier version, or ``UNASSIGNED``. A random
            split keeps these codes.

    Raises:
        InputError: If a part would have too few rows, or only one class.
    """
    validation, test = config.split.validation, config.split.test
    shares = (1 - validation - test, validation, test)
    if isinstance(config.split, SplitAtOrigin):
        assert rows.times is not None
        split = np.where(rows.times >= (origin := config.split.origin), TEST, GAP)
        known = rows.known_at(origin)
        split[known] = _divide_from_the_end(rows.where(known), shares[:2])
    elif config.split.column:
        split = _from_column(rows.frame.get_column(config.split.column), rows)
        if not (split == VALIDATION).any():
            train = split == TRAIN
            split[train] = divide(rows.where(train), shares[:2], config.seed)
        if rows.label_delay:
            split = _without_late_labels(rows, split)
    else:
        split = divide(rows, shares, config.seed, earlier)
        counted = split[rows.labelled] if rows.target else split
        needed = (TRAIN, VALIDATION, TEST) if rows.target else (TRAIN, VALIDATION)
        if rows.times is not None and not np.isin(needed, counted).all():
            # With few instants, as in monthly snapshots, cutting by shares can leave a part empty.
            split = _divide_from_the_end(rows, shares)
    if limit := config.split.max_train_rows:
        split[_surplus_training_rows(rows, split, limit, config.seed)] = UNUSED
    _check_usable(rows, split, config)
    return split


def divide(
    rows: Rows, shares: Sequence[float], seed: int, earlier: np.ndarray | None = None
) -> np.ndarray:
    """Return each row's part, from 0: in time order if there are times, else at random.

    The parts hold about the given shares of the rows. In time order, a row gets the code ``GAP``
    if its label may not be used to predict the next part.
    """
    if rows.times is None:
        return deal(rows, shares, seed, earlier)
    if rows.label_delay is not None:
        return _divide_from_the_end(rows, shares)
    times = group_end_times(rows)
    part = time_blocks(rows, shares, times)
    if rows.gap:
        part[~rows.known_at(block_starts(times, part, len(shares))[part + 1])] = GAP
    return part


def deal(
    rows: Rows, shares: Sequence[float], seed: int, earlier: np.ndarray | None = None
) -> np.ndarray:
    """Return each row's part in a stratified random split that keeps ``rows.units`` whole.

    A unit that has a part in ``earlier`` stays there, so a new copy of an old row joins that row.
    """
    rng = np.random.default_rng(seed)
    units = rows.units
    sizes = np.bincount(units)
    row_strata = _strata(rows)
    # A unit counts toward the rarest stratum among its rows, which spreads rare classes evenly.
    rarity = np.argsort(np.argsort(np.bincount(row_strata), kind="stable"))
    strata = np.full(len(sizes), len(rarity))
    np.minimum.at(strata, units, rarity[row_strata])
    part = np.full(len(sizes), UNASSIGNED) if earlier is None else _earlier_parts(rows, earlier)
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
    """Return a mask of at most ``n_rows`` rows, drawn at random from the mask ``among``."""
    if among.sum() <= n_rows:
        return among
    chosen = np.zeros(len(among), bool)
    chosen[np.random.default_rng(seed).choice(np.flatnonzero(among), n_rows, replace=False)] = True
    return chosen


def _divide_from_the_end(rows: Rows, shares: Sequence[float]) -> np.ndarray:
    """Divide strictly by time. A group's rows before its last part are left out, if affordable."""
    part = periods_from_the_end(rows, shares)
    if not groups_outlast_blocks(rows, part):
        part[continues_later(rows, part)] = LEFT_OUT
    return np.where(part == LEFT_OUT, GAP, part)


def _earlier_parts(rows: Rows, earlier: np.ndarray) -> np.ndarray:
    """Return one earlier part for each unit, or ``UNASSIGNED`` if none of its rows had one.

    A unit's rows can disagree after a correction. A group then takes the highest of their codes.
    Copies follow the first of them, which keeps the parts' shares however many there are.
    """
    if rows.groups is not None:
        highest = np.full(rows.groups.max() + 1, UNASSIGNED)
        np.maximum.at(highest, rows.groups, earlier)
        earlier = highest[rows.groups]
    assigned = earlier != UNASSIGNED
    units, first = np.unique(rows.units[assigned], return_index=True)
    part = np.full(rows.units.max() + 1, UNASSIGNED)
    part[units] = earlier[assigned][first]
    return part


def _surplus_training_rows(rows: Rows, split: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """Return the positions of the training rows to drop, so that at most ``limit`` remain."""
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(split == TRAIN))
    if rows.copies is None:
        return shuffled[limit:]
    _, first, sets, sizes = np.unique(
        rows.copies[shuffled], return_index=True, return_inverse=True, return_counts=True
    )
    order = np.argsort(first)
    return shuffled[np.isin(sets, order[np.cumsum(sizes[order]) > limit])]


def _without_late_labels(rows: Rows, split: np.ndarray) -> np.ndarray:
    """Give the code ``GAP`` to rows whose labels arrive after a later part has started."""
    assert rows.times is not None
    for code in (VALIDATION, TRAIN):
        start = rows.times[(split > code) & (split <= TEST)].min(initial=np.inf)
        split = np.where((split == code) & ~rows.known_at(start), GAP, split)
    return split


def _strata(rows: Rows) -> np.ndarray:
    """Return each row's stratum: 0 if unlabelled, else 1 + its class or its target's quantile."""
    strata = np.zeros(len(rows), np.int64)
    labels = rows.labels[rows.labelled]
    if rows.target and not rows.target.classes and len(labels):
        n_units = min(len(labels), rows.units.max() + 1)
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


def _check_usable(rows: Rows, split: np.ndarray, config: Learning) -> None:
    method = split_method(config)
    remedy = {
        "column": "Check the split column."
        + " With label_delay, each part's labels must be known before the next part starts."
        * bool(rows.label_delay),
        "time": _time_remedy(rows, config),
        "group": "The table needs more groups.",
        "stratified": f"The table needs more {'' if rows.copies is None else 'distinct '}rows of "
        "its rarest class, or larger split shares.",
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


def _time_remedy(rows: Rows, config: Roles) -> str:
    if rows.times is None:
        return ""
    n_times = len(np.unique(rows.times[rows.labelled] if rows.target else rows.times))
    text = (
        f"The table needs more distinct times: {config.time!r} has {n_times:,}"
        f"{' with labels' if rows.target else ''}."
    )
    if wait := "label_delay" if rows.label_delay else "split.gap" if rows.gap else None:
        text += f" The training, validation and test periods must each be {wait} apart."
    return text
