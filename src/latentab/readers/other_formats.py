"""Converting a file of another format to Parquet files, which are then read in its place."""

import shutil
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from latentab.base.errors import InputError, naming, quoted
from latentab.config.sections import CsvSettings
from latentab.readers.foreign_types import unwritable
from latentab.readers.hints import Hints
from latentab.readers.json_file import convert_json
from latentab.readers.suffixes import FAMILIES, suffix_of, tables_among

Convert = Callable[[Path, CsvSettings, Hints, Path], list[str]]
"""Writes a file's rows into an empty folder, and returns warnings for the user."""


def is_parquet(path: Path) -> bool:
    """A file of an unknown kind is taken to be Parquet."""
    if (suffix := suffix_of(path)) in (".xls", ".orc", ".avro", ".pkl"):
        known = ", ".join(suffix for family in FAMILIES[1:] for suffix in family)
        raise InputError(f"{suffix} files cannot be read. Use Parquet or {known}.")
    return suffix not in (*_CONVERTERS, *_CSV, ".zip")


def convert(
    files: Sequence[Path], root: Path | None, settings: CsvSettings, hints: Hints, folder: Path
) -> tuple[list[list[Path]], list[str]]:
    """Return the Parquet files made of each of these files, and warnings for the user."""
    files = [_unzipped(file, folder / f"zip-{i}", len(files) > 1) for i, file in enumerate(files)]
    if all(suffix_of(file) in _CSV for file in files):
        from latentab.readers.csv_file import convert_csv  # DuckDB is slow to import

        root = None if files[0].is_relative_to(folder) else root
        notes = convert_csv(files, settings, hints, folder, root=root)
    else:
        notes = []
        for number, file in enumerate(files):
            (own := folder / str(number)).mkdir()
            with naming(file, len(files) > 1):
                notes += _CONVERTERS.get(suffix_of(file), _as_it_is)(file, settings, hints, own)
    return [sorted((folder / str(i)).rglob("*.parquet")) for i in range(len(files))], notes


def _unzipped(file: Path, folder: Path, is_one_of_many: bool) -> Path:
    if suffix_of(file) != ".zip":
        return file
    with naming(file, is_one_of_many):
        try:
            with zipfile.ZipFile(file) as archive:
                entries = {Path(e.filename): e for e in archive.infolist() if not e.is_dir()}
                if len(tables := tables_among(entries)) != 1 or suffix_of(tables[0]) == ".zip":
                    found = quoted(map(str, tables or entries)) or "nothing"
                    raise InputError(f"a zip file must hold one table, but it has {found}.")
                if (size := entries[tables[0]].file_size) > shutil.disk_usage(folder.parent).free:
                    raise InputError(f"the temporary folder has no room for its {size:,} bytes.")
                return Path(archive.extract(entries[tables[0]], folder))
        except (zipfile.BadZipFile, RuntimeError, zlib.error, EOFError) as error:
            raise InputError(f"cannot be read as a zip file ({error}).") from error


def _as_it_is(path: Path, settings: CsvSettings, hints: Hints, folder: Path) -> list[str]:
    if suffix_of(path) in _CSV:
        raise InputError("the other files are of another format. Give files of one format.")
    shutil.copyfile(path, folder / "rows.parquet")
    return []


def _from_excel(path: Path, settings: CsvSettings, hints: Hints, folder: Path) -> list[str]:
    from latentab.readers.excel_file import convert_excel

    return convert_excel(path, settings, hints, folder)


def _from_feather(path: Path, settings: CsvSettings, hints: Hints, folder: Path) -> list[str]:
    from pyarrow import dataset  # it imports pandas, which is slow

    try:
        rows = dataset.dataset(str(path), format="feather")
        whole = pa.schema(map(_without_views, rows.schema), rows.schema.metadata)
        unusable = unwritable(whole)
        schema = pa.schema([f for f in whole if f.name not in unusable], whole.metadata)
        with parquet.ParquetWriter(folder / "rows.parquet", schema, compression="lz4") as writer:
            for batch in rows.to_batches():
                writer.write_batch(batch.select(schema.names).cast(schema))
    except pa.ArrowException as error:
        raise InputError(f"cannot be read as Feather ({str(error).splitlines()[0]}).") from error
    return [f"column {name!r} is left out, for its type." for name in unusable]


def _without_views(field: pa.Field) -> pa.Field:
    """polars keeps its categories as string views, which pyarrow cannot write to Parquet."""
    if pa.types.is_dictionary(own := field.type) and own.value_type == pa.string_view():
        return field.with_type(pa.dictionary(own.index_type, pa.large_string(), own.ordered))
    return field


_CSV = (".csv", ".tsv", ".txt")
_CONVERTERS: dict[str, Convert] = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), convert_json),
    **dict.fromkeys((".feather", ".arrow"), _from_feather),
    ".xlsx": _from_excel,
}
