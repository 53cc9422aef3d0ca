"""Storage in a bucket. docs/buckets.md gives its layout.

Every object has a name that is never used again, and versions share objects. A version's index
maps its file names to them. Only ``current.json`` makes an index count: see ``head.py``.
"""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from latentab.base.errors import DamageError, InputError, check_format
from latentab.feature_store.copies import Copies, Stored
from latentab.feature_store.delta_log import DELTA, write_delta_log
from latentab.feature_store.head import (
    HEAD,
    INDEXES,
    Head,
    Turn,
    as_runs,
    read_head,
    taking_turn,
    token,
)
from latentab.feature_store.manifest import FileRecord
from latentab.feature_store.storage import Records, version_name
from latentab.places.bucket import Bucket

log = logging.getLogger("latentab")
# Delta's VACUUM removes files that its log does not name, except in folders that start with "_".
_ROWS, _OTHERS = f"{DELTA}/_rows", "files"
_THREADS = 8


class Index(BaseModel):
    format_version: int = 1
    files: list[str] = []
    """The URLs of the version's data, for readers that have no latentab."""
    objects: list[Stored]

    def copy_name(self, version: str) -> str:
        """Name the version's local copy so that it is not mistaken for one from before a purge."""
        keys = " ".join(each.key for each in self.objects)
        return f"{version}-{hashlib.sha256(keys.encode()).hexdigest()[:12]}"

    def within(self, folder: str) -> list[Stored]:
        """Return the file of this name, or the files in this folder. "" is the whole version."""
        start = f"{folder}/" if folder else ""
        return [s for s in self.objects if s.name == folder or s.name.startswith(start)]


class BucketStorage:
    """Implements ``Storage``, whose methods say what each of these does."""

    def __init__(self, url: str, cache: Path | None) -> None:
        self._bucket = Bucket(url)
        self._copies = Copies(self._bucket, cache)
        self._turn: Turn | None = None
        self._epoch, self._indexes = "", dict[str, Index]()

    @contextmanager
    def lock(self) -> Iterator[None]:
        with taking_turn(self._bucket) as turn:
            self._turn = turn
            try:
                self._head()
                yield
                self._follow_with_delta_log()
            finally:
                self._turn = None

    def numbers(self) -> list[int]:
        return self._head().numbers

    def location(self, name: str) -> str:
        """A version's folder has no URL, so that of its index is given, which lists the data."""
        version, inner = _split(name)
        if not version:
            return self._bucket.location(name)
        with suppress(DamageError):
            if found := [s for s in self._index(version).objects if s.name == inner]:
                return self._bucket.location(found[0].key)
        return self._bucket.location(_index_key(version))

    def path(self, name: str) -> Path:
        version, inner = _split(name)
        if not version:
            self._head()
            return self._copies.latest(name)
        index = self._index(version)
        return self._copies.folder(index.copy_name(version), index.within(inner)) / inner

    def sizes(self, folder: str) -> dict[str, int]:
        version, inner = _split(folder)
        return {Path(s.name).name: s.bytes for s in self._index(version).within(inner)}

    def reader_options(self) -> dict[str, str] | None:
        return self._bucket.options or None

    def read(self, name: str) -> bytes | None:
        version, inner = _split(name)
        keys = [s.key for s in self._index(version).within(inner)] if version else [name]
        return found[0] if keys and (found := self._bucket.get(keys[0])) else None

    def write(self, name: str, content: bytes) -> None:
        self._writing.put(name, content)

    def remove(self, names: Sequence[str]) -> None:
        gone = {int(name[1:]) for name in names if _split(name)[0]}
        self._writing.commit(versions=as_runs(set(self.numbers()) - gone))
        self._bucket.delete([name for name in names if not _split(name)[0]])
        if gone:
            self._remove_unused()

    def add(
        self, number: int, folder: Path, files: Records, make_current: bool, like: Sequence[int]
    ) -> None:
        index = self._upload(number, folder, files, *set(like) & set(self.numbers()))
        moved = {"version": number, "files": index.files} if make_current else {}
        self._writing.commit(versions=as_runs([*self.numbers(), number]), **moved)
        self._copies.adopt(index.copy_name(version_name(number)), folder, index.objects)

    def replace(self, number: int, folder: Path, files: Records) -> None:
        before = [n for n in self.numbers() if n < number][-1:]
        self._upload(number, folder, files, number, *before)
        if number == self.current():
            self.make_current(number)

    def sweep(self) -> None:
        self._writing.commit(epoch=token())
        self._head()
        self._remove_unused()

    def restore(self, name: str, intact: Path) -> None:
        version, inner = _split(name)
        self._bucket.put(self._index(version).within(inner)[0].key, intact)

    def current(self) -> int | None:
        return self._head().version

    def make_current(self, number: int) -> None:
        files = self._data_urls(self._index(version_name(number)).objects)
        self._writing.commit(version=number, files=files, in_delta_log=None)

    def checksums(self, names: Sequence[str]) -> Iterator[dict[str, FileRecord]]:
        """An object that several versions share is read once."""
        read: dict[str, FileRecord | None] = {}
        for name in names:
            objects: list[Stored] = []
            with suppress(DamageError):  # reading its manifest says so
                objects = self._index(name).objects
            keys = list({each.key for each in objects} - set(read))
            with ThreadPoolExecutor(_THREADS) as pool:
                read |= zip(keys, pool.map(self._checksum, keys), strict=True)
            yield {each.name: found for each in objects if (found := read[each.key])}

    def bytes_freed(self, names: Sequence[str]) -> int:
        if not names:
            return 0
        kept = self._sizes_in(set(map(version_name, self.numbers())) - set(names))
        own = self._sizes_in(names, skip_damaged=True)
        return sum(size for key, size in own.items() if key not in kept)

    def repair(self) -> list[str]:
        """Drop damaged local copies, and make the head again, with no current version."""
        done, place = [], self._bucket.location(HEAD)
        try:
            self._head()
        except DamageError:
            numbers = [int(Path(key).stem[1:]) for key in self._bucket.listing(INDEXES)]
            if numbers and not self._is_whole(max(numbers)):  # a killed writer's, never committed
                numbers.remove(max(numbers))
            Turn(self._bucket, Head(versions=as_runs(numbers)), self._bucket.tag(HEAD)).commit()
            done.append(f"{place} lists the {len(numbers):,} versions again.")
            self._head()
        return done + self._copies.drop_damaged()

    def _is_whole(self, number: int) -> bool:
        found = self._bucket.get(_index_key(version_name(number)))
        with suppress(ValidationError):
            index = Index.model_validate_json(found[0] if found else b"")
            return all(self._bucket.tag(each.key) for each in index.objects)
        return False

    @property
    def _writing(self) -> Turn:
        assert self._turn is not None, "the lock is not held"
        return self._turn

    def _head(self) -> Head:
        head, exists = (self._turn.head, True) if self._turn else read_head(self._bucket)
        if exists and head.epoch != self._epoch:
            self._epoch, self._indexes = head.epoch, {}
            self._copies.keep_only(head.epoch)
        return head

    def _index(self, version: str) -> Index:
        if not self._epoch:
            self._head()
        if version not in self._indexes:
            found = self._bucket.get(key := _index_key(version))
            try:
                index = Index.model_validate_json(found[0] if found else b"")
            except ValidationError:
                raise DamageError(
                    f"{self._bucket.location(key)} is {'damaged' if found else 'missing'}. Restore "
                    "it from a backup, or make another version current and remove this one with gc."
                ) from None
            check_format(self._bucket.location(key), index.format_version, 1)
            self._indexes[version] = index
        return self._indexes[version]

    def _upload(self, number: int, folder: Path, files: Records, *like: int) -> Index:
        """Write a version's index. A file that one of the versions ``like`` holds is not sent."""
        known: dict[str, list[Stored]] = {}
        for other in like:
            with suppress(DamageError):
                for each in self._index(version_name(other)).objects:
                    known.setdefault(each.sha256, []).append(each)
        objects, new = list[Stored](), []
        for name, record in sorted(files.items()):
            place = _ROWS if name.startswith("data/") else _OTHERS
            used = {each.key for each in objects} if place == _ROWS else ()
            keys = (s.key for s in known.get(record.sha256, ()) if s.key.startswith(place))
            if (key := next((k for k in keys if k not in used), None)) is None:
                new.append((key := f"{place}/{token()}{Path(name).suffix}", folder / name))
            objects.append(Stored(name=name, key=key, bytes=record.bytes, sha256=record.sha256))
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(lambda pair: self._bucket.put(*pair), new))
        index = Index(files=self._data_urls(objects), objects=objects)
        version = version_name(number)
        self._writing.put(_index_key(version), index.model_dump_json().encode() + b"\n")
        self._indexes[version] = index
        return index

    def _data_urls(self, objects: Sequence[Stored]) -> list[str]:
        return [self._bucket.location(s.key) for s in objects if s.name.startswith("data/")]

    def _remove_unused(self) -> None:
        """Remove the objects of removed versions, and what killed writers left."""
        present = [key for f in (INDEXES, _ROWS, _OTHERS) for key in self._bucket.listing(f)]
        # After the listing, so that it cannot include the uploads of a writer who has taken over.
        self._writing.commit()
        names = list(map(version_name, self.numbers()))
        used = {*self._sizes_in(names), *map(_index_key, names)}
        # An index beyond the last version is left, since the next writer will use its name again.
        used.add(_index_key(version_name(max(self.numbers(), default=0) + 1)))
        self._bucket.delete([key for key in present if key not in used])

    def _sizes_in(self, versions: Iterable[str], skip_damaged: bool = False) -> dict[str, int]:
        def objects(version: str) -> list[Stored]:
            with suppress(*[DamageError] * skip_damaged):
                return self._index(version).objects
            return []

        with ThreadPoolExecutor(_THREADS) as pool:
            return {s.key: s.bytes for found in pool.map(objects, versions) for s in found}

    def _checksum(self, key: str) -> FileRecord | None:
        digest, size = hashlib.sha256(), 0
        try:
            for chunk in self._bucket.chunks(key):
                digest.update(chunk)
                size += len(chunk)
        except FileNotFoundError:
            return None
        return FileRecord(bytes=size, sha256=digest.hexdigest())

    def _follow_with_delta_log(self) -> None:
        """The change is committed by now, so a fault here is left for the next writer to mend."""
        head = self._writing.head
        if head.version is None or head.version == head.in_delta_log:
            return
        try:
            parts = self._index(version_name(head.version)).within("data")
            write_delta_log(self._bucket, {each.key: each.bytes for each in parts})
            self._writing.commit(in_delta_log=head.version)
        except (OSError, InputError) as error:
            log.warning("%s The next command that writes will update the Delta log.", error)


def _split(name: str) -> tuple[str, str]:
    """Return the version that a name is in, or "" if it is in none, and the rest of the name."""
    first, _, rest = name.partition("/")
    return (first, rest) if first[:1] == "v" and first[1:].isdigit() else ("", name)


def _index_key(version: str) -> str:
    return f"{INDEXES}/{version}.json"
