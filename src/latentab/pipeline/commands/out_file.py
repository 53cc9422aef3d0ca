"""The file or table that ``--out`` names."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from mimetypes import MimeTypes
from pathlib import Path
from urllib.parse import unquote, urlsplit

from latentab.base.errors import InputError
from latentab.databases.writing import check_writable, write_table
from latentab.feature_store.stores import Store
from latentab.pipeline.commands.csv_out import write_csv
from latentab.places.database import DatabasePlace, is_database
from latentab.places.paths import Place, absolute, is_url, local_path

_HOMES_OWN = re.compile(r"store|cache|work|sweeps|prefect|mlartifacts|mlflow\.db.*|\..*")
# Besides those that Python's own table of file types has.
_OTHER_FORMATS = (
    *(".jsonl", ".ndjson", ".xlsx", ".ods", ".feather", ".arrow", ".ipc", ".orc", ".avro", ".zst"),
    *(".pkl", ".pickle", ".npy", ".npz", ".db", ".sqlite", ".duckdb", ".yaml", ".yml", ".md"),
)


def check_out(out: Place, home: Path, inputs: Sequence[str]) -> None:
    """Refuse a place that would overwrite an input, or that belongs to the store or the home."""
    if is_database(out):
        if absolute(out) in map(absolute, inputs):
            raise InputError(f"--out {out} is an input.")
        if (file := DatabasePlace.parse(str(out)).file) is None:
            return
        out, inputs = file, [each for each in inputs if not is_database(each)]
    place = _resolved(out)
    files = (DatabasePlace.parse(each).file if is_database(each) else each for each in inputs)
    for given in map(_resolved, filter(None, files)):
        if place == given or _is_read_from(place, given):
            raise InputError(f"--out {out} is the input {given}, or part of it.")
    if _is_within(place, _resolved(Store.of(home).location)):
        raise InputError(f"--out {out} is inside the store, whose versions never change.")
    database = unquote(urlsplit(os.environ.get("MLFLOW_TRACKING_URI", "")).path[1:])
    first = Path(place).relative_to(home).parts[:1] if _is_within(place, str(home)) else ()
    if any(map(_HOMES_OWN.fullmatch, first)) or (database and place == _resolved(database)):
        raise InputError(f"--out {out} would be among latentab's own files. Choose another place.")


@contextmanager
def writing_to(out: Place, home: Path, inputs: Sequence[str]) -> Iterator[Path]:
    """Yield a path to write Parquet to, which becomes ``out`` whole or not at all."""
    check_out(out, home, inputs)
    if is_database(out):
        check_writable(table := DatabasePlace.parse(absolute(out)))
        with tempfile.TemporaryDirectory(prefix="latentab-") as scratch:
            yield (draft := Path(scratch) / "draft.parquet")
            write_table(table, draft)
        return
    path = Path(urlsplit(str(out)).path) if is_url(out) else local_path(out)
    is_folder = str(out).endswith("/") or not path.name if is_url(out) else path.is_dir()
    is_other = path.suffix.lower() in _OTHER_FORMATS or any(MimeTypes().guess_type(path.name))
    is_csv = path.suffix.lower() == ".csv"
    if is_folder or (is_other and not is_csv):
        raise InputError(
            f"--out {out} must name a Parquet or CSV file, such as {path.stem}.parquet, or a "
            "table, such as sqlite:///scores.db#scores."
        )
    with _to_bucket(str(out)) if is_url(out) else _to_file(path) as draft:
        yield draft
        if is_csv:
            write_csv(draft.rename(draft.with_suffix(".rows")), draft)


@contextmanager
def _to_file(out: Path) -> Iterator[Path]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {out}: cannot make its folder ({error.strerror}).") from error
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".latentab-") as scratch:
        yield (draft := Path(scratch) / "draft.parquet")
        draft.replace(out)


@contextmanager
def _to_bucket(url: str) -> Iterator[Path]:
    from latentab.places.bucket import Bucket

    folder, _, name = url.rpartition("/")
    (bucket := Bucket(folder)).listing(name)  # so that a missing bucket is named before the work
    with tempfile.TemporaryDirectory(prefix="latentab-") as scratch:
        yield (draft := Path(scratch) / "draft.parquet")
        bucket.put(name, draft)


def _resolved(place: Place) -> str:
    return str(place).rstrip("/") if is_url(place) else str(local_path(place).resolve())


def _is_within(place: str, folder: str) -> bool:
    return f"{place}/".startswith(f"{folder}/")


def _is_read_from(place: str, given: str) -> bool:
    """A new file may go into a local folder of inputs, unless that is a Delta table."""
    if not (_is_within(place, given) or fnmatchcase(place, given)):
        return False
    if is_url(place) or Path(given, "_delta_log").exists():
        return True
    from latentab.readers.fetching import find_files

    return Path(place) in find_files(given)
