"""Reading several Parquet files as one lazy table, even if their schemas differ slightly."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote

import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.base.names import renamings
from latentab.data.kinds import as_text, is_blank, kind_of
from latentab.data.spelling import matching_names
from latentab.readers.foreign_types import Footer, convert_file


@dataclass
class _Run:
    """A sequence of consecutive files that have the same schema."""

    label: str
    rows: pl.LazyFrame
    schema: pl.Schema

    def column(self, name: str) -> pl.Series:
        return self.rows.select(pl.nth(self.schema.names().index(name))).collect().to_series()


@dataclass
class ParquetFiles:
    """The files of one table. ``scan`` reads their schemas and sets the remaining fields."""

    files: Sequence[Path]
    folder: Path | None
    """The folder that the user gave, if any. Subfolders such as ``year=2024`` become columns."""
    labels: dict[Path, str] = field(default_factory=dict)
    """For converted files, the names of the user's own."""
    notes: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)
    uniform: bool = True
    """Whether all the files have the same schema."""
    scratch: TemporaryDirectory[str] | None = None
    """The folder of converted copies, which is deleted when this object is garbage-collected."""

    def scan(self) -> pl.LazyFrame:
        """Return all the files as one lazy frame with a common schema."""
        groups: list[tuple[Footer, list[Path]]] = []
        for file in self.files:
            footer = Footer(file)
            if not groups or not footer.is_like(groups[-1][0]):
                groups.append((footer, []))
            groups[-1][1].append(file)
        # Infer the partition columns' types from all the paths, so that they agree across files.
        partitions = pl.Schema()
        if self.folder and "=" in str(self.files[0].parent.relative_to(self.folder)):
            below = Path(self._label(self.files[0])).parent.parts
            keys = {unquote(part.partition("=")[0]) for part in below}
            partitions.update({n: t for n, t in _partitions_of(self.files).items() if n in keys})
            partitions.update(dict.fromkeys(self._code_partitions(partitions), pl.String()))
        runs = [self._run(footer, files, partitions) for footer, files in groups]
        for run in runs[1:]:  # a later export may have its header in capitals
            if changed := matching_names(run.schema, runs[0].schema):
                run.rows = run.rows.rename(changed)
                run.schema = run.rows.collect_schema()
        self.uniform = len(runs) == 1
        schema = runs[0].schema if self.uniform else self._common_schema(runs)
        wide = {
            n: self._portable(n, runs) for n, t in schema.items() if t in (pl.Int128, pl.UInt128)
        }
        parts = [_conformed(run, {**schema, **wide}) for run in runs]
        self.notes = list(dict.fromkeys(self.notes))
        return parts[0] if self.uniform else pl.concat(parts, parallel=False)

    def _run(self, footer: Footer, files: list[Path], partitions: pl.Schema) -> _Run:
        label = self._label(files[0])
        conversions, is_foreign = footer.conversions(), not footer.suits_polars()
        if conversions or is_foreign:
            unusable = footer.unusable_columns(conversions) if is_foreign else []
            self.notes += [f"column {name!r}: {note}." for name, (_, note) in conversions.items()]
            self.notes += [f"column {name!r} is left out, for its type." for name in unusable]
            self.scratch = self.scratch or TemporaryDirectory(prefix="latentab-")
            copies = [self._place(file, Path(self.scratch.name)) for file in files]
            for file, copy in zip(files, copies, strict=True):
                convert_file(file, copy, conversions, unusable)
            files = copies
        try:
            own = pl.scan_parquet(files[0], glob=False, hive_partitioning=False).collect_schema()
        except (pl.exceptions.ComputeError, pl.exceptions.DuplicateError) as error:
            if len(self.files) == 1:
                raise
            raise pl.exceptions.ComputeError(f"{label}: {error}") from error
        times = {name: pl.Datetime("us") for name in footer.int96_columns() if name in own}
        in_path = {**_partitions_of(files[:1]), **partitions} if partitions else {}
        rows = pl.scan_parquet(
            files,
            glob=False,
            schema={**own, **times} if times else None,
            hive_partitioning=bool(in_path),
            hive_schema=in_path or None,
        )
        if above := [name for name in in_path if name not in own and name not in partitions]:
            rows = rows.drop(above)
        if changed := renamings(rows.collect_schema(), reserved=()):
            rows = rows.rename(changed)
            self.renamed |= changed
        return _Run(label, rows, rows.collect_schema())

    def _code_partitions(self, partitions: pl.Schema) -> list[str]:
        """Return the partition columns in which a number would lose some of its spelling."""
        folders = {part for file in self.files for part in Path(self._label(file)).parent.parts}
        values = defaultdict[str, list[str]](list)
        for key, _, value in (unquote(folder).partition("=") for folder in folders):
            values[key] += [value] if value not in ("", "__HIVE_DEFAULT_PARTITION__") else []
        spelled = {
            n: pl.Series(values[n], dtype=pl.String)
            for n, t in partitions.items()
            if t.is_numeric()
        }
        numbers = {
            name: text.cast(partitions[name], strict=False) for name, text in spelled.items()
        }
        return [
            name
            for name, own in numbers.items()
            if not (own.cast(pl.String).equals(spelled[name]) or as_text(own).equals(spelled[name]))
        ]

    def _portable(self, name: str, runs: list[_Run]) -> pl.DataType:
        """Return a type to replace a column's 128-bit integers, which only polars can read."""
        for values in (run.column(name) for run in runs if name in run.schema):
            if (
                values.dtype.is_integer()
                and values.cast(pl.Decimal(38, 0), strict=False).count() < values.count()
            ):
                self.notes.append(f"column {name!r}: integers of 39 digits become text.")
                return pl.String()
        return pl.Decimal(38, 0)

    def _place(self, file: Path, scratch: Path) -> Path:
        """Return the path for a converted copy of ``file``, keeping its partition folders."""
        return scratch / (self._label(file) if self.folder else str(self.files.index(file)))

    def _label(self, file: Path) -> str:
        return self.labels.get(file) or str(file.relative_to(self.folder) if self.folder else file)

    def _common_schema(self, runs: list[_Run]) -> pl.Schema:
        names = dict.fromkeys(name for run in runs for name in run.schema)
        for run in runs:
            if absent := [name for name in names if name not in run.schema]:
                self.notes.append(
                    f"columns that a part lacks are null in its rows: {run.label} has no "
                    f"{quoted(absent)}."
                )
                break
        return pl.Schema(
            {name: _common_type(name, [r for r in runs if name in r.schema]) for name in names}
        )


def _partitions_of(files: Sequence[Path]) -> pl.Schema:
    return pl.scan_parquet(
        list(files), glob=False, hive_partitioning=True, schema={}
    ).collect_schema()


def _common_type(name: str, runs: list[_Run]) -> pl.DataType:
    if all(run.schema[name] == runs[0].schema[name] for run in runs):
        return runs[0].schema[name]
    if len({_family(run.schema[name]) for run in runs}) > 1:
        # A column that is entirely null can be written with any type, so ignore those files.
        runs = [run for run in runs if not is_blank(run.column(name))] or runs[:1]
    common = runs[0].schema[name]
    for run in runs[1:]:
        if (both := wider(common, run.schema[name])) is None:
            raise InputError(
                f"column {name!r} is {runs[0].schema[name]} in {runs[0].label}, but "
                f"{run.schema[name]} in {run.label}. Write the parts with one type."
            )
        common = both
    return common


def _family(dtype: pl.DataType) -> object:
    """Return a value that is equal for types that can be combined in one column."""
    kind = kind_of(dtype)
    return dtype.base_type() if kind == "other" or dtype in (pl.Duration, pl.Time) else kind


def wider(one: pl.DataType, other: pl.DataType) -> pl.DataType | None:
    """Return a type that can represent the values of both types, or None if there is none."""
    if one == other:
        return one
    if (family := _family(one)) != _family(other):
        return None
    if family == "text":
        return pl.String()
    # Microseconds are the only unit with both fine resolution and a wide range of years.
    if family == "datetime":
        zones = {getattr(dtype, "time_zone", None) for dtype in (one, other)}
        return pl.Datetime("us", zones.pop() if len(zones) == 1 else "UTC")
    if family == pl.Duration:
        return pl.Duration("us")
    try:
        frames = [pl.DataFrame(schema={"x": dtype}) for dtype in (one, other)]
        return pl.concat(frames, how="vertical_relaxed").dtypes[0]
    except pl.exceptions.PolarsError:
        return None


def _conformed(run: _Run, schema: dict[str, pl.DataType]) -> pl.LazyFrame:
    """Cast the files' rows to the common schema, adding nulls for the columns that they lack."""
    if list(run.schema.items()) == list(schema.items()):
        return run.rows
    # Select by position, because polars would treat a column named "*" as all columns.
    position = {name: i for i, name in enumerate(run.schema)}
    # If a column's type is from another family than the common type, it is entirely null here. The
    # exception is integers that become text because they are too long for a decimal.
    kept = {n for n, t in run.schema.items() if t.is_integer() and schema[n] == pl.String}
    kept |= {n for n, t in run.schema.items() if _family(t) == _family(schema[n])}
    columns = (
        pl.nth(position[name]).cast(dtype)
        if name in kept
        else pl.repeat(None, pl.len(), dtype=dtype).alias(name)
        for name, dtype in schema.items()
    )
    return run.rows.select(columns)
