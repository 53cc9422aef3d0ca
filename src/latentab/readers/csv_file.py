"""Converting CSV files to Parquet, in batches. What is ambiguous is an error, and is not guessed.

DuckDB splits the file into cells of text, and ``csv_typing`` then chooses each column's type.
"""

import gzip
import math
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import duckdb
import polars as pl

from latentab.base.errors import InputError, is_disk_full, naming, quoted
from latentab.config.sections import CsvSettings
from latentab.data.limits import check_width
from latentab.data.spelling import matching_names
from latentab.readers.csv_layout import DIALECT, Layout, cut_footer, find_layout
from latentab.readers.csv_typing import TextColumn, choose_readings
from latentab.readers.hints import Hints
from latentab.readers.written_numbers import UNIT_NAMES, parse_numbers, unit_of

_IF_A_TITLE = "If there are title lines above the header, add --set csv.skip_lines=N"
_TOTALS = ("total", "total:", "totals", "grand total", "sum")
_CELLS_PER_BATCH, _MAX_BAD_LINES = 4_000_000, 100_000
_A_UNIT = rf"^(-|[(\[]\D+[)\]]|\p{{Sc}}|[%‰°]\p{{L}}?|{UNIT_NAMES})$"
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def convert_csv(
    paths: Sequence[Path],
    settings: CsvSettings,
    hints: Hints,
    folder: Path,
    codes_at: Collection[int] = (),
    root: Path | None = None,
) -> list[str]:
    """Write each file's rows as Parquet in ``folder / POSITION``, and return warnings for the user.

    A column gets one type in all the files. ``codes_at`` has the positions of further columns that
    hold codes. Folders such as ``year=2024`` below ``root`` become columns.
    """
    files, notes, names = list[_Cells](), list[str](), dict[str, None]()
    for number, path in enumerate(paths):
        (own := folder / str(number)).mkdir()
        with naming(path, len(paths) > 1):
            files.append(cells := _Cells.read(path, settings, hints, own, notes))
        cells.rename(matching_names(cells.names, names))
        below = path.parent.relative_to(root).parts if root else ()
        cells.constants = dict(unquote(part).split("=", 1) for part in below if "=" in part)
        names |= dict.fromkeys([*cells.names, *cells.constants])
        if number:
            cells.spill()
    changed, renaming = hints.renamed(names)
    columns = [TextColumn(changed.get(n, n), partial(_values_in, files, n)) for n in names]
    needed = {c.name for c in columns} if hints.needed is None else set(hints.needed)
    codes = {*hints.codes, *(changed.get(n, n) for n, i in files[0].names.items() if i in codes_at)}
    readings = choose_readings(columns, settings, files[0].separator, codes, hints.text, needed)
    for cells in files:
        for number, batch in enumerate(cells.batches()):
            typed = [
                how.parse(cells.cells_of(batch, name)).alias(column.name)
                for name, column, how in zip(names, columns, readings, strict=True)
                if name in cells.names or name in cells.constants
            ]
            pl.DataFrame(typed).write_parquet(
                cells.folder / f"{number:06}.parquet", compression="lz4"
            )
        cells.discard()
    return list(dict.fromkeys(notes)) + renaming + [each.note for each in readings if each.note]


def _values_in(files: Sequence["_Cells"], name: str) -> Iterator[pl.Series]:
    for cells in files:
        if name in cells.names:
            yield from cells.values(cells.names[name])
        elif name in cells.constants:
            yield pl.Series([cells.constants[name]])


class _Cells:
    """One file's rows as text. Only the first batch may stay in memory."""

    def __init__(self, batches: Iterator[pl.DataFrame], folder: Path, separator: str) -> None:
        self.first, self.files = next(batches), list[Path]()
        self.folder, self.separator = folder, separator
        self.names: dict[str, int] = {}
        self.constants: dict[str, str] = {}
        for number, batch in enumerate(batch for batch in batches if len(batch)):
            batch.write_parquet(path := folder / f"{number}.cells", compression="lz4")
            self.files.append(path)

    @classmethod
    def read(
        cls, path: Path, settings: CsvSettings, hints: Hints, folder: Path, notes: list[str]
    ) -> Self:
        _copy_as_utf8(path, plain := folder / "plain.csv", settings)
        if footer := cut_footer(plain):
            notes.append(f"the lines below the table are skipped: {quoted([footer])}.")
        with duckdb.connect(
            config=_OFFLINE | {"temp_directory": str(folder / "spill")}
        ) as database:
            layout = find_layout(database, plain, settings, hints.wanted)
            check_width(len(layout.header))
            _unquote(plain, layout.n_above)
            batches = _batches(database, plain, layout, settings.skip_lines)
            cells = cls(batches, folder, layout.separator)
        plain.unlink()
        if layout.title:
            notes.append(f"the lines above the header are skipped: {quoted([layout.title])}.")
        if not layout.has_header:
            notes.append("it has no header, so its columns are named column_1, column_2 and so on.")
        notes += cells.drop_units_and_total()
        kept = {
            i: n
            for i, n in enumerate(layout.header)
            if n or any(v.count() for v in cells.values(i))
        }
        cells.names = dict(zip(_header(list(kept.values())), kept, strict=True))
        return cells

    def rename(self, changed: dict[str, str]) -> None:
        self.names = {changed.get(name, name): position for name, position in self.names.items()}

    def spill(self) -> None:
        self.first.write_parquet(path := self.folder / "first.cells", compression="lz4")
        self.first, self.files = self.first.clear(), [path, *self.files]

    def batches(self) -> Iterator[pl.DataFrame]:
        yield from [self.first] * bool(len(self.first) or not self.files)
        yield from (pl.read_parquet(path, glob=False) for path in self.files)

    def values(self, position: int) -> Iterator[pl.Series]:
        yield from [self.first.to_series(position)] * bool(len(self.first) or not self.files)
        for path in self.files:
            yield pl.read_parquet(path, columns=[position], glob=False).to_series()

    def cells_of(self, batch: pl.DataFrame, name: str) -> pl.Series:
        if name in self.names:
            return batch.to_series(self.names[name])
        return pl.repeat(self.constants[name], len(batch), eager=True)

    def drop_units_and_total(self) -> list[str]:
        notes = []
        if len(self.first) > 2 and _are_units(self.first):
            units, self.first = quoted(filter(None, self.first.row(0))), self.first[1:]
            notes.append(f"the row of units, {units}, is skipped.")
        last = pl.read_parquet(self.files[-1], glob=False) if self.files else self.first
        label, *values = last.row(-1) if len(last) else [None]
        is_total = (label or "").lower() in _TOTALS
        if not is_total or sum((own == label).sum() for own in self.values(0)) > 1:
            return notes
        if not any(self._is_sum(position, value) for position, value in enumerate(values, 1)):
            return [*notes, f"the last row starts with {label!r}, and is read like any other."]
        if self.files:
            last[:-1].write_parquet(self.files[-1], compression="lz4")
        else:
            self.first = last[:-1]
        return [*notes, f"the last row, {label!r}, is the sum of the others and is skipped."]

    def discard(self) -> None:
        for path in self.files:
            path.unlink()

    def _is_sum(self, position: int, last: str | None) -> bool:
        for mark in ".," if last else "":
            unit = unit_of(str(last))
            parse = partial(parse_numbers, decimal_mark=mark, unit=unit, dtype=pl.Float64)
            if stated := parse(pl.Series([last]))[0]:
                whole = sum(float(parse(values).sum()) for values in self.values(position))
                if math.isclose(whole, 2 * stated, rel_tol=1e-4):
                    return True
        return False


def _copy_as_utf8(path: Path, copy: Path, settings: CsvSettings) -> None:
    """DuckDB reads few encodings, and only one kind of line ending in a file."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with (
            opener(path, "rt", encoding=settings.encoding) as text,
            copy.open("w", -1, "utf-8") as out,
        ):
            for line in islice(text, settings.skip_lines, settings.skip_lines + 1):
                out.write(line.removeprefix("\ufeff"))
            shutil.copyfileobj(text, out)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"cannot be read as {settings.encoding} ({error}). Give its encoding: Excel's are "
            "--set csv.encoding=cp1252 and --set csv.encoding=utf-16."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"is not a whole gzip file ({error}).") from error


def _unquote(path: Path, n_lines: int) -> None:
    """Blank the quotes in the first lines. DuckDB skips rows, and a quoted row can span lines."""
    with path.open("r+b") as file:
        title = b"".join(islice(file, n_lines))
        file.seek(0)
        file.write(title.replace(b'"', b" "))


def _batches(database: Any, path: Path, layout: Layout, n_skipped: int) -> Iterator[pl.DataFrame]:
    """Yield the rows below the header, without surrounding spaces or empty rows. There is always a
    first batch. A row with more or fewer cells than the header is an error at the end."""
    width, is_first = len(layout.header), True
    columns = ", ".join(f"c{position}: 'VARCHAR'" for position in range(width))
    query = (
        f"from read_csv(?, {DIALECT}, header = false, auto_detect = false, delim = ?, "
        f"columns = {{{columns}}}, skip = ?, new_line = '\\n', store_rejects = true, "
        f"rejects_limit = {_MAX_BAD_LINES})"
    )
    try:
        result = database.sql(query, params=[str(path), layout.separator, layout.n_above])
        for batch in result.to_arrow_reader(max(_CELLS_PER_BATCH // width, 256)):
            cells = pl.DataFrame(batch).select(pl.all().str.strip_chars().replace("", None))
            cells = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
            cells = cells[is_first and layout.has_header :]
            # Exports that were joined end to end repeat their header.
            heads = (
                pl.nth(i).eq_missing(name or None) for i, name in enumerate(layout.header[:50])
            )
            yield cells.filter(~pl.all_horizontal(heads)) if width > 1 else cells
            is_first = False
        bad = database.execute("select line, csv_line, error_type from reject_errors order by line")
        for line, text, kind in bad.fetchall():
            if text.replace(layout.separator, "").strip(" \t\n`"):
                raise InputError(_bad_line(line + n_skipped, text, kind, layout, n_skipped))
    except (duckdb.Error, OSError) as error:
        if is_disk_full(error):
            raise
        raise InputError(f"cannot be read as CSV ({str(error).splitlines()[0]}).") from error
    if is_first:
        raise InputError("cannot be read as CSV: a quote in the header is not closed.")


def _bad_line(number: int, text: str, kind: str, layout: Layout, n_skipped: int) -> str:
    shown = quoted([text.strip()])
    if "COLUMNS" not in kind:
        cause = "is too long" if "SIZE" in kind else "has a quote that is not closed or not doubled"
        return f"cannot be read as CSV: line {number:,} {cause}: {shown}."
    n_cells = re.sub(r'"[^"]*"', "", text).count(layout.separator) + 1
    return (
        f"line {number:,} has {n_cells:,} cells, but the header on line "
        f"{n_skipped + layout.n_above + 1} has {len(layout.header):,}: {shown}. Give every row the "
        f"same number of cells, and put quotes around any cell that contains {layout.separator!r}. "
        f"{_IF_A_TITLE}. If the separator is wrong or the file is one column, add --set "
        "csv.separator=tab or another."
    )


def _are_units(rows: pl.DataFrame) -> bool:
    """Whether the first row has only units, each of them above a column of numbers."""
    cells = {position: cell for position, cell in enumerate(rows.row(0)) if cell}
    if not pl.Series(list(cells.values())).str.contains(_A_UNIT).all():
        return False
    below = (rows.to_series(position)[1:].drop_nulls() for position in cells)
    return all(len(values) and values.str.contains(r"^[-+]?[\d.,]+$").all() for values in below)


def _header(names: list[str]) -> list[str]:
    """The first name may be empty, because pandas and R write their index there without one."""
    if "" in names[1:]:
        raise InputError(
            f"column {names.index('', 1) + 1} has values but no name in the header "
            f"({quoted(filter(None, names))}). Name or remove it. {_IF_A_TITLE}."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"the header repeats the name {quoted(repeated)}. The first line must name each column."
        )
    return names
