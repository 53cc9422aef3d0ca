"""The operations on a feature set's files that the rest of the store is written against."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from latentab.feature_store.manifest import FileRecord


class Storage(Protocol):
    """Holds one feature set. Names are relative to it, such as ``v0001/manifest.json``.

    Every change is atomic: after a crash, a reader sees all of it or none of it. Callers hold
    ``lock`` while they change anything.
    """

    def lock(self) -> AbstractContextManager[None]:
        """Exclude other writers, and complete or clear what a killed one left."""

    def names(self) -> list[str]:
        """Return the files and folders at the top level."""

    def path(self, name: str) -> Path:
        """Return a local path at which a file or folder can be read."""

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file."""

    def remove(self, name: str) -> None:
        """Remove a file or folder, if it exists."""

    def add(self, name: str, folder: Path, extra: Mapping[str, bytes], make_current: bool) -> None:
        """Add a read-only copy of a local folder, with some extra files in it."""

    def current(self) -> str | None:
        """Return the name of the folder that readers are directed to."""

    def make_current(self, name: str) -> None:
        """Direct readers to this folder's data."""

    def checksums(self, names: Sequence[str]) -> Iterator[dict[str, FileRecord]]:
        """For each of these folders in turn, read its files and return their checksums."""

    def bytes_freed(self, names: Sequence[str]) -> int:
        """Return the space that removing these folders would free."""

    def problems(self) -> list[str]:
        """Return what is wrong with the storage itself, apart from the versions in it."""
