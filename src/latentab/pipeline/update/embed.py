"""The embed step of an update: write the version's files, embedding only the rows that differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.identity import KEY, batch_hashes, key_columns, with_copies
from latentab.feature_store.files import share
from latentab.feature_store.layout import VersionFolder
from latentab.feature_store.scanning import scan
from latentab.pipeline.state.result import StepResult, files_in_step
from latentab.pipeline.steps.embed import PartNames, stored_rows
from latentab.pipeline.stored.changes import replaced, stored_among, widened
from latentab.pipeline.stored.column_types import retyped
from latentab.pipeline.update.match import Matched
from latentab.pipeline.update.read import Batch
from latentab.readers.source import blaming
from latentab.validation.drift import SAMPLE_ROWS

# So many small files at the end of a version are merged, or frequent updates would pile them up.
_MAX_SMALL_PARTS, _SMALL_PART_BYTES = 32, 2**20
_SAMPLE = "sample.parquet"


@dataclass(frozen=True)
class Written(StepResult):
    non_finite_share: float
    """The share of the new and changed rows whose learned values are not all finite."""

    def sample(self) -> pl.DataFrame:
        """Return a sample of the new and changed rows, as they are stored."""
        return pl.read_parquet(self.folder / _SAMPLE, glob=False)


def embed(batch: Batch, matched: Matched, config: RunConfig) -> Written:
    folder = batch.work.new_folder("embed")
    writer = _Writer(batch, matched, config, files_in_step(folder))
    with blaming(batch.label):
        writer.revise()
        writer.append()
    pl.concat(writer.samples).write_parquet(folder / _SAMPLE, compression="lz4")
    return Written(batch.work, folder, [], writer.n_non_finite / writer.n_rows)


class _Writer:
    def __init__(
        self, batch: Batch, matched: Matched, config: RunConfig, files: VersionFolder
    ) -> None:
        self.base, self.model, self.config = batch.base, batch.loaded.model, config
        self.changes, self.types, self.files = matched.changes, matched.types, files
        stored = scan(self.base.parts).collect_schema()
        # If a column's type changes, every file has to be written again.
        self.new_types = {
            name: dtype for name, dtype in self.types.items() if dtype != stored[name]
        }
        self.data, self.superseded = PartNames(files.data), PartNames(files.superseded)
        self.now, self.n_rows = datetime.now(UTC), self.changes.n_added + self.changes.n_changed
        self.samples: list[pl.DataFrame] = []
        self.n_non_finite = 0

    def revise(self) -> None:
        """Carry the stored rows over, replacing those that changed.

        A changed row keeps its split and fold, so a training row is still embedded by the model
        that never saw its label.
        """
        keep = self.config.keep_superseded
        for part in self.base.superseded_parts if keep else ():
            self._carry(part, self.superseded.next())
        touched = set(self.changes.places["part"].unique())
        for position, part in enumerate(self.base.parts):
            if position not in touched:
                self._carry(part, self.data.next())
                continue
            old = retyped(scan([part]).collect(), self.new_types)
            places, rows = self.changes.in_part(position, old[:, : len(self.types)])
            fresh = self._embedded(rows, old[places].select(*KEY, "_split", "_fold"))
            replaced(old, places, fresh).write_parquet(self.data.next())
            if keep:
                old[places].write_parquet(self.superseded.next())
        _merge_small_parts(self.files.superseded_parts)

    def append(self) -> None:
        if not self.changes.n_added:
            return
        ledger, start = self._ledger(), 0
        for rows in self.changes.given.marked_batches(self.changes.added):
            if len(rows):
                stored = self._embedded(widened(rows, self.types), ledger.slice(start, len(rows)))
                stored.write_parquet(self.data.next())
                start += len(rows)
        _merge_small_parts(self.files.parts)

    def _carry(self, part: Path, target: Path) -> None:
        if self.new_types:
            retyped(scan([part]).collect(), self.new_types).write_parquet(target)
        else:
            share(part, target)

    def _ledger(self) -> pl.DataFrame:
        """Return the added rows' keys, splits and folds."""
        given, added, target = self.changes.given, self.changes.added, self.config.target
        sent = [name for name in self.base.manifest.columns.source if name in given.schema]
        own = batch_hashes(given.marked_batches(added, key_columns(self.config, sent)))
        earlier = stored_among(self.base, own, [])["_key"].to_numpy().view(np.uint64)
        keys = with_copies(np.concatenate([earlier, own])).tail(len(own))
        folds = pl.Series(dtype=pl.Int8).clear(len(own))
        if target and not self.config.stored_key:
            # A training row with another label is then a new row, but its fold still applies.
            twins = batch_hashes(given.marked_batches(added, [n for n in sent if n != target]))
            fitted = stored_among(self.base, twins, [target]).drop_nulls("_fold")
            folds = pl.DataFrame({"_key": twins.view(np.int64)}).join(
                fitted.unique("_key", keep="first"), on="_key", how="left", maintain_order="left"
            )["_fold"]
        return keys.with_columns(_split=pl.lit("new"), _fold=folds)

    def _embedded(self, rows: pl.DataFrame, ledger: pl.DataFrame) -> pl.DataFrame:
        model = self.model
        stored = stored_rows(model, rows, ledger.with_columns(_written_at=self.now))
        broken = ~np.isfinite(stored[model.embedding_columns].to_numpy()).all(axis=1)
        if model.score_columns:  # the earliest fold of a split by time has no scores, by design
            has_scores = np.isfinite(stored[model.score_columns].to_numpy()).all(axis=1)
            broken |= ~has_scores & stored["_fold"].is_null().to_numpy()
        self.n_non_finite += int(broken.sum())
        wanted = min(SAMPLE_ROWS / self.n_rows, 1) * len(stored)
        self.samples.append(stored.sample(int(np.ceil(wanted)), seed=0))
        return stored


def _merge_small_parts(parts: Sequence[Path]) -> None:
    small = list(takewhile(lambda p: p.stat().st_size < _SMALL_PART_BYTES, reversed(parts)))[::-1]
    if len(small) >= _MAX_SMALL_PARTS:
        rows = scan(small).collect()
        for part in small:
            part.unlink()
        rows.write_parquet(small[0])
