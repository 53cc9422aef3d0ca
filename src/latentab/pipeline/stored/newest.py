"""The newest rows of two versions, and what one version has that another lacks."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from latentab.data.identity import KEY
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import scan, scan_in_place
from latentab.pipeline.stored.changes import NEW, Changes
from latentab.pipeline.stored.column_types import Types, in_stored_types
from latentab.readers.source import Source, open_source

STAMP = [*KEY, "_written_at"]


def stamps(version: Version) -> pl.DataFrame:
    """Return each row's key, and when it entered the store with its present values."""
    return scan_in_place(version).select(STAMP).collect()


def ahead_of(ours: pl.DataFrame, theirs: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of our rows that they lack, and of those that we hold in a later state."""
    both = ours.join(theirs, on=KEY, how="left", maintain_order="left", suffix="_theirs")
    was = both["_written_at_theirs"]
    return was.is_null().to_numpy(), (both["_written_at"] > was).fill_null(False).to_numpy()


def ahead_in(rival: Version | None, source: Version, types: Types, scratch: Path) -> Changes:
    """Return, as changes to ``source``, the rows that ``rival`` has alone or in a later state."""
    if rival is None:
        none = Source.of(pl.DataFrame(schema=types), source.manifest.label)
        return Changes(none, np.zeros(0, int), np.zeros(0, bool), [])
    ours, theirs = stamps(source), stamps(rival)
    if rival.manifest.made_by == "run" and (read_at := rival.manifest.read_at):
        # A run stamps its rows after training, but knows of no correction since it read them.
        theirs = theirs.with_columns(
            pl.col("_written_at").clip(None, datetime.fromisoformat(read_at))
        )
    numbered = ours.select(*KEY, place=pl.int_range(pl.len()))
    places = theirs.join(numbered, on=KEY, how="left", maintain_order="left")["place"].fill_null(
        NEW
    )
    rows = open_source(rival.data, label=source.manifest.label)
    given = in_stored_types(
        rows.only([name for name in types if name in rows.schema]), types, scratch
    )
    return Changes(given, places.to_numpy(), ahead_of(theirs, ours)[1], [])


def earlier_rows(versions: Sequence[Version], kept: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield, once each, the other states that these versions hold of the ``kept`` stamps' keys."""
    known = kept
    for part in (p for version in versions for p in (*version.superseded_parts, *version.parts)):
        own = scan([part]).select(STAMP).with_row_index("row").collect()
        own = own.join(kept, on=KEY, how="semi").join(known, on=STAMP, how="anti").sort("row")
        if len(own):
            known = pl.concat([known, own[STAMP]])
            yield scan([part]).collect()[own["row"]]
