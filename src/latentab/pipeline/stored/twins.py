"""The folds of new rows that repeat a training row, or that belong among the earlier ones."""

from collections.abc import Collection

import numpy as np
import polars as pl

from latentab.data.identity import batch_hashes
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import pick, scan
from latentab.learned.folds import NO_FOLD
from latentab.learned.training_folds import FoldsInTime
from latentab.pipeline.stored.changes import stored_among
from latentab.readers.source import Source


def folds_of_added(
    base: Version, given: Source, added: np.ndarray, needs: Collection[str]
) -> pl.Series:
    """Return a fold, or null, for each of the ``added`` rows. The model reads ``needs``.

    Without a key, a training row that comes back with another label, or another value in a column
    that the model does not read, is a new row. It must still be embedded without its label.
    """
    config, source = base.manifest.settings, base.manifest.columns.source
    by_time = _folds_at_their_times(base, given, added)
    if not config.target or config.stored_key:
        return by_time

    def of_equal_rows(columns: list[str], unanimous: bool) -> pl.Series:
        """Copies of one row share a fold. So equal rows in several folds are equal by chance, and
        with ``unanimous`` they give none."""
        hashes = batch_hashes(given.marked_batches(added, columns))
        others = [name for name in source if name not in columns]
        fitted = stored_among(base, hashes, others).drop_nulls("_fold")
        if unanimous:
            fitted = fitted.filter(pl.col("_fold").n_unique().over("_key") == 1)
        return pl.DataFrame({"_key": hashes.view(np.int64)}).join(
            fitted.unique("_key", keep="first"), on="_key", how="left", maintain_order="left"
        )["_fold"]

    sent = [name for name in source if name in given.schema]
    read = [name for name in sent if name in (*needs, config.time)]
    all_but_label = [name for name in sent if name != config.target]
    folds = of_equal_rows(all_but_label, unanimous=False)
    if read != all_but_label:
        folds = folds.fill_null(of_equal_rows(read, unanimous=True))
    return folds.fill_null(by_time)


def _folds_at_their_times(base: Version, given: Source, added: np.ndarray) -> pl.Series:
    time, folds = base.manifest.settings.time, np.full(int(added.sum()), NO_FOLD)
    if time and time in given.schema and base.manifest.encoder.cross_fitted:
        times, stored = pick(scan(base.parts).drop_nulls("_fold"), [time, "_fold"], "").collect()
        if in_time := FoldsInTime.of(times, stored.to_numpy()):
            folds = in_time.find(given.take(added, [time]).to_series())
    return pl.Series("_fold", folds, pl.Int8).replace(NO_FOLD, None)
