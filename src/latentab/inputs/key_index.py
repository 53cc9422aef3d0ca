"""Finding a few keys' rows in microseconds, however many rows there are. A served model needs it.

A Parquet file must decode a whole row group to give one row. So each file is copied, uncompressed,
to a temporary file that is mapped into memory. That file has no name, and goes with the process.
"""

import mmap
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from tempfile import TemporaryFile

import numpy as np
import polars as pl
import pyarrow as pa

FEW_KEYS = 100
Read = Callable[[], tuple[pl.DataFrame, pl.Series]]
"""Returns a file's rows, and each one's key."""


class _Indexed:
    def __init__(self, rows: pl.DataFrame, keys: pl.Series) -> None:
        order = pl.Series(np.argsort((hashes := keys.hash()).to_numpy(), kind="stable"))
        self.rows = _mapped(rows[order])
        runs = hashes.gather(order).rle().struct.unnest()
        spans = _mapped(runs.select("value", stop=pl.col("len").cast(pl.Int64).cum_sum()))
        self.hashes, self.stops = (column.to_numpy() for column in spans.columns)
        self.kind = str(rows.schema)


class KeyIndex:
    """Indexes each file when it is first asked for."""

    def __init__(self) -> None:
        self._files, self._building = dict[Hashable, _Indexed](), threading.Lock()

    def keeping(self, names: Iterable[Hashable]) -> "KeyIndex":
        """Return an index that shares the work done for these files."""
        kept = KeyIndex()
        kept._files = {name: self._files[name] for name in names if name in self._files}
        return kept

    def find(self, files: Iterable[tuple[Hashable, Read]], keys: pl.Series) -> list[pl.DataFrame]:
        """Return the rows of these keys, in a frame for each schema that the files have."""
        wanted, found = np.unique(keys.hash().to_numpy()), defaultdict[str, list[object]](list)
        for name, read in files:
            own = self._files.get(name) or self._built(name, read)
            for value, place in zip(wanted, own.hashes.searchsorted(wanted), strict=True):
                if place < len(own.hashes) and own.hashes[place] == value:
                    start = own.stops[place - 1] if place else 0
                    found[own.kind].append(own.rows.slice(start, own.stops[place] - start))
        return [pl.DataFrame(pa.concat_batches(alike)) for alike in found.values()]

    def _built(self, name: Hashable, read: Read) -> _Indexed:
        with self._building:
            if name not in self._files:
                self._files[name] = _Indexed(*read())
            return self._files[name]


def _mapped(rows: pl.DataFrame) -> pa.RecordBatch:
    table = rows.rechunk().to_arrow()
    (batch,) = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
    with TemporaryFile() as file:
        with pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_batch(batch)
        file.flush()
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return pa.ipc.open_stream(pa.py_buffer(content)).read_next_batch()
