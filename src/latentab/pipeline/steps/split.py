"""The split step: give each row its key, and put it in the training, validation or test rows."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from latentab.base.errors import DamageError
from latentab.config import Learning, Roles
from latentab.data.identity import KEY, batch_hashes, key_columns, with_copies
from latentab.data.rows import Rows, without_future_labels
from latentab.data.split import SPLIT_NAMES, TEST, TRAIN, UNASSIGNED, split_method, split_rows
from latentab.data.split_warnings import split_warnings
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.manifest import MemoryRecord, SplitRecord
from latentab.feature_store.scanning import scan_in_place
from latentab.pipeline.state.result import StepResult, Warnings
from latentab.pipeline.steps.derive import Table
from latentab.pipeline.steps.sample import choose_sample
from latentab.preprocessing.columns import feature_names
from latentab.preprocessing.repeats import repeats_in
from latentab.readers.source import blaming

log = logging.getLogger("latentab")
_KEYS, _CODES, _SAMPLE, _COPIES = "keys.parquet", "codes.npy", "sample.npy", "copies.npy"


@dataclass(frozen=True)
class Splits(StepResult):
    """Its arrays have one entry for each row of the table."""

    record: SplitRecord
    memory: MemoryRecord
    labels_as_of: float | None
    """Labels that ``label_delay`` puts after this moment count as missing in every step."""

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's split, as its position in ``SPLIT_NAMES``."""
        return np.load(self.folder / _CODES)

    @cached_property
    def in_sample(self) -> np.ndarray:
        """A mask of the rows that the memory budget has room for. Usually it has for all."""
        return np.load(self.folder / _SAMPLE)

    def keys(self) -> pl.DataFrame:
        """Return the ``_key`` and ``_copy`` columns."""
        return pl.read_parquet(self.folder / _KEYS, glob=False)

    def sample(self, table: Table, config: Roles, split: int | None = None) -> Rows:
        """Return the sample's rows with their features, from one split or from all.

        They are read once, and later steps share them.
        """
        rows = self._once("rows", lambda: self.read(table, config, self.in_sample))
        return rows if split is None else rows.where(self.codes[self.in_sample] == split)

    def read(
        self,
        table: Table,
        config: Roles,
        mask: np.ndarray,
        features: bool = True,
        also: Sequence[str] = (),
    ) -> Rows:
        """Read any rows of the table, with or without their features, and ``also`` some more."""
        rows = _read_rows(table, config, mask, features, also)
        if (self.folder / _COPIES).exists():
            rows = replace(rows, copies=np.load(self.folder / _COPIES)[mask])
        return rows if self.labels_as_of is None else rows.as_of(self.labels_as_of)


def split(table: Table, config: Learning) -> Splits:
    work, source, warn = table.work, table.source, Warnings()
    keys = with_copies(
        batch_hashes(source.batches(key_columns(config, table.snapshot.source.schema)))
    )
    earlier = _earlier_splits(keys, work.feature_set, config)
    with blaming(source.label):
        rows = _read_rows(table, config, None, False)
        rows, now = without_future_labels(rows, config, warn, table.snapshot.inputs.labels_until)
        repeats = repeats_in(source, rows, config)
        rows = replace(rows, copies=repeats.copies)
        codes = split_rows(rows, config, earlier)
    of_copies = None if config.label else repeats.warning()  # a question's rows are not the user's
    for message in filter(None, [of_copies, *split_warnings(rows, codes, earlier, config)]):
        warn(message)
    folder = work.new_folder("split")
    if repeats.copies is not None:
        np.save(folder / _COPIES, repeats.copies)
    keys.write_parquet(folder / _KEYS, compression="lz4")
    del keys
    record = SplitRecord(
        method=split_method(config),
        key=config.stored_key,
        group=config.group,
        rows={SPLIT_NAMES[code]: int(n) for code, n in enumerate(np.bincount(codes)) if n},
        unlabelled=int((~rows.labelled).sum()),
        repeated=repeats.n_copies,
    )
    told = [f"{n:,} {name}" for name, n in record.rows.items()]
    if rows.target and record.unlabelled:
        told.append(f"{record.unlabelled:,} of these are unlabelled")
    if repeats.n_by_chance:
        told.append(f"{repeats.n_by_chance:,} equal another row by chance and are split freely")
    if n_kept := (earlier != UNASSIGNED).sum():
        told.append(f"{n_kept:,} keep their split from earlier versions")
    log.info("Split (%s): %s", record.method, ", ".join(told))
    in_sample, memory = choose_sample(source, rows, codes, config, warn)
    np.save(folder / _CODES, codes.astype(np.uint8))
    np.save(folder / _SAMPLE, in_sample)
    return Splits(work, folder, warn, record, memory, now)


def _read_rows(
    table: Table,
    config: Roles,
    mask: np.ndarray | None,
    features: bool,
    also: Sequence[str] = (),
) -> Rows:
    """Read the masked rows' target, weight, group and time and, if asked, their features."""
    source = table.source
    roles = (config.target, config.weight, config.group, config.time, config.split.column)
    names = [*(feature_names(list(source.schema), config) if features else []), *also]
    names = [*names, *filter(None, (*roles, config.time and config.id))] or list(source.schema)[:1]
    frame = source.read(names) if mask is None else source.take(mask, names)
    return Rows.of(frame, config, table.snapshot.target)


def _earlier_splits(keys: pl.DataFrame, feature_set: FeatureSet, config: Roles) -> np.ndarray:
    """Return the split that each key last had, in versions that were keyed and split alike.

    Older versions are searched too, since a key may be absent for a while and come back.
    """
    earlier, method = np.full(len(keys), UNASSIGNED), split_method(config)
    if method in ("time", "column"):
        return earlier
    codes = {name: code for code, name in enumerate(SPLIT_NAMES) if code <= TEST}
    codes["unused"] = TRAIN
    spaces, ours = set(), (method, config.stored_key, config.group)
    for version in map(feature_set.version, reversed(feature_set.numbers())):
        if (earlier != UNASSIGNED).all():
            break
        with suppress(DamageError), version.explaining_damage():
            space, theirs = version.manifest.space, version.manifest.split
            if space in spaces or (theirs.method, theirs.key, theirs.group) != ours:
                continue
            stored = scan_in_place(version).select(*KEY, "_split").collect()
            spaces.add(space)  # an update has the splits of the run that it builds on
            names = keys.join(stored, on=KEY, how="left", maintain_order="left")["_split"]
            found = names.replace_strict(codes, default=UNASSIGNED, return_dtype=pl.Int64)
            earlier = np.where(earlier == UNASSIGNED, found.to_numpy(), earlier)
    return earlier
