"""Turning a staged folder into a version, whole or not at all."""

import hashlib
import json
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from latentab.feature_store.layout import (
    FORMAT_VERSION,
    MANIFEST,
    FeatureSet,
    Manifest,
    VersionFolder,
)


class ConflictError(RuntimeError):
    """Another writer moved ``current`` first."""


def publish(
    feature_set: FeatureSet,
    staged: VersionFolder,
    details: Manifest,
    *,
    promote: bool = True,
    first_suite: Path | None = None,
    replaces: int | None = None,
) -> int:
    """Number the staged folder, move it into the store and return its number.

    One rename makes the version visible and another moves ``current``, so a crash at any point
    leaves either the old version current or the new one. ``first_suite`` becomes the feature
    set's suite if it has none. ``replaces`` is the version that must still be current.
    """
    files = {
        path.relative_to(staged.path).as_posix(): _describe(path)
        for path in sorted(staged.path.rglob("*"))
        if path.is_file()
    }
    feature_set.path.mkdir(parents=True, exist_ok=True)
    with FileLock(feature_set.path / ".lock"):
        if replaces is not None and feature_set.current() != replaces:
            raise ConflictError(
                f"version {feature_set.current()} of {feature_set.path.name!r} became current "
                f"while this one was being made from version {replaces}. Run the command again."
            )
        number = max(feature_set.numbers(), default=0) + 1
        manifest = {
            "format_version": FORMAT_VERSION,
            "name": feature_set.path.name,
            "version": number,
            "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
            **details,
            "files": files,
        }
        (staged.path / MANIFEST).write_text(json.dumps(manifest, indent=1, allow_nan=False))
        # The store may be another file system than the staging area, and a copy is not atomic.
        incoming = feature_set.path / ".incoming"
        shutil.rmtree(incoming, ignore_errors=True)
        shutil.move(staged.path, incoming)
        for path in (*incoming.rglob("*"), incoming):
            if path.is_file():
                path.chmod(path.stat().st_mode & ~0o222)
            _sync(path)
        version = feature_set.folder(number)
        incoming.rename(version.path)
        _sync(feature_set.path)
        if first_suite and not feature_set.suite.exists():
            draft = shutil.copyfile(first_suite, feature_set.path / ".suite")
            _sync(draft)
            draft.replace(feature_set.suite)
        if promote:
            link = feature_set.path / ".current"
            link.unlink(missing_ok=True)
            link.symlink_to(version.data.relative_to(feature_set.path), target_is_directory=True)
            link.replace(feature_set.link)
        _sync(feature_set.path)
    return number


def _describe(path: Path) -> dict[str, object]:
    with path.open("rb") as file:
        return {
            "bytes": path.stat().st_size,
            "sha256": hashlib.file_digest(file, "sha256").hexdigest(),
        }


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
