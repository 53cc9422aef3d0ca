"""Opening a user's table: a Parquet file, folder or glob, or a CSV file."""

import glob
import hashlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from latentab.config import CsvSettings
from latentab.data.kinds import is_blank
from latentab.errors import InputError, did_you_mean, is_disk_full
from latentab.names import renaming_note, renamings
from latentab.readers.csv_file import Hints, read_csv
from latentab.readers.parquet_files import ParquetFiles

CSV_SUFFIXES = (".csv", ".tsv", ".txt")
_CELLS_PER_BATCH = 8_000_000


@dataclass(frozen=True)
class Source:
    """A table whose schema and length are known, and whose rows are read on demand."""

    label: str
    """What messages call it: the path as the user gave it."""
    files: Sequence[Path]
    rows: pl.LazyFrame
    schema: pl.Schema
    n_rows: int
    notes: Sequence[str] = ()
    """What was changed or assumed in reading it, for the user."""
    parquet: ParquetFiles | None = None

    @classmethod
    def of(cls, frame: pl.DataFrame, label: str) -> Self:
        return cls(label, (), frame.lazy(), frame.schema, len(frame))

    def beside(self, columns: pl.DataFrame) -> Self:
        """With these columns after its own, and in place of any of the same name."""
        if not columns.width:
            return self
        kept = self._select([name for name in self.schema if name not in columns])
        rows = pl.concat([kept, columns.lazy()], how="horizontal")
        return replace(self, rows=rows, schema=rows.collect_schema())

    def require(self, column: str, purpose: str) -> None:
        if column not in self.schema:
            raise InputError(
                f"{self.label}: no column {column!r} ({purpose}). "
                + did_you_mean(column, self.schema)
            )

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        with blaming(self.label):
            return self._select(columns).collect()

    @property
    def batch_rows(self) -> int:
        return max(_CELLS_PER_BATCH // max(len(self.schema), 64), 256)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """The rows in order, a bounded number of cells at a time; one empty batch if none."""
        rows, size = self._select(columns), self.batch_rows
        starts = range(0, max(self.n_rows, 1), size)
        batches: Iterator[pl.DataFrame] = (rows.slice(start, size).collect() for start in starts)
        if self.parquet and not self.parquet.uniform and len(starts) > 1:
            # For a slice of unlike parts, polars would read all the rows before it.
            batches = iter(rows.collect_batches(chunk_size=size, lazy=True))
        while True:
            with blaming(self.label):
                if (batch := next(batches, None)) is None:
                    return
            yield batch

    def only(self, columns: Sequence[str]) -> Self:
        rows = self._select(columns)
        return replace(self, rows=rows, schema=rows.collect_schema())

    def blank_among(self, columns: Sequence[str]) -> list[str]:
        """The columns with no value at all. Most are ruled out by the first batch."""
        if columns:
            columns = [values.name for values in next(self.batches(columns)) if is_blank(values)]
        for batch in self.batches(columns) if columns else ():
            if not (columns := [name for name in columns if is_blank(batch.get_column(name))]):
                break
        return list(columns)

    def take(self, wanted: np.ndarray, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """The rows that a mask marks."""
        return pl.concat(self.marked_batches(wanted, columns))

    def marked_batches(
        self, wanted: np.ndarray, columns: Sequence[str] | None = None
    ) -> Iterator[pl.DataFrame]:
        start = 0
        for batch in self.batches(columns):
            yield batch.filter(wanted[start : start + len(batch)])
            start += len(batch)

    def content_digest(self) -> str:
        """The same for the same rows, however the files were written. polars may change its hash
        in a later release, which costs no more than one needless run."""
        digest = hashlib.sha256(repr(self.schema).encode())
        for batch in self.batches():
            digest.update(batch.hash_rows(0).to_numpy().tobytes())
        return digest.hexdigest()

    def _select(self, columns: Sequence[str] | None) -> pl.LazyFrame:
        if columns is None:
            return self.rows
        # By position: polars would read the name "*" as every column.
        position = {name: i for i, name in enumerate(self.schema)}
        return self.rows.select(pl.nth([position[name] for name in dict.fromkeys(columns)]))


def open_source(
    location: str | Path,
    csv: CsvSettings | None = None,
    code_columns: Collection[str] = (),
    text_columns: Collection[str] = (),
    label: str | None = None,
    reserved: Collection[str] = (),
    needed: Collection[str] | None = None,
) -> Source:
    """Columns with ``reserved`` names are renamed. See ``read_csv`` for the other lists."""
    label = label or str(location)
    path = Path(location).expanduser()
    files, parquet = find_files(path), None
    with blaming(label):
        _check_files(path, files)
        if files[0].suffix.lower() in CSV_SUFFIXES:
            hints = Hints(code_columns, text_columns, reserved, needed)
            frame, notes = read_csv(files[0], csv or CsvSettings(), hints)
            rows = frame.lazy()
        else:
            parquet = ParquetFiles(files, path if path.is_dir() else None)
            rows = parquet.scan()
            if changed := renamings(rows.collect_schema(), reserved):
                rows = rows.rename(changed)
            notes = parquet.notes + renaming_note(parquet.renamed | changed)
        n_rows = rows.select(pl.len()).collect().item()
        return Source(label, files, rows, rows.collect_schema(), n_rows, notes, parquet)


def _check_files(path: Path, files: Sequence[Path]) -> None:
    if not files:
        raise InputError("no Parquet files in this folder." if path.is_dir() else "no such file.")
    if (path / "_delta_log").exists():
        raise InputError(
            "this is a Delta table, whose files also hold deleted and superseded rows. Export it "
            "to Parquet."
        )
    for file in files:
        if not file.stat().st_size:
            raise InputError(f"{'the file' if file == path else file} is empty (0 bytes).")
        if len(files) > 1 and file.suffix.lower() in CSV_SUFFIXES:
            raise InputError(
                f"it matches {len(files):,} files, but a CSV such as {file.name} is read alone."
            )


def fingerprint_of(files: Sequence[Path]) -> str:
    """SHA-256 of the file, or of the files' SHA-256 digests in order."""
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    joined = "".join(digests)
    return joined if len(digests) == 1 else hashlib.sha256(joined.encode()).hexdigest()


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Put the file's name on whatever goes wrong with its contents."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(f"{label}: "):
            raise
        raise InputError(f"{label}: {error}") from error
    except PermissionError as error:
        raise InputError(f"{label}: permission denied.") from error
    except (
        pl.exceptions.SchemaError,
        pl.exceptions.SchemaFieldNotFoundError,
        pl.exceptions.ColumnNotFoundError,
    ) as error:
        raise InputError(f"{label}: its parts differ ({str(error).splitlines()[0]}).") from error
    except (pl.exceptions.ComputeError, pl.exceptions.DuplicateError) as error:
        if is_disk_full(error):
            raise
        raise InputError(
            f"{label}: not readable as Parquet; the file may be truncated or in another format "
            f"({str(error).splitlines()[0]})."
        ) from error


def find_files(location: str | Path) -> list[Path]:
    path = Path(location).expanduser()
    if path.is_dir():
        return sorted(
            file
            for file in path.rglob("*.parquet")
            if file.is_file()
            and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
        )
    if path.exists():
        return [path]
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    # Spark leaves _SUCCESS beside its parts.
    return sorted(m for m in matches if m.is_file() and (m.suffix or not m.name.startswith("_")))
