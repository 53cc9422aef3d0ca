"""Which rows of a table an earlier version has learned from."""

import numpy as np
import polars as pl

from latentab.config import Roles
from latentab.data.identity import lasting_columns, loose_hashes
from latentab.feature_store.layout import Version
from latentab.formats.tables import learned_keys
from latentab.readers.source import Source, open_source


def learned_from(version: Version, stored: pl.DataFrame) -> np.ndarray:
    """Return a mask of the version's own rows whose labels trained its models or stopped them."""
    # An update asks once for each file that it changes. numpy would sort the keys each time.
    return stored["_key"].is_in(pl.Series(learned_keys(version)).implode()).to_numpy()


def seen_by(version: Version, table: Source, config: Roles) -> np.ndarray:
    """Return a mask of the rows of another table that the version has learned from."""
    manifest, theirs = version.manifest, version.manifest.settings
    shared = set(manifest.columns.source) & set(table.schema)
    if not (identity := lasting_columns(config, theirs, shared)):
        return np.zeros(table.n_rows, bool)
    rows = open_source(version.data).read([*identity, str(theirs.target), "_split", "_key"])
    labelled = rows.filter(learned_from(version, rows))
    known = loose_hashes(labelled[:, : len(identity)])
    return np.concatenate([np.isin(loose_hashes(part), known) for part in table.batches(identity)])
