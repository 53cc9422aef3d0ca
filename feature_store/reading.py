"""Reading the store from Python."""

import os
from typing import TYPE_CHECKING

from latentab.feature_store.layout import FeatureSet
from latentab.home import find_home

if TYPE_CHECKING:
    import polars as pl


class FeatureStore:
    """The feature sets in a home: the given folder, ``LATENTAB_HOME`` or ``./latentab-home``."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._home = find_home(home)

    def read(self, name: str, version: int | None = None) -> "pl.LazyFrame":
        """A version's rows; by default the current version's.

        The frame is tied to that version's own files, so later runs do not change it.
        """
        import polars as pl

        parts = FeatureSet.existing(self._home, name).find(version).parts
        return pl.scan_parquet(parts, glob=False, hive_partitioning=False)
