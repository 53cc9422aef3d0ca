"""Which rows of a table an earlier version has learned from."""

import numpy as np

from latentab.config import RunConfig
from latentab.data.identity import lasting_columns, loose_hashes
from latentab.feature_store.layout import Version
from latentab.readers.source import Source, open_source


def seen_by(version: Version, table: Source, config: RunConfig) -> np.ndarray:
    """Return a mask of the rows whose labels trained the version's encoder or stopped it early."""
    manifest, theirs = version.manifest, version.manifest.settings
    shared = set(manifest.columns.source) & set(table.schema)
    if not (identity := lasting_columns(config, theirs, shared)):
        return np.zeros(table.n_rows, bool)
    rows = open_source(version.data).read([*identity, str(theirs.target), "_split"])
    split = rows["_split"]
    used = split != "new" if manifest.encoder.refitted else split.is_in(["train", "validation"])
    labelled = rows.filter(used & rows.get_column(str(theirs.target)).is_not_null())
    known = loose_hashes(labelled[:, : len(identity)])
    return np.concatenate([np.isin(loose_hashes(part), known) for part in table.batches(identity)])
