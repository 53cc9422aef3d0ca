"""Keeping deleted entities out of the rows that a run or an update is given."""

from dataclasses import replace

import polars as pl

from latentab.feature_store.deleted import Deleted
from latentab.readers.source import Source


def without_deleted(given: Source, deleted: Deleted) -> Source:
    """Leave out their rows, with a note that counts them."""
    rows, names = given.rows, list(given.schema)
    for name in (name for name in names if deleted.hashes.get(name)):
        distinct = given.read([name]).to_series().unique()
        if len(gone := distinct.filter(deleted.among(name, distinct))):
            rows = rows.filter(~pl.nth(names.index(name)).is_in(gone.implode()).fill_null(False))
    if rows is given.rows:
        return given
    n_rows = rows.select(pl.len()).collect().item()
    note = f"{given.n_rows - n_rows:,} rows are of deleted entities, and are left out."
    return replace(given, rows=rows, n_rows=n_rows, notes=[*given.notes, note])
