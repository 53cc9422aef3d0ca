"""The embed step of an update: write the version's files, embedding only the rows that differ."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.identity import KEY, batch_hashes, key_columns, with_copies
from latentab.feature_store.layout import VersionFolder
from latentab.pipeline.state.result import StepResult, files_in_step
from latentab.pipeline.steps.embed import stored_rows
from latentab.pipeline.stored.absent import with_absent_places
from latentab.pipeline.stored.changes import stored_among
from latentab.pipeline.stored.merging import merge
from latentab.pipeline.stored.parts import Parts
from latentab.pipeline.stored.seen_rows import learned_from
from latentab.pipeline.stored.twins import folds_of_added
from latentab.pipeline.update.match import Matched
from latentab.pipeline.update.read import Arrival
from latentab.readers.source import blaming
from latentab.validation.drift import SAMPLE_ROWS

_MAX_LABELLED = 100_000


@dataclass(frozen=True)
class Written(StepResult):
    non_finite_share: float
    """The share of the new and changed rows whose learned values are not all finite."""

    def samples(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame | None]]:
        """Yield a sample of the added rows, and one of the changed rows with what they were."""
        if (added := _read(self.folder / "added")) is not None:
            yield added, None
        if (changed := _read(self.folder / "changed")) is not None:
            yield changed, _read(self.folder / "before")

    def newly_labelled(self) -> pl.DataFrame | None:
        """Return the rows that have a new label, but none that the champion has learned from."""
        return _read(self.folder / "labelled")


def embed(arrival: Arrival, matched: Matched, config: RunConfig) -> Written:
    folder = arrival.work.new_folder("embed")
    writer = _Writer(arrival, matched, config, files_in_step(folder))
    with blaming(arrival.label):
        writer.write()
    for name, frames in writer.samples.items():
        pl.concat(frames).write_parquet(folder / name, compression="lz4")
    return Written(arrival.work, folder, [], writer.n_non_finite / max(writer.n_rows, 1))


class _Writer:
    def __init__(
        self, arrival: Arrival, matched: Matched, config: RunConfig, files: VersionFolder
    ) -> None:
        self.base, self.model, self.config = arrival.base, arrival.loaded.model, config
        self.changes, self.types = matched.changes, matched.types
        self.data = Parts(files.data, config.rows_per_file)
        self.superseded = Parts(files.superseded, config.rows_per_file)
        self.now, self.n_rows = datetime.now(UTC), self.changes.n_added + self.changes.n_changed
        self.samples = defaultdict[str, list[pl.DataFrame]](list)
        self.n_non_finite, self.labels_only = 0, matched.labels_only
        self.needs = list(arrival.loaded.needs)

    def write(self) -> None:
        for part in self.base.superseded_parts if self.config.keep_superseded else ():
            self.superseded.carry(part, self.types)
        self.unplaced = self._ledger() if self.changes.n_added else pl.DataFrame()
        merge(self.base, self.changes, self.types, self.data, self._finished)
        self.superseded.merge_small()
        if self.changes.n_added:
            self.data.merge_small()

    def _finished(self, rows: pl.DataFrame, before: pl.DataFrame | None) -> pl.DataFrame:
        """A changed row keeps its split and fold, so a training row is still embedded by the model
        that never saw its label."""
        if before is None:
            stored, self.unplaced = (
                self._embedded(rows, self.unplaced[: len(rows)]),
                self.unplaced[len(rows) :],
            )
            self.samples["added"].append(self._share_of(stored, SAMPLE_ROWS))
        elif self.labels_only:
            stored = rows.hstack(before[:, rows.width :]).with_columns(_written_at=self.now)
        else:
            stored = self._embedded(rows, before.select(*KEY, "_split", "_fold"))
            self.samples["changed"].append(self._share_of(stored, SAMPLE_ROWS))
            self.samples["before"].append(self._share_of(before, SAMPLE_ROWS))
        if before is not None and self.config.keep_superseded:
            self.superseded.write(before, whole=True)
        self._keep_labelled(stored, before)
        return stored

    def _ledger(self) -> pl.DataFrame:
        """Return the added rows' keys, splits and folds."""
        sent, added = self.changes.sent, self.changes.added
        given = self.changes.given.only(sent)
        own = batch_hashes(given.marked_batches(added, key_columns(self.config, sent)))
        earlier = stored_among(self.base, own, [])["_key"].to_numpy().view(np.uint64)
        keys = with_copies(np.concatenate([earlier, own])).tail(len(own))
        folds = folds_of_added(self.base, given, added, self.needs)
        return with_absent_places(keys.with_columns(_split=pl.lit("new"), _fold=folds), self.base)

    def _keep_labelled(self, rows: pl.DataFrame, before: pl.DataFrame | None) -> None:
        """Keep the rows whose labels can test the champion. ``before`` is None for added rows."""
        if (target := self.config.target) is None:
            return
        labels = rows.get_column(target)
        if before is None:
            is_news = rows["_fold"].is_null().to_numpy() & ~learned_from(self.base, rows)
        else:
            is_news = labels.ne_missing(before.get_column(target)).to_numpy()
            is_news = is_news & ~learned_from(self.base, before)
        if len(rows := rows.filter(labels.is_not_null().to_numpy() & is_news)):
            self.samples["labelled"].append(
                self._share_of(rows[:, : len(self.types)], _MAX_LABELLED)
            )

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
        return stored


def _read(path: Path) -> pl.DataFrame | None:
    return pl.read_parquet(path, glob=False) if path.exists() else None
