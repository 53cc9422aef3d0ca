"""Turning a staged folder into a version, whole or not at all."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from latentab.feature_store.files import describe, sync, write_whole
from latentab.feature_store.layout import (
    FORMAT_VERSION,
    MANIFEST,
    FeatureSet,
    Manifest,
    VersionFolder,
)
from latentab.feature_store.state import INCOMING, begin_move, finish_move, locked


class ConflictError(OSError):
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
    known = _descriptions(feature_set.folder(replaces)) if replaces else {}
    files = {
        path.relative_to(staged.path).as_posix(): known.get(_identity(path)) or describe(path)
        for path in sorted(staged.path.rglob("*"))
        if path.is_file()
    }
    suite = first_suite and first_suite.read_bytes()
    with locked(feature_set):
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
        incoming = feature_set.path / INCOMING
        shutil.move(staged.path, incoming)
        for path in (*incoming.rglob("*"), incoming):
            if path.is_file():
                path.chmod(path.stat().st_mode & ~0o222)
            sync(path)
        if promote:
            begin_move(feature_set, number)
        incoming.rename(feature_set.folder(number).path)
        sync(feature_set.path)
        if suite and not feature_set.suite.exists():
            write_whole(feature_set.suite, suite)
        finish_move(feature_set)
    return number


def _descriptions(base: VersionFolder) -> dict[tuple[int, int], Any]:
    """A shared file keeps its checksum: that saves reading it, and damage is not blessed."""
    if not base.path.exists():
        return {}
    return {_identity(base.path / name): found for name, found in base.manifest()["files"].items()}


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
