"""Storage in a bucket. docs/store.md gives its layout.

Every object has a name that is never used again, and versions share objects. A version's index
maps its file names to them. Only ``current.json`` makes an index count: see ``head.py``.
"""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from latentab.base.errors import DamageError, InputError, check_format
from latentab.feature_store.copies import Copies, Stored
from latentab.feature_store.delta_log import (
    CONVERTED,
    ROWS,
    converted_key,
    forget_delta_history,
    write_delta_log,
)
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
_OTHERS = "files"
SCRATCH = "scratch"
"""What a run and its Dask workers hand each other. One that is killed leaves its part there."""
_ABANDONED = timedelta(days=7)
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
        self._batch: ExitStack | None = None
        self._epoch, self._indexes = "", dict[str, Index]()

    @contextmanager
    def lock(self) -> Iterator[None]:
        with ExitStack() as own:
            if self._turn is None:
                (self._batch or own).enter_context(self._holding())
            yield

    @contextmanager
    def _holding(self) -> Iterator[None]:
        with taking_turn(self._bucket) as turn:
            self._turn = turn
            try:
                self._head()
                yield
                try:
                    self._follow_with_delta_log()
                except (OSError, InputError) as error:  # the change itself is committed by now
                    log.warning("%s The next command that writes will update the Delta log.", error)
            finally:
                self._turn = None

    def recover(self) -> None:
        if (head := self._head()).version != head.in_delta_log:
            with self.lock():
                pass

    @contextmanager
    def batching(self) -> Iterator[None]:
        """Taking the turn and ending it are two writes of the head, a second apart."""
        with ExitStack() as self._batch:
            try:
                yield
            finally:
                self._batch = None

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

    def listing(self, folder: str) -> list[str]:
        return list(self._bucket.listing(folder))

    def reader_options(self) -> dict[str, Any]:
        return self._bucket.polars_options()

    def read(self, name: str) -> bytes | None:
        version, inner = _split(name)
        keys = [s.key for s in self._index(version).within(inner)] if version else [name]
        return found[0] if keys and (found := self._bucket.get(keys[0])) else None

    def write(self, name: str, content: bytes) -> None:
        self._writing.put(name, content)

    def remove(self, names: Sequence[str]) -> None:
        gone = {int(name[1:]) for name in names if _split(name)[0]}
        left = as_runs(set(self.numbers()) - gone)
        self._writing.commit(versions=left) if gone else self._writing.prove()
        self._bucket.delete([name for name in names if not _split(name)[0]])
        if gone:
            self._remove_unused(_ABANDONED)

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

    def receive(self, versions: Iterable[tuple[int, Path, Records]], current: int | None) -> None:
        """Add a feature set's versions all at once, after reading every byte back.

        What an interrupted call has uploaded is not sent again.
        """
        begun, sent = self._bucket.listing(INDEXES), dict[int, Records]()
        for number, folder, files in versions:
            own = [number] * (_index_key(version_name(number)) in begun)
            self._upload(number, folder, files, *own, *[next(reversed(sent))] if sent else [])
            sent[number] = files
        names = list(map(version_name, sent))
        for name, files, found in zip(names, sent.values(), self.checksums(names), strict=True):
            if found != files:
                self._bucket.delete([_index_key(name)])
                raise OSError(f"{self.location(name)} did not arrive whole. Try again.")
        urls = self._index(version_name(current)).files if current else []
        self._writing.commit(versions=as_runs(sent), version=current, files=urls, in_delta_log=None)

    def sweep(self) -> list[str]:
        self._writing.commit(epoch=token())
        self._head()
        self._follow_with_delta_log()
        forget_delta_history(self._bucket)
        self._remove_unused(timedelta(0))
        return self._bucket.forget_earlier_versions(HEAD)

    def restore(self, name: str, intact: Path) -> None:
        version, inner = _split(name)
        self._bucket.put(self._index(version).within(inner)[0].key, intact)

    def current(self) -> int | None:
        return self._head().version

    def make_current(self, number: int) -> None:
        files = self._data_urls(self._index(version_name(number)).objects)
        self._writing.at_the_end.clear()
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
            place = ROWS if name.startswith("data/") else _OTHERS
            used = {each.key for each in objects} if place == ROWS else ()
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

    def _remove_unused(self, scratch_age: timedelta) -> None:
        """Remove the objects of removed versions, and what killed writers left."""
        folders, limit = (INDEXES, ROWS, CONVERTED, _OTHERS), datetime.now(UTC) - scratch_age
        present = [key for folder in folders for key in self._bucket.listing(folder)]
        scratch = self._bucket.listing(SCRATCH)
        present += [k for k in scratch if not scratch_age or scratch[k]["last_modified"] < limit]
        # After the listing, so that it cannot include the uploads of a writer who has taken over.
        self._writing.prove()
        names = list(map(version_name, self.numbers()))
        used = {*self._sizes_in(names), *map(_index_key, names)}
        used |= {converted_key(key) for key in used if key.startswith(ROWS)}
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
        head, later = self._writing.head, self._writing.at_the_end
        if head.version is None or head.version == later.get("in_delta_log", head.in_delta_log):
            return
        name = version_name(head.version)
        parts = self._index(name).within("data")
        write_delta_log(self._bucket, parts, lambda part: self.path(f"{name}/{part.name}"))
        later["in_delta_log"] = head.version


def _split(name: str) -> tuple[str, str]:
    """Return the version that a name is in, or "" if it is in none, and the rest of the name."""
    first, _, rest = name.partition("/")
    return (first, rest) if first[:1] == "v" and first[1:].isdigit() else ("", name)


def _index_key(version: str) -> str:
    return f"{INDEXES}/{version}.json"
