"""Local copies of a bucket's objects, laid out as versions, for the code that needs paths."""

import os
import shutil
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from latentab.base.errors import DamageError
from latentab.feature_store.files import describe, share, write_whole
from latentab.places.bucket import Bucket

# A version's copy stays if it is among the last that were used, or if a command may be using it.
_KEPT_VERSIONS, _KEPT_SECONDS = 3, 6 * 3600
_THREADS = 8


class Stored(BaseModel):
    """One file of a version, and the object that holds it."""

    name: str
    key: str
    bytes: int
    sha256: str


class Copies:
    """Holds each content once, under its checksum, and gives each version hard links to it."""

    def __init__(self, bucket: Bucket, folder: Path | None) -> None:
        """With no folder, the copies last only as long as this object."""
        self._bucket, self._given, self._epoch = bucket, folder, "new"

    def keep_only(self, epoch: str) -> None:
        """Drop what was copied before the last purge, even if another machine ran that."""
        self._epoch = epoch
        for other in self._given.glob("*") if self._given else ():
            if other.name != epoch:
                shutil.rmtree(other, ignore_errors=True)

    def folder(self, version: str, wanted: Sequence[Stored]) -> Path:
        """Return the folder of a version, with at least these of its files in it."""
        if not (folder := self._root / version).exists():
            self._evict()
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        if missing := [each for each in wanted if not (folder / each.name).exists()]:
            with ThreadPoolExecutor(_THREADS) as pool:
                list(pool.map(lambda each: self._fetch(each, folder), missing))
        return folder

    def adopt(self, version: str, staged: Path, objects: Sequence[Stored]) -> None:
        """Keep the files that were just uploaded, so that they need not be downloaded."""
        with suppress(OSError):
            folder = self.folder(version, [])
            for each in objects:
                self._link(staged / each.name, self._content(each))
                self._link(self._content(each), folder / each.name)

    def latest(self, key: str) -> Path:
        """Return the path of a fresh copy of an object that can change, or that may not exist."""
        (path := self._root / "other" / key).parent.mkdir(parents=True, exist_ok=True)
        found = self._bucket.get(key)
        write_whole(path, found[0]) if found else path.unlink(missing_ok=True)
        return path

    def drop_damaged(self) -> list[str]:
        damaged = [p for p in self._root.glob("contents/*") if describe(p).sha256 != p.name]
        for path in damaged:
            path.unlink()
        for folder in self._root.glob("v*"):
            shutil.rmtree(folder)
        return [f"{path}, a damaged local copy, is removed." for path in damaged]

    @property
    def _root(self) -> Path:
        return (self._given or Path(self._temporary.name)) / self._epoch

    @cached_property
    def _temporary(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="latentab-")

    def _content(self, stored: Stored) -> Path:
        return self._root / "contents" / stored.sha256

    def _fetch(self, stored: Stored, folder: Path) -> None:
        with suppress(FileNotFoundError):
            return self._link(self._content(stored), folder / stored.name)
        draft, cause = self._draft(), "has changed"
        try:
            try:
                self._bucket.download(stored.key, draft)
            except FileNotFoundError:
                cause = "is missing"
            if describe(draft).sha256 != stored.sha256:
                name = self._bucket.url.rpartition("/")[2]
                raise DamageError.of(self._bucket.location(stored.key), cause, name)
            self._link(draft, folder / stored.name)
            self._link(draft, self._content(stored))
        finally:
            draft.unlink(missing_ok=True)

    def _link(self, source: Path, target: Path) -> None:
        """Another process may be doing the same, so the target appears whole or not at all."""
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            share(source, draft := self._draft())
            draft.replace(target)
            draft.unlink(missing_ok=True)  # renaming onto a link to the same file does nothing

    def _draft(self) -> Path:
        (folder := self._root / "drafts").mkdir(parents=True, exist_ok=True)
        return folder / uuid.uuid4().hex

    def _evict(self) -> None:
        with suppress(FileNotFoundError):  # another process is evicting too
            old = time.time() - _KEPT_SECONDS
            used = sorted((path.stat().st_mtime, path) for path in self._root.glob("v*"))
            if unused := [path for when, path in used[:-_KEPT_VERSIONS] if when < old]:
                for folder in unused:
                    shutil.rmtree(folder)
                for path in (*self._root.glob("contents/*"), *self._root.glob("drafts/*")):
                    if (status := path.stat()).st_nlink == 1 and status.st_mtime < old:
                        path.unlink()
