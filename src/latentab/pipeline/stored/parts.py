"""Naming and writing the Parquet files that hold a version's rows."""

from itertools import pairwise, takewhile
from pathlib import Path

import polars as pl
from pyarrow import parquet

from latentab.feature_store.files import share
from latentab.feature_store.scanning import scan
from latentab.pipeline.state.scratch import unique_name
from latentab.pipeline.stored.column_types import Types, retyped

# So many small files at the end of a version are merged, or frequent updates would pile them up.
_MAX_SMALL_PARTS, _SMALL_PART_BYTES = 32, 2**20
_LAST_PART_ROWS = 4096


def file_spans(n_rows: int, size: int, tapers: bool) -> list[tuple[int, int]]:
    """Return the first row and the number of rows of each file.

    With ``tapers``, the files halve in size towards the end. That is where late events and labels
    land in a table that is in order of time, and a correction rewrites its row's whole file.
    """
    cuts, back = {*range(0, n_rows, size), n_rows}, _LAST_PART_ROWS
    while tapers and 2 * back <= min(n_rows, 2 * size):
        cuts.add(n_rows - back)
        back *= 2
    return [(start, stop - start) for start, stop in pairwise(sorted(cuts))]


class Parts:
    """The files of one folder, in order. No two versions have a file name in common."""

    def __init__(self, folder: Path, rows_per_file: int | None = None) -> None:
        self._folder, self._token, self._count = folder, unique_name(), 0
        self._most_rows = rows_per_file

    def next(self) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._count += 1
        return self._folder / f"{self._token}-{self._count - 1:06}.parquet"

    def write(self, rows: pl.DataFrame, whole: bool = False) -> None:
        for part in rows.iter_slices(self._most_rows) if self._most_rows and not whole else [rows]:
            if len(part):
                part.write_parquet(self.next())

    def carry(self, part: Path, types: Types) -> None:
        """Share a file of an earlier version, unless one of its columns gets a new type."""
        if scan([part]).collect_schema().items() >= types.items():
            share(part, self.next())
        else:
            self.write(retyped(scan([part]).collect(), types), whole=True)

    def take(self, draft: Path) -> None:
        """Move a finished file in."""
        if self._most_rows is None:
            draft.rename(self.next())
        else:
            self.write(scan([draft]).collect())
            draft.unlink()

    def merge_small(self) -> None:
        def is_small(part: Path) -> bool:
            if part.stat().st_size >= _SMALL_PART_BYTES:
                return False
            return not self._most_rows or 2 * parquet.read_metadata(part).num_rows < self._most_rows

        small = list(takewhile(is_small, sorted(self._folder.glob("*.parquet"), reverse=True)))
        if len(small) >= _MAX_SMALL_PARTS:
            self.write(scan(small[::-1]).collect())
            for part in small:
                part.unlink()
