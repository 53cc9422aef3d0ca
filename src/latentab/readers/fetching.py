"""Finding a table's files. What is in a bucket, Delta or a database is copied here first."""

import glob
import hashlib
import re
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import RLock
from typing import TYPE_CHECKING, Any, TypeVar

from latentab.base.errors import InputError, is_disk_full
from latentab.databases.exports import export_of
from latentab.places.database import is_database
from latentab.places.paths import Place, absolute, is_url, local_path
from latentab.readers.suffixes import FAMILIES, is_hidden, suffix_of, tables_among

if TYPE_CHECKING:
    from latentab.places.bucket import Bucket

T = TypeVar("T")
Found = tuple[Path, list[Path]]
_DELTA_LOG, _THREADS = "_delta_log", 8
# For each place, the copies of its last two states. The older may still be in use.
_copies: dict[str, OrderedDict[object, tuple[TemporaryDirectory[str], Any]]] = {}
_copying = RLock()


def locate(place: Place, only: Collection[str] | None = None) -> Found:
    """Return the local path of a table, and its sorted files without hidden or marker files.

    From a bucket, files that are not among ``only`` are left empty.
    """
    if is_database(place):
        return (path := export_of(str(place)).path), [path]
    if is_url(place):
        return _from_bucket(str(place).rstrip("/"), only)[0]
    path = local_path(place)
    return _from_delta(absolute(path)) if (path / _DELTA_LOG).is_dir() else (path, _files(path))


def find_files(place: Place) -> list[Path]:
    return locate(place)[1]


def file_states(place: str) -> dict[str, str]:
    """Return, by name and in order, text for each file that changes whenever the file does.

    A file of a folder is not opened. It is known by its size and time, or in a bucket by its tag.
    """
    in_bucket = not is_database(place) and is_url(place)
    (path, files), tags = _from_bucket(place.rstrip("/"), ()) if in_bucket else (locate(place), {})
    if files == [path]:
        return {place: tags.get(path) or fingerprint_of(files)}
    stats = ((file, file.stat()) for file in files)
    return {name_in(path, f): tags.get(f) or f"{s.st_size} {s.st_mtime_ns}" for f, s in stats}


def name_in(path: Path, file: Path) -> str:
    """Return a file's name within a folder, or within the folder that a glob starts from."""
    return str(file.relative_to(next(own for own in (path, *path.parents) if own in file.parents)))


def fingerprint_of(files: Sequence[Path]) -> str:
    """Return the SHA-256 of one file or, for several, the SHA-256 of their digests in order."""
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    joined = "".join(digests)
    return joined if len(digests) == 1 else hashlib.sha256(joined.encode()).hexdigest()


def skipped_in(path: Path, files: Sequence[Path]) -> list[str]:
    """Name a folder's files that are not read, but for markers such as ``_SUCCESS``."""
    read = set(files)
    others = (own for own in _inside(path) if path / own not in read) if path.is_dir() else ()
    return [str(own) for own in others if suffix_of(own) in FAMILIES[0] or not is_hidden(own)]


def _inside(folder: Path) -> list[Path]:
    """Unlike ``Path.rglob``, this follows links to folders."""
    names = glob.glob("**", root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
    return sorted(Path(name) for name in names if (folder / name).is_file())


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        files = [path / own for own in tables_among(_inside(path))]
    elif path.exists():
        return [path]
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        # Skip marker files, such as the _SUCCESS that Spark writes next to its data.
        files = sorted(m for m in matches if m.is_file() and (m.suffix or m.name[0] != "_"))
    _refuse_table_formats(files)
    return files


def _refuse_table_formats(files: list[Path]) -> None:
    """Their files also hold deleted and superseded rows, and only their logs say which."""
    for folder in {
        above for parent in {f.absolute().parent for f in files} for above in _up(parent)
    }:
        if (folder / _DELTA_LOG).is_dir():
            kind, remedy = "a Delta", "Give the table's own folder"
        elif (folder / ".hoodie").is_dir():
            kind, remedy = "a Hudi", "Export it to Parquet or Delta"
        elif any(folder.glob("metadata/*.metadata.json*")):
            kind, remedy = "an Iceberg", "Export it to Parquet or Delta"
        else:
            continue
        raise InputError(
            f"these are the files of {folder.name!r}, {kind} table, which also hold deleted and "
            f"superseded rows. {remedy}."
        )


def _up(folder: Path) -> list[Path]:
    """Return a folder, and those above it as far as a table's layout could reach."""
    found = [folder]
    while found[-1].name and (len(found) < 5 or "=" in found[-1].name):
        found.append(found[-1].parent)
    return found


def _from_bucket(url: str, only: Collection[str] | None) -> tuple[Found, dict[Path, str]]:
    from latentab.places.bucket import Bucket

    scheme, _, rest = url.partition("://")
    name, _, key = rest.partition("/")
    bucket = Bucket(f"{scheme}://{name}")
    # A folder's marker, an empty object, can have the folder's own name.
    if "." in key.rpartition("/")[2] and (tag := bucket.tag(key)):
        tags = {key: tag["e_tag"]}
    else:
        folder = re.split(r"(?:^|/)[^/]*[*?[]", key)[0]
        listed = bucket.listing(folder)
        if any(found.startswith(f"{key}/{_DELTA_LOG}/".lstrip("/")) for found in listed):
            return _from_delta(url, bucket), {}
        tags = {found: listed[found]["e_tag"] for found in listed}
        for above in _up(Path("/", folder))[1:] if tags and folder else ():
            tags |= dict.fromkeys(_markers(bucket, f"{above}/".lstrip("/")))
        if not tags and (tag := bucket.tag(key) if key else None):
            tags = {key: tag["e_tag"]}

    def download(root: Path) -> tuple[Found, dict[Path, str]]:
        return _download(bucket, [*tags], key, root, only), {root / k: t for k, t in tags.items()}

    return copied(url, (*tags.items(), None if only is None else tuple(only)), download)


def _markers(bucket: "Bucket", above: str) -> list[str]:
    """Return the keys that would make ``above`` a table of another format."""
    with suppress(InputError):  # the credentials may not reach that far
        found = (bucket.listing(above + name) for name in (_DELTA_LOG, ".hoodie", "metadata"))
        return [k for keys in found for k in keys if k.endswith((".json", ".properties", ".gz"))]
    return []


def _download(
    bucket: "Bucket", keys: list[str], wanted: str, root: Path, only: Collection[str] | None
) -> Found:
    """Lay the keys out as empty files, so that the rules for a local folder choose among them."""
    folders = {str(folder) for key in keys for folder in Path(key).parents}
    for key in set(keys) - folders:
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        (root / key).touch()
    files = _files(root / wanted)
    chosen = [file for file in files if only is None or name_in(root / wanted, file) in only]
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(lambda f: bucket.download(f.relative_to(root).as_posix(), f), chosen))
    return root / wanted, files


def _from_delta(place: str, bucket: "Bucket | None" = None) -> Found:
    import polars as pl
    import pyarrow as pa
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError
    from pyarrow import parquet

    def export(root: Path) -> Found:
        path, protocol = root / "delta.parquet", table.protocol()
        if protocol.min_reader_version == 2 or "columnMapping" in (protocol.reader_features or ()):
            # Only deltalake's own reader knows renamed columns. It is slower, and keeps no order.
            with parquet.ParquetWriter(
                path, (rows := pa.RecordBatchReader.from_stream(table.scan())).schema
            ) as writer:
                for batch in rows:
                    writer.write_batch(batch)
        else:
            pl.scan_delta(table, **reading).sink_parquet(path, compression="lz4")
        return path, [path]

    try:
        reading = bucket.polars_options() if bucket else {}
        table = DeltaTable(place, storage_options=bucket.delta_options() if bucket else None)
        return copied(place, (table.metadata().id, table.version()), export)
    except (DeltaError, OSError, pl.exceptions.PolarsError) as error:
        if is_disk_full(error):
            raise
        # A server's answer follows the "<", and may quote a key.
        cause = str(error).partition("<")[0].strip().splitlines()[0]
        raise InputError(f"this Delta table cannot be read ({cause}).") from None


def copied(place: str, state: object, copy: Callable[[Path], T]) -> T:
    """Return what ``copy`` makes in a temporary folder, which is kept while ``state`` holds."""
    with _copying:
        own = _copies.setdefault(place, OrderedDict())
        if state not in own:
            folder = TemporaryDirectory(prefix="latentab-")
            own[state] = folder, copy(Path(folder.name))
            while len(own) > 2:
                own.popitem(last=False)[1][0].cleanup()
        return own[state][1]
