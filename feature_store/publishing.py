"""Turning a staged folder into a version, whole or not at all."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from latentab.feature_store.files import describe, files_in
from latentab.feature_store.layout import MANIFEST, SUITE, FeatureSet, Version, VersionFolder
from latentab.feature_store.manifest import (
    FORMAT_VERSION,
    Description,
    FileRecord,
    Manifest,
    TrackingRecord,
)
from latentab.feature_store.state import remember_replacement

NO_VERSION = 0


class ConflictError(OSError):
    """The current version changed while a new one was being made from it."""


def publish(
    feature_set: FeatureSet,
    staged: VersionFolder,
    description: Description,
    tracking: TrackingRecord,
    *,
    promote: bool = True,
    replaces: int | None = None,
) -> int:
    """Add the staged files to the store as the next version, and return its number.

    A feature set that has no validation suite gets the one that a run has staged.

    Args:
        promote: Whether the new version becomes the current one.
        replaces: The version that must still be current, or ``NO_VERSION`` if there must be none.
            If another is, nothing is published and ``ConflictError`` is raised.
    """
    storage = feature_set.storage
    known = _known_checksums(feature_set.version(replaces)) if replaces else {}
    files = {
        name: known.get(_inode(path)) or describe(path)
        for name, path in files_in(staged.path).items()
    }
    with storage.lock():
        if replaces is not None and (current := feature_set.current() or NO_VERSION) != replaces:
            raise ConflictError(
                f"version {current} of {feature_set.name!r} was made current while this one was "
                "being made."
            )
        version = feature_set.version(max(feature_set.numbers(), default=0) + 1)
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            version=version.number,
            created_at=datetime.now(UTC).isoformat(timespec="seconds"),
            mlflow=tracking,
            files=files,
            **description.as_json(),
        )
        if promote:
            remember_replacement(feature_set, version.number)
        storage.add(version.name, staged.path, {MANIFEST: manifest.encode()}, promote)
        suite = staged.validation / SUITE
        if description.made_by == "run" and suite.exists() and storage.read(SUITE) is None:
            storage.write(SUITE, suite.read_bytes())
    return version.number


def _known_checksums(base: Version) -> dict[tuple[int, int], FileRecord]:
    """A file that is shared with the base version keeps its checksum. That saves reading it, and
    if it has been damaged, ``verify`` still notices."""
    with suppress(FileNotFoundError):
        if base.path.exists():
            return {_inode(base.path / name): found for name, found in base.manifest.files.items()}
    return {}


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
