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
from latentab.data.csv_file import read_csv
from latentab.errors import InputError, did_you_mean, is_disk_full, quoted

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

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """The rows in order, a bounded number of cells at a time; one empty batch if none."""
        size = max(_CELLS_PER_BATCH // max(len(self.schema), 64), 256)
        for start in range(0, max(self.n_rows, 1), size):
            with blaming(self.label):
                batch = self._select(columns).slice(start, size).collect()
            yield batch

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
) -> Source:
    label = label or str(location)
    path = Path(location).expanduser()
    files = find_files(path)
    with blaming(label):
        if not files:
            raise InputError(
                "no Parquet files in this folder." if path.is_dir() else "no such file."
            )
        for file in files:
            if not file.stat().st_size:
                raise InputError(f"{'the file' if file == path else file} is empty (0 bytes).")
        if len(files) == 1 and files[0].suffix.lower() in CSV_SUFFIXES:
            rows = read_csv(files[0], csv or CsvSettings(), code_columns, text_columns).lazy()
        else:
            # Folder names such as year=2024 are columns, but only below the folder given.
            partitioned = path.is_dir() and "=" in str(files[0].parent.relative_to(path))
            rows = pl.scan_parquet(files, glob=False, hive_partitioning=partitioned)
        schema = rows.collect_schema()
        if "" in schema:
            raise InputError(f"column {list(schema).index('') + 1} has no name; give it one.")
        if patterns := [name for name in schema if name.startswith("^") and name.endswith("$")]:
            raise InputError(
                f"polars takes the column name {quoted(patterns)} for a pattern; rename it."
            )
        return Source(label, files, rows, schema, rows.select(pl.len()).collect().item())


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
    except (pl.exceptions.SchemaError, pl.exceptions.ColumnNotFoundError) as error:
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
    return sorted(match for match in matches if match.is_file())
