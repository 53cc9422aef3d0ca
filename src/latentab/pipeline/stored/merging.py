"""Merging new and changed rows into a version's. Updates, retrains and catch-ups all use this."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from latentab.feature_store.layout import VersionFolder
from latentab.feature_store.scanning import pick, scan
from latentab.pipeline.stored.changes import Changes, parts_among
from latentab.pipeline.stored.column_types import Types, retyped
from latentab.pipeline.stored.parts import Parts
from latentab.readers.source import Source, open_source

Finish = Callable[[pl.DataFrame, pl.DataFrame | None], pl.DataFrame]
"""Takes changed rows with their stored state, or added rows with None, and completes them."""


def merge(
    base: VersionFolder, changes: Changes, types: Types, out: Parts, finish: Finish | None = None
) -> None:
    """Write the columns ``types``: each changed row where it stands, and then the added rows.

    With ``finish``, the files keep their other columns, and those that do not change are shared.
    """
    changed, places = changes.given.take(changes.differs), changes.places[changes.differs]
    for part, here, own in parts_among(base, places):
        if finish and not len(own):
            out.carry(part, types)
            continue
        old = _read(part, None if finish else types, types)
        rows = overlaid(old[own][:, : len(types)], changed[here])
        out.write(replaced(old, own, finish(rows, old[own]) if finish else rows), whole=True)
    for rows in changes.given.marked_batches(changes.added) if changes.n_added else ():
        if len(rows := widened(rows, types)):
            out.write(finish(rows, None) if finish else rows)


def merged(base: VersionFolder, changes: Changes, types: Types, folder: Path) -> Source:
    merge(base, changes, types, Parts(folder))
    return open_source(folder, label=changes.given.label)


def rows_at(base: VersionFolder, places: np.ndarray, types: Types) -> pl.DataFrame:
    """Read stored rows by their sorted places. Only the files that hold any are opened."""
    found = (
        _read(part, types, types)[own] for part, _, own in parts_among(base, places) if len(own)
    )
    return pl.concat([pl.DataFrame(schema=types), *found])


def overlaid(stored: pl.DataFrame, given: pl.DataFrame) -> pl.DataFrame:
    """A column that was left out, such as the target, keeps its stored values."""
    return pl.DataFrame([given.get_column(values.name, default=values) for values in stored])


def replaced(old: pl.DataFrame, places: np.ndarray, rows: pl.DataFrame) -> pl.DataFrame:
    order = np.arange(len(old))
    order[places] = len(old) + np.arange(len(rows))
    return pl.concat([old, rows])[order]


def widened(rows: pl.DataFrame, types: Types) -> pl.DataFrame:
    """Return the rows with every column of ``types``, filled with nulls if it was not given."""
    return pl.concat([pl.DataFrame(schema=types), rows], how="diagonal")


def _read(part: Path, columns: Types | None, types: Types) -> pl.DataFrame:
    if columns is None:
        return retyped(scan([part]).collect(), types)
    rows = scan([part])
    present = [name for name in rows.collect_schema() if name in columns]
    return widened(retyped(pick(rows, present, "").collect(), types), columns)
