"""Which rows of a table an earlier version has learned from."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from latentab.config import RunConfig, load_config
from latentab.data.identity import row_hashes
from latentab.data.kinds import as_text, kind_of
from latentab.feature_store.layout import VersionFolder
from latentab.readers.source import Source, open_source


def seen_by(version: VersionFolder, table: Source, config: RunConfig) -> np.ndarray:
    """The rows whose labels fitted or stopped the version's encoder.

    They are matched on a key that both tables have, or else on every column that both use.
    """
    manifest = version.manifest()
    theirs, shared = (
        load_config(manifest["config"]),
        set(manifest["columns"]["source"]) & set(table.schema),
    )
    ignored = {*config.ignore, *theirs.ignore} - {config.time, theirs.time}
    # A row stays the same row when it is relabelled, reweighted or moved to another split.
    ignored |= {
        n for each in (config, theirs) for n in (each.target, each.weight, each.split.column) if n
    }
    keys = (key for key in (config.stored_key, theirs.stored_key) if key and shared.issuperset(key))
    if not (identity := next(keys, sorted(shared - ignored))):
        return np.zeros(table.n_rows, bool)
    rows = open_source(version.data).read([*identity, str(theirs.target), "_split"])
    used = (
        rows["_split"] != "new"
        if manifest["encoder"]["refitted"]
        else rows["_split"].is_in(["train", "validation"])
    )
    labelled = rows.filter(used & rows.get_column(str(theirs.target)).is_not_null())
    known = _loose_hashes(labelled, identity)
    return np.concatenate(
        [np.isin(_loose_hashes(batch, identity), known) for batch in table.batches(identity)]
    )


def _loose_hashes(frame: pl.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Equal for rows that differ only in their types: 7 and "7", or Float32 and Float64."""

    def spelled(values: pl.Series) -> pl.Series:
        if values.dtype.is_float():
            return as_text(values).zip_with(
                (values % 1 == 0).fill_null(True), as_text(values.cast(pl.Float32))
            )
        return values if kind_of(values.dtype) in ("datetime", "other") else as_text(values)

    return row_hashes(pl.DataFrame([spelled(frame.get_column(name)) for name in columns]))
