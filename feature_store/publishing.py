"""Turning a staged folder into a version, whole or not at all."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from tempfile import TemporaryDirectory

from latentab import formats
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.files import Inode, describe, describe_all, inode, share_folder
from latentab.feature_store.layout import MANIFEST, SUITE, FeatureSet, Version, VersionFolder
from latentab.feature_store.manifest import (
    Description,
    FileRecord,
    Manifest,
    TrackingRecord,
)
from latentab.feature_store.state import remember_move

NO_VERSION = 0


class ConflictError(OSError):
    """The feature set changed while a new version was being made from it."""


def publish(
    feature_set: FeatureSet,
    staged: VersionFolder,
    description: Description,
    tracking: TrackingRecord,
    *,
    promote: bool = True,
    replaces: int | None = None,
    checked: Sequence[Version] = (),
    restores_encoder: bool = False,
) -> int:
    """Add the staged files to the store as the next version, and return its number.

    A feature set that has no validation suite gets the one that a run has staged.

    Args:
        promote: Whether the new version becomes the current one.
        replaces: The version that must still be current, or ``NO_VERSION`` if there must be none.
            If another is, nothing is published and ``ConflictError`` is raised. So it is if
            entities were deleted meanwhile.
        checked: Versions whose checksums are known to be right. The new one may share their files.
        restores_encoder: Whether this goes back to an earlier encoder.
    """
    storage = feature_set.storage
    files = describe_all(staged.path, known_checksums(*checked))
    with storage.lock():
        current = feature_set.current() or NO_VERSION
        if description.deleted != Deleted.of(feature_set).digest:
            raise ConflictError(
                f"entities of {feature_set.name!r} were deleted while this version was being made."
            )
        if replaces is not None and current != replaces:
            raise ConflictError(
                f"version {current} of {feature_set.name!r} was made current while this one was "
                "being made."
            )
        manifest = Manifest(
            format_version=formats.newest("manifest"),
            version=max(feature_set.numbers(), default=0) + 1,
            created_at=datetime.now(UTC).isoformat(timespec="seconds"),
            mlflow=tracking,
            files=files,
            **description.as_json(),
        )
        if promote:
            encoder = None if restores_encoder else manifest.encoder_version
            remember_move(feature_set, manifest.version, encoder)
        elif current:
            remember_move(feature_set, current, None)  # a killed writer may have claimed the number
        with TemporaryDirectory(dir=staged.path.parent) as scratch:
            share_folder(staged.path, (whole := VersionFolder(scratch)).path)
            like = [version.number for version in checked]
            storage.add(manifest.version, whole.path, with_manifest(whole, manifest), promote, like)
        suite = staged.validation / SUITE
        if description.made_by == "run" and suite.exists() and storage.read(SUITE) is None:
            storage.write(SUITE, suite.read_bytes())
    return manifest.version


def with_manifest(staged: VersionFolder, manifest: Manifest) -> dict[str, FileRecord]:
    """Write the manifest into the folder, and describe all of the folder's files."""
    (staged.path / MANIFEST).write_bytes(manifest.encode())
    return {**manifest.files, MANIFEST: describe(staged.path / MANIFEST)}


def known_checksums(*versions: Version) -> Mapping[Inode, FileRecord]:
    known = dict[Inode, FileRecord]()
    for version in versions:
        with suppress(FileNotFoundError):  # gc may have removed it
            folder = version.path
            known |= {inode(folder / name): own for name, own in version.manifest.files.items()}
    return known
