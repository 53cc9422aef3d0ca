"""Converting a CSV file to Parquet, in batches. What is ambiguous is an error, and is not guessed.

DuckDB splits the file into cells of text, and ``csv_typing`` then chooses each column's type.
"""

import gzip
import math
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from latentab.base.errors import InputError, is_disk_full, quoted
from latentab.config.sections import CsvSettings
from latentab.data.limits import check_width
from latentab.readers.csv_layout import DIALECT, IF_A_TITLE, Layout, find_layout
from latentab.readers.csv_typing import TextColumn, choose_readings
from latentab.readers.hints import Hints
from latentab.readers.written_numbers import UNIT_NAMES, parse_numbers, unit_of

_TOTALS = ("total", "total:", "totals", "grand total", "sum")
_CELLS_PER_BATCH, _MAX_BAD_LINES = 4_000_000, 100_000
_A_UNIT = rf"^([(\[]\D+[)\]]|\p{{Sc}}|[%‰°]\p{{L}}?|{UNIT_NAMES})$"
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def convert_csv(
    path: Path, settings: CsvSettings, hints: Hints, folder: Path, codes_at: Collection[int] = ()
) -> list[str]:
    """Write the rows as Parquet files in the empty ``folder``, and return warnings for the user.

    ``codes_at`` has the positions of further columns that hold codes.
    """
    _copy_as_utf8(path, plain := folder / "plain.csv", settings)
    with duckdb.connect(config=_OFFLINE | {"temp_directory": str(folder / "spill")}) as database:
        layout = find_layout(database, plain, settings.separator)
        check_width(len(layout.header))
        _unquote(plain, layout.n_above)
        cells = _Cells(_batches(database, plain, layout, settings.skip_lines), folder)
    plain.unlink()
    notes = [f"the lines above the header are skipped: {quoted([layout.title])}."] * bool(
        layout.title
    )
    notes += cells.drop_units_and_total()
    kept = [i for i, name in enumerate(layout.header) if name or cells.column(i, "").count()]
    names = _header([layout.header[i] for i in kept])
    changed, renaming = hints.renamed(names)
    columns = [cells.column(i, changed.get(n, n)) for i, n in zip(kept, names, strict=True)]
    needed = {c.name for c in columns} if hints.needed is None else set(hints.needed)
    codes = {*hints.codes, *(c.name for i, c in zip(kept, columns, strict=True) if i in codes_at)}
    readings = choose_readings(columns, settings, layout.separator, codes, hints.text, needed)
    for number, batch in enumerate(cells.batches()):
        own = zip(kept, columns, readings, strict=True)
        typed = [how.parse(batch.to_series(i)).alias(column.name) for i, column, how in own]
        pl.DataFrame(typed).write_parquet(folder / f"{number:06}.parquet", compression="lz4")
    cells.discard()
    return notes + renaming + [reading.note for reading in readings if reading.note]


class _Cells:
    """The rows below the header, as text. Only a file of one batch stays in memory."""

    def __init__(self, batches: Iterator[pl.DataFrame], folder: Path) -> None:
        self.first, self.files = next(batches), list[Path]()
        for number, batch in enumerate(batch for batch in batches if len(batch)):
            batch.write_parquet(path := folder / f"{number}.cells", compression="lz4")
            self.files.append(path)

    def batches(self, positions: list[int] | None = None) -> Iterator[pl.DataFrame]:
        yield self.first if positions is None else self.first[:, positions]
        for path in self.files:
            yield pl.read_parquet(path, columns=positions, glob=False)

    def column(self, position: int, name: str) -> TextColumn:
        return TextColumn(name, partial(self._values, position))

    def drop_units_and_total(self) -> list[str]:
        notes = []
        if len(self.first) > 2 and _are_units(self.first):
            notes.append(
                f"the row of units, {quoted(filter(None, self.first.row(0)))}, is skipped."
            )
            self.first = self.first[1:]
        last = pl.read_parquet(self.files[-1], glob=False) if self.files else self.first
        label, *values = last.row(-1) if len(last) else [None]
        if (label or "").lower() not in _TOTALS or sum(
            (v == label).sum() for v in self._values(0)
        ) > 1:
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

    def _values(self, position: int) -> Iterator[pl.Series]:
        yield self.first.to_series(position)
        for path in self.files:
            yield pl.read_parquet(path, columns=[position], glob=False).to_series()

    def _is_sum(self, position: int, last: str | None) -> bool:
        for mark in ".," if last else "":
            parse = partial(
                parse_numbers, decimal_mark=mark, unit=unit_of(str(last)), dtype=pl.Float64
            )
            if stated := parse(pl.Series([last]))[0]:
                whole = sum(float(parse(values).sum()) for values in self._values(position))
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
        f"from read_csv(?, {DIALECT}, auto_detect = false, columns = {{{columns}}}, delim = ?, "
        f"skip = ?, new_line = '\\n', store_rejects = true, rejects_limit = {_MAX_BAD_LINES})"
    )
    try:
        result = database.sql(query, params=[str(path), layout.separator, layout.n_above])
        for batch in result.to_arrow_reader(max(_CELLS_PER_BATCH // width, 256)):
            cells = pl.DataFrame(batch).select(pl.all().str.strip_chars().replace("", None))
            yield cells.filter(pl.any_horizontal(pl.all().is_not_null()))[is_first:]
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
        f"{IF_A_TITLE}. If the separator is wrong, set csv.separator."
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
            f"({quoted(filter(None, names))}). Name or remove it. {IF_A_TITLE}."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"the header repeats the name {quoted(repeated)}. The first line must name each column."
        )
    return names
