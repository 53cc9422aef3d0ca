"""The folds of new rows that repeat a training row, in a feature set that has no key."""

from collections.abc import Collection

import numpy as np
import polars as pl

from latentab.data.identity import batch_hashes
from latentab.feature_store.layout import Version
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
    if not config.target or config.stored_key:
        return pl.Series("_fold", dtype=pl.Int8).clear(int(added.sum()))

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
    return folds if read == all_but_label else folds.fill_null(of_equal_rows(read, unanimous=True))
