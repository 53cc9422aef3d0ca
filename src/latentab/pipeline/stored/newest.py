"""The newest rows of two versions, and what one version has that another lacks."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from latentab.data.identity import KEY
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import scan, scan_in_place

STAMP = [*KEY, "_written_at"]


def stamps(version: Version) -> pl.DataFrame:
    """Return each row's key, and when it entered the store with its present values."""
    return scan_in_place(version).select(STAMP).collect()


def ahead_of(ours: pl.DataFrame, theirs: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of our rows that they lack, and of those that we hold in a later state."""
    both = ours.join(theirs, on=KEY, how="left", maintain_order="left", suffix="_theirs")
    was = both["_written_at_theirs"]
    return was.is_null().to_numpy(), (both["_written_at"] > was).fill_null(False).to_numpy()


def newest_rows(source: Version, rival: Version | None) -> Iterator[pl.DataFrame]:
    """Yield the rows of both versions, each key in the state that was written last."""
    if rival is None:
        yield from (scan([part]).collect() for part in source.parts)
        return
    ours, theirs = stamps(source), stamps(rival)
    if rival.manifest.made_by == "run" and (read_at := rival.manifest.read_at):
        # A run stamps its rows after training, but knows of no correction since it read them.
        theirs = theirs.with_columns(
            pl.col("_written_at").clip(None, datetime.fromisoformat(read_at))
        )
    wins = np.logical_or(*ahead_of(theirs, ours))
    beaten = ~ahead_of(ours, theirs.filter(wins))[0]
    yield from _marked(source.parts, ~beaten)
    yield from _marked(rival.parts, wins)


def earlier_rows(versions: Sequence[Version], kept: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield, once each, the other states that these versions hold of the ``kept`` stamps' keys."""
    known = kept
    for part in (p for version in versions for p in (*version.superseded_parts, *version.parts)):
        own = scan([part]).select(STAMP).with_row_index("row").collect()
        own = own.join(kept, on=KEY, how="semi").join(known, on=STAMP, how="anti").sort("row")
        if len(own):
            known = pl.concat([known, own[STAMP]])
            yield scan([part]).collect()[own["row"]]


def _marked(parts: Sequence[Path], mask: np.ndarray) -> Iterator[pl.DataFrame]:
    start = 0
    for part in parts:
        rows = scan([part])
        own = mask[start : (start := start + rows.select(pl.len()).collect().item())]
        if own.any():
            yield rows.collect().filter(own)
