"""Opening the user's table: Parquet files, a Delta table, or files of another format."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from pyarrow import ArrowException

from latentab.base.errors import DamageError, InputError, did_you_mean, is_disk_full, quoted
from latentab.config.sections import CsvSettings
from latentab.data.kinds import is_blank
from latentab.places.database import as_place, is_database
from latentab.readers.fetching import copied, fingerprint_of, locate, name_in, skipped_in
from latentab.readers.hints import Hints
from latentab.readers.other_formats import convert, is_parquet
from latentab.readers.parquet_files import ParquetFiles

_CELLS_PER_BATCH = 8_000_000


@dataclass(frozen=True)
class Source:
    """A table whose schema and length are known, and whose rows are read on demand."""

    label: str
    """The name of the table in messages, which is usually its path as the user gave it."""
    files: Sequence[Path]
    rows: pl.LazyFrame
    schema: pl.Schema
    n_rows: int
    notes: Sequence[str] = ()
    """Warnings for the user about what was changed or assumed while reading the table."""
    parquet: ParquetFiles | None = None
    parts: Sequence[Sequence[Path]] = ()
    """For each of the ``files``, the Parquet files that hold its rows."""
    eager: tuple[pl.LazyFrame, pl.DataFrame] | None = None
    """While ``rows`` is the first, the second has its rows, and reading them needs no query."""

    @classmethod
    def of(cls, frame: pl.DataFrame, label: str) -> Self:
        """Wrap a frame that is already in memory."""
        return cls(label, (), rows := frame.lazy(), frame.schema, len(frame), eager=(rows, frame))

    def beside(self, columns: pl.DataFrame) -> Self:
        """Return the table with ``columns`` appended, replacing any that have the same names."""
        if not columns.width:
            return self
        if self.eager and self.eager[0] is self.rows and len(columns) == self.n_rows:
            frame = pl.DataFrame([*(v for v in self.eager[1] if v.name not in columns), *columns])
            return replace(
                self, rows=(own := frame.lazy()), schema=frame.schema, eager=(own, frame)
            )
        kept = self._select([name for name in self.schema if name not in columns])
        rows = pl.concat([kept, columns.lazy()], how="horizontal")
        return replace(self, rows=rows, schema=rows.collect_schema())

    def flattened(self) -> Self:
        """Return the table with each field of a struct as a column, named ``STRUCT_FIELD``."""

        def fields(own: pl.Expr, name: str, dtype: object) -> Iterator[pl.Expr]:
            if not isinstance(dtype, pl.Struct):
                yield own.alias(name)
            for position, field in enumerate(getattr(dtype, "fields", ())):
                yield from fields(own.struct[position], f"{name}_{field.name}", field.dtype)

        if pl.Struct not in self.schema.dtypes():
            return self
        pairs = enumerate(self.schema.items())
        columns = [each for i, pair in pairs for each in fields(pl.nth(i), *pair)]
        names = Counter(each.meta.output_name() for each in columns)
        if twice := [name for name, count in names.items() if count > 1]:
            raise InputError(f"{self.label}: {quoted(twice)} is both a column and a nested field.")
        rows = self.rows.select(columns)
        return replace(self, rows=rows, schema=rows.collect_schema())

    def require(self, column: str, purpose: str) -> None:
        """Raise ``InputError`` if ``column`` is missing. ``purpose`` says why it is needed."""
        if column not in self.schema:
            raise InputError(
                f"{self.label}: no column {column!r} ({purpose}). "
                + did_you_mean(column, self.schema)
            )

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Read the given columns, by default all, into memory."""
        if self.eager and self.eager[0] is self.rows:
            frame = self.eager[1]
            return (
                frame.clone()
                if columns is None
                else pl.DataFrame(map(frame.get_column, dict.fromkeys(columns)))
            )
        with blaming(self.label):
            return self._select(columns).collect()

    @property
    def batch_rows(self) -> int:
        return max(_CELLS_PER_BATCH // max(len(self.schema), 64), 256)

    def batches(
        self, columns: Sequence[str] | None = None, size: int | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows in order, in batches of bounded size. There is always at least one."""
        rows, size = self._select(columns), size or self.batch_rows
        starts = range(0, max(self.n_rows, 1), size)
        batches: Iterator[pl.DataFrame] = (rows.slice(start, size).collect() for start in starts)
        if self.parquet and not self.parquet.uniform and len(starts) > 1:
            # If the files' schemas differ, polars would reread all earlier rows for each slice.
            batches = iter(rows.collect_batches(chunk_size=size, lazy=True))
        while True:
            with blaming(self.label):
                if (batch := next(batches, None)) is None:
                    return
            yield batch

    def only(self, columns: Sequence[str]) -> Self:
        """Return the table with only these columns."""
        rows = self._select(columns)
        return replace(self, rows=rows, schema=rows.collect_schema())

    def blank_among(self, columns: Sequence[str]) -> list[str]:
        """Return those of ``columns`` in which every value is missing.

        Reading stops as soon as each column has shown a value, which is usually in the first batch.
        """
        if columns:
            columns = [values.name for values in next(self.batches(columns)) if is_blank(values)]
        for batch in self.batches(columns) if columns else ():
            if not (columns := [name for name in columns if is_blank(batch.get_column(name))]):
                break
        return list(columns)

    def take(self, wanted: np.ndarray, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Read the rows for which the boolean mask ``wanted`` is true."""
        return pl.concat(self.marked_batches(wanted, columns))

    def marked_batches(
        self, wanted: np.ndarray, columns: Sequence[str] | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield, batch by batch, the rows for which the boolean mask ``wanted`` is true."""
        start = 0
        for batch in self.batches(columns):
            yield batch.filter(wanted[start : start + len(batch)])
            start += len(batch)

    def content_digest(self) -> str:
        """Return a hash of the schema and the rows that does not depend on how they were written.

        A later release of polars may hash rows differently. The only effect would be one run that
        could have been skipped.
        """
        digest = hashlib.sha256(repr(self.schema).encode())
        for batch in self.batches():
            digest.update(batch.hash_rows(0).to_numpy().tobytes())
        return digest.hexdigest()

    def _select(self, columns: Sequence[str] | None) -> pl.LazyFrame:
        if columns is None:
            return self.rows
        # Select by position, because polars would treat a column named "*" as all columns.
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
    expected: Collection[str] = (),
    only: Collection[str] | None = None,
) -> Source:
    """Open a table, which is read lazily. Another format is first converted to Parquet.

    ``Hints`` describes the arguments that name columns. ``only`` picks some of a folder's files,
    by their names in ``file_states``.
    """
    label = label or as_place(str(location))
    hints = Hints({*code_columns}, {*text_columns}, {*reserved}, needed, expected)
    with blaming(label):
        path, every = locate(location, only)
        files = [file for file in every if only is None or name_in(path, file) in only]
        _check_files(path, files)
        root, notes, parts = path if path.is_dir() else None, list[str](), [[f] for f in files]
        if all(map(is_parquet, files)):
            parquet = ParquetFiles(files, root)
        else:
            parts, notes = _converted(files, root, csv or CsvSettings(), hints)
            labels = {
                part: file.name for file, own in zip(files, parts, strict=True) for part in own
            }
            parquet = ParquetFiles(list(labels), None, labels=labels)
        if skipped := skipped_in(path, every):
            notes = [
                *notes,
                f"{len(skipped):,} files in the folder are skipped: {quoted(skipped)}.",
            ]
        rows = parquet.scan()
        changed, renaming = hints.renamed(rows.collect_schema(), parquet.renamed)
        rows = rows.rename(changed) if changed else rows
        notes = [*notes, *parquet.notes, *renaming]
        n_rows = rows.select(pl.len()).collect().item()
        return Source(label, files, rows, rows.collect_schema(), n_rows, notes, parquet, parts)


def _converted(
    files: Sequence[Path], root: Path | None, csv: CsvSettings, hints: Hints
) -> tuple[list[list[Path]], list[str]]:
    """A command opens its input more than once, so the converted files are kept."""
    names = (None if each is None else frozenset(each) for each in vars(hints).values())
    place = f"{(root or files[0]).absolute()} as {hash((csv, *names))}"
    state = *files, fingerprint_of(files)
    return copied(place, state, partial(convert, files, root, csv, hints))


def _check_files(path: Path, files: Sequence[Path]) -> None:
    if not files and path.is_dir():
        others = skipped_in(path, files)
        hint = f" It has {quoted(others, 3)}; give one such file by its name." if others else ""
        raise InputError(f"no table files in this folder.{hint}")
    if not files:
        raise InputError("no such file.")
    for file in files:
        if not file.stat().st_size:
            raise InputError(f"{'the file' if file == path else file} is empty (0 bytes).")


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Turn errors in reading a table into an ``InputError`` that starts with ``label``."""
    try:
        yield
    except InputError as error:
        is_named = str(error).startswith(f"{label}: ") or is_database(str(error))
        if is_named or isinstance(error, DamageError):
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
    except (pl.exceptions.ComputeError, pl.exceptions.DuplicateError, ArrowException) as error:
        if is_disk_full(error):
            raise
        raise InputError(
            f"{label}: not readable as Parquet; the file may be truncated or in another format "
            f"({str(error).splitlines()[0]})."
        ) from error
