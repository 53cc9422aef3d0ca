"""The splits and folds of rows that an encoder was trained on, but that have left the version.

If such a row comes back, it must again be embedded by the model that never saw its label.
"""

from collections.abc import Iterable

import polars as pl

from latentab.data.identity import KEY
from latentab.feature_store.layout import VersionFolder
from latentab.feature_store.scanning import scan

PLACES = [*KEY, "_split", "_fold"]


def remember_absent(staged: VersionFolder, frames: Iterable[pl.DataFrame]) -> None:
    """Add these stored rows to the version's record."""
    known = [scan([path]).collect()] if (path := staged.absent_folds).exists() else []
    added = [rows[PLACES].filter(pl.col("_split") != "new") for rows in frames]
    if any(map(len, added)):
        path.unlink(missing_ok=True)  # another version shares it
        pl.concat([*known, *added]).unique(KEY, keep="first").sort(KEY).write_parquet(path)


def with_absent_places(ledger: pl.DataFrame, base: VersionFolder) -> pl.DataFrame:
    """Give the rows that are coming back their split and fold."""
    if not base.absent_folds.exists():
        return ledger
    return ledger.update(scan([base.absent_folds]).collect(), on=KEY, maintain_order="left")
