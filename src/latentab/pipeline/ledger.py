"""Each row's key, split and fold, kept in input order beside the snapshot."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.identity import row_hashes, with_copies
from latentab.data.kinds import kind_of
from latentab.data.rows import Rows
from latentab.data.split import SPLIT_NAMES, TEST, TRAIN, UNASSIGNED, split_method, split_rows
from latentab.data.split_warnings import split_warnings
from latentab.data.target import Target
from latentab.feature_store.layout import FeatureSet
from latentab.learned.folds import NO_FOLD
from latentab.pipeline.job import Job, log
from latentab.pipeline.memory import choose_rows
from latentab.preprocessing.columns import feature_names
from latentab.preprocessing.repeats import repeats_in
from latentab.readers.source import blaming

KEY = ["_key", "_copy"]


def split(job: Job, target: Target | None) -> None:
    config, source = job.config, job.source()
    batches = source.batches(config.stored_key or list(job.given().schema))
    keys = with_copies(np.concatenate([row_hashes(batch) for batch in batches]))
    earlier = _earlier_splits(keys, job.feature_set, config)
    with blaming(source.label):
        rows = Rows.of(
            source.read(_role_columns(config) or list(source.schema)[:1]), config, target
        )
        rows = _without_future_labels(job, rows)
        repeats = repeats_in(source, rows, config)
        rows = replace(rows, copies=repeats.copies)
        codes = split_rows(rows, config, earlier)
    if repeats.copies is not None:
        np.save(_copies_path(job), repeats.copies)
    for message in filter(None, [repeats.warning(), *split_warnings(rows, codes, earlier, config)]):
        job.warn(message)
    _write(job, keys.with_columns(_split=_names(codes), _fold=pl.lit(None, pl.Int8)))
    del keys
    counts = {SPLIT_NAMES[code]: int(n) for code, n in enumerate(np.bincount(codes)) if n}
    n_unlabelled = int((~rows.labelled).sum())
    record = {"rows": counts, "unlabelled": n_unlabelled, "repeated": repeats.n_copies}
    job.write("split", _identity(config) | record)
    told = [f"{n:,} {name}" for name, n in counts.items()]
    told += [f"{n_unlabelled:,} of these are unlabelled"] if target and n_unlabelled else []
    if repeats.n_by_chance:
        told.append(f"{repeats.n_by_chance:,} equal another row by chance and are split freely")
    if n_kept := (earlier != UNASSIGNED).sum():
        told.append(f"{n_kept:,} keep their split from earlier versions")
    log.info("Split (%s): %s", split_method(config), ", ".join(told))
    choose_rows(job, rows, codes)


def read_ledger(job: Job) -> pl.DataFrame:
    """``_split`` is an enum here, which takes a byte for each row; the store holds it as text."""
    return pl.read_parquet(_path(job), glob=False)


def split_codes(ledger: pl.DataFrame) -> np.ndarray:
    return ledger["_split"].cast(pl.Enum(SPLIT_NAMES)).to_physical().to_numpy()


def fold_codes(ledger: pl.DataFrame) -> np.ndarray:
    return ledger["_fold"].fill_null(NO_FOLD).to_numpy()


def record_folds(job: Job, fitted: np.ndarray, folds: np.ndarray) -> None:
    """``folds`` are those of the rows that ``fitted`` marks."""
    every = np.full(len(fitted), NO_FOLD, np.int8)
    every[fitted] = folds
    _write(job, read_ledger(job).with_columns(_fold=pl.Series(every).replace(NO_FOLD, None)))


def load_rows(job: Job, target: Target | None, mask: np.ndarray, features: bool = True) -> Rows:
    """The marked rows, with the columns that have a role and, if wanted, the features."""
    source = job.source()
    names = feature_names(list(source.schema), job.config) if features else []
    names += _role_columns(job.config)
    rows = Rows.of(source.take(mask, names or list(source.schema)[:1]), job.config, target)
    if _copies_path(job).exists():
        rows = replace(rows, copies=np.load(_copies_path(job))[mask])
    return rows.as_of(now) if (now := job.read("labels_as_of")) else rows


def _without_future_labels(job: Job, rows: Rows) -> Rows:
    """Drop labels that cannot be known yet. The clock is read once, so that all steps agree."""
    column = job.config.time
    if not (column and rows.label_delay) or kind_of(rows.frame.schema[column]) == "number":
        return rows
    job.write("labels_as_of", now := time.time())
    known = rows.as_of(now)
    if n_early := rows.labelled.sum() - known.labelled.sum():
        job.warn(
            f"{n_early:,} rows have a value in {job.config.target!r} although label_delay has not "
            "passed for them. They are treated as unlabelled."
        )
    return known


def _copies_path(job: Job) -> Path:
    return job.folder / "copies.npy"


def _names(codes: np.ndarray) -> pl.Series:
    return pl.Series(SPLIT_NAMES, dtype=pl.Enum(SPLIT_NAMES)).gather(codes)


def _write(job: Job, ledger: pl.DataFrame) -> None:
    ledger.write_parquet(_path(job), compression="lz4")


def _path(job: Job) -> Path:
    return job.folder / "ledger.parquet"


def _role_columns(config: RunConfig) -> list[str]:
    roles = (config.target, config.weight, config.group, config.time, config.split.column)
    return [name for name in (*roles, config.time and config.id) if name is not None]


def _identity(config: RunConfig) -> dict[str, object]:
    """Splits carry over between versions that agree on this."""
    return {"method": split_method(config), "key": config.stored_key, "group": config.group}


def _earlier_splits(keys: pl.DataFrame, feature_set: FeatureSet, config: RunConfig) -> np.ndarray:
    """The split that each key last had. Old versions count too: a key may leave and come back."""
    earlier = np.full(len(keys), UNASSIGNED)
    if split_method(config) in ("time", "column"):
        return earlier
    codes = {name: code for code, name in enumerate(SPLIT_NAMES) if code <= TEST}
    codes["unused"] = TRAIN
    spaces = set()
    for number in reversed(feature_set.numbers()):
        if (earlier != UNASSIGNED).all():
            break
        version = feature_set.folder(number)
        manifest = version.manifest()
        if manifest["space"] in spaces or any(
            manifest["split"][k] != v for k, v in _identity(config).items()
        ):
            continue
        spaces.add(manifest["space"])  # an update has the splits of the run that it builds on
        stored = pl.read_parquet(version.parts, columns=[*KEY, "_split"], glob=False)
        names = keys.join(stored, on=KEY, how="left", maintain_order="left")["_split"]
        found = names.replace_strict(codes, default=UNASSIGNED, return_dtype=pl.Int64).to_numpy()
        earlier = np.where(earlier == UNASSIGNED, found, earlier)
    return earlier
