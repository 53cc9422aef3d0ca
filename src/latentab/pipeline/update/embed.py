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
from latentab.pipeline.stored.seen_rows import learned_from
from latentab.pipeline.update.match import Matched
from latentab.pipeline.update.read import Batch
from latentab.readers.source import blaming
from latentab.validation.drift import SAMPLE_ROWS

# So many small files at the end of a version are merged, or frequent updates would pile them up.
_MAX_SMALL_PARTS, _SMALL_PART_BYTES = 32, 2**20
_SAMPLE, _LABELLED = "sample.parquet", "labelled.parquet"
_MAX_LABELLED = 100_000


@dataclass(frozen=True)
class Written(StepResult):
    non_finite_share: float
    """The share of the new and changed rows whose learned values are not all finite."""

    def sample(self) -> pl.DataFrame | None:
        """Return a sample of the rows that were embedded, or None if only labels were sent."""
        return _read(self.folder / _SAMPLE)

    def newly_labelled(self) -> pl.DataFrame | None:
        """Return the rows that have a new label, but none that the champion has learned from."""
        return _read(self.folder / _LABELLED)


def embed(batch: Batch, matched: Matched, config: RunConfig) -> Written:
    folder = batch.work.new_folder("embed")
    writer = _Writer(batch, matched, config, files_in_step(folder))
    with blaming(batch.label):
        writer.revise()
        writer.append()
    for name, frames in ((_SAMPLE, writer.samples), (_LABELLED, writer.labelled)):
        if frames:
            pl.concat(frames).write_parquet(folder / name, compression="lz4")
    return Written(batch.work, folder, [], writer.n_non_finite / max(writer.n_rows, 1))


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
        self.labelled: list[pl.DataFrame] = []
        self.n_non_finite, self.labels_only = 0, matched.labels_only
        self.needs = list(batch.loaded.needs)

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
            if self.labels_only:
                fresh = rows.hstack(old[places][:, rows.width :]).with_columns(_written_at=self.now)
            else:
                fresh = self._embedded(rows, old[places].select(*KEY, "_split", "_fold"))
            self._keep_labelled(fresh, old[places])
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
                self._keep_labelled(stored, None)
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
            # Without a key, a training row that comes back with another label, or another value in
            # a column that the model does not read, is a new row. It must still get its fold.
            read = [name for name in sent if name in (*self.needs, self.config.time)]
            all_but_label = [name for name in sent if name != target]
            folds = self._folds_of_equal_rows(all_but_label, unanimous=False)
            if read != all_but_label:
                folds = folds.fill_null(self._folds_of_equal_rows(read, unanimous=True))
        return keys.with_columns(_split=pl.lit("new"), _fold=folds)

    def _folds_of_equal_rows(self, columns: list[str], unanimous: bool) -> pl.Series:
        """For each added row, return the fold of a training row that equals it in these columns.

        Copies of one row share a fold. So equal rows in several folds are equal by chance, and with
        ``unanimous`` they give none.
        """
        hashes = batch_hashes(self.changes.given.marked_batches(self.changes.added, columns))
        others = [name for name in self.base.manifest.columns.source if name not in columns]
        fitted = stored_among(self.base, hashes, others).drop_nulls("_fold")
        if unanimous:
            fitted = fitted.filter(pl.col("_fold").n_unique().over("_key") == 1)
        return pl.DataFrame({"_key": hashes.view(np.int64)}).join(
            fitted.unique("_key", keep="first"), on="_key", how="left", maintain_order="left"
        )["_fold"]

    def _keep_labelled(self, rows: pl.DataFrame, before: pl.DataFrame | None) -> None:
        """Keep the rows whose labels can test the champion. ``before`` is None for added rows."""
        if (target := self.config.target) is None:
            return
        labels = rows.get_column(target)
        if before is None:
            is_news = rows["_fold"].is_null().to_numpy()
        else:
            is_news = labels.ne_missing(before.get_column(target)).to_numpy()
            is_news = is_news & ~learned_from(self.base, before)
        if len(rows := rows.filter(labels.is_not_null().to_numpy() & is_news)):
            self.labelled.append(self._share_of(rows[:, : len(self.types)], _MAX_LABELLED))

    def _share_of(self, rows: pl.DataFrame, limit: int) -> pl.DataFrame:
        """Sample each batch alike, so that all batches together give about ``limit`` at most."""
        return rows.sample(int(np.ceil(min(limit / self.n_rows, 1) * len(rows))), seed=0)

    def _embedded(self, rows: pl.DataFrame, ledger: pl.DataFrame) -> pl.DataFrame:
        model = self.model
        stored = stored_rows(model, rows, ledger.with_columns(_written_at=self.now))
        broken = ~np.isfinite(stored[model.embedding_columns].to_numpy()).all(axis=1)
        if model.score_columns:  # the earliest fold of a split by time has no scores, by design
            has_scores = np.isfinite(stored[model.score_columns].to_numpy()).all(axis=1)
            broken |= ~has_scores & stored["_fold"].is_null().to_numpy()
        self.n_non_finite += int(broken.sum())
        self.samples.append(self._share_of(stored, SAMPLE_ROWS))
        return stored


def _read(path: Path) -> pl.DataFrame | None:
    return pl.read_parquet(path, glob=False) if path.exists() else None


def _merge_small_parts(parts: Sequence[Path]) -> None:
    small = list(takewhile(lambda p: p.stat().st_size < _SMALL_PART_BYTES, reversed(parts)))[::-1]
    if len(small) >= _MAX_SMALL_PARTS:
        rows = scan(small).collect()
        for part in small:
            part.unlink()
        rows.write_parquet(small[0])
