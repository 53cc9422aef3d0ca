"""The operations on a feature set's files that the rest of the store is written against."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from latentab.feature_store.manifest import FileRecord

Records = Mapping[str, FileRecord]


class Storage(Protocol):
    """Holds one feature set. Names are relative to it, such as ``v0001/manifest.json``.

    Every change is atomic: after a crash, a reader sees all of it or none of it. Callers hold
    ``lock`` while they change anything.
    """

    def lock(self) -> AbstractContextManager[None]:
        """Exclude other writers, and complete or clear what a killed one left."""

    def recover(self) -> None:
        """Complete what a killed writer left half done. It needs no ``lock``."""

    def batching(self) -> AbstractContextManager[object]:
        """Say that the block takes the ``lock`` several times, so that it may be kept between."""

    def numbers(self) -> list[int]:
        """Return the numbers of the versions, in order."""

    def location(self, name: str) -> str:
        """Return the path or URL by which a user finds a file or folder."""

    def path(self, name: str) -> Path:
        """Return a local path at which a file or folder can be read."""

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size of each Parquet file in a version's subfolder, by name and in order."""

    def reader_options(self) -> dict[str, Any]:
        """Return the arguments with which polars reads a ``location``."""

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file that is outside the versions."""

    def remove(self, names: Sequence[str]) -> None:
        """Remove those of these versions and other files that exist, and free their space."""

    def add(
        self, number: int, folder: Path, files: Records, make_current: bool, like: Sequence[int]
    ) -> None:
        """Add a read-only copy of a local folder, which holds ``files``, as a version.

        It may share files with the versions ``like``.
        """

    def replace(self, number: int, folder: Path, files: Records) -> None:
        """As ``add``, in the place of a version. What only the old one held may need ``sweep``."""

    def sweep(self) -> list[str]:
        """Remove everything that no version holds, and any copies of it. Describe what stays."""

    def restore(self, name: str, intact: Path) -> None:
        """Put a copy of a local file in the place of a version's damaged or missing one."""

    def current(self) -> int | None:
        """Return the version that readers are directed to."""

    def make_current(self, number: int) -> None:
        """Direct readers to this version's data."""

    def checksums(self, names: Sequence[str]) -> Iterator[dict[str, FileRecord]]:
        """For each of these versions in turn, read its files and return their checksums."""

    def bytes_freed(self, names: Sequence[str]) -> int:
        """Return the space that removing these versions would free."""

    def repair(self) -> list[str]:
        """Mend the storage's own records, and say what was done. It needs no ``lock``."""


def version_name(number: int) -> str:
    return f"v{number:04}"
