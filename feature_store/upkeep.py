"""Checking versions against their manifests, and removing old ones."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from latentab.errors import InputError
from latentab.feature_store.layout import MANIFEST, FeatureSet
from latentab.feature_store.manifest import FileRecord
from latentab.feature_store.state import State


def verify(feature_set: FeatureSet, numbers: Sequence[int]) -> list[str]:
    """Return what is wrong with these versions and with the link to the current one."""
    storage, problems = feature_set.storage, []
    versions = [feature_set.version(number) for number in numbers]
    checksums = storage.checksums([version.name for version in versions])
    for version, present in zip(versions, checksums, strict=True):
        try:
            found = list(_differences(version.manifest.files, present))
        except (OSError, InputError) as error:
            found = [f"{MANIFEST} cannot be read: {error}"]
        if found and version.number in feature_set.numbers():  # gc may have run meanwhile
            problems += [f"{version.path}: {problem}" for problem in found]
    return problems + storage.problems()


def collect_garbage(feature_set: FeatureSet, keep: int, dry_run: bool = False) -> dict[str, Any]:
    """Remove all but the last ``keep`` versions, the current one and those that are pinned."""
    if keep < 1:  # the next number is counted from the latest, and none may be used twice
        raise InputError(f"--keep must be at least 1, got {keep}.")
    storage = feature_set.storage
    with storage.lock():
        numbers = feature_set.numbers()
        spared = {*numbers[-keep:], feature_set.current(), *State.of(feature_set).pinned}
        unwanted = [feature_set.version(number) for number in numbers if number not in spared]
        freed = storage.bytes_freed([version.name for version in unwanted])
        for version in [] if dry_run else unwanted:
            storage.remove(version.report)
            storage.remove(version.name)
    return {
        "removed": [version.number for version in unwanted],
        "kept": [number for number in numbers if number in spared],
        "bytes": freed,
        "dry_run": dry_run,
    }


def _differences(
    listed: Mapping[str, FileRecord], present: Mapping[str, FileRecord]
) -> Iterator[str]:
    for name in sorted({*listed, *present} - {MANIFEST}):
        if name not in present:
            yield f"{name} is missing"
        elif name not in listed:
            yield f"{name} is not in the manifest"
        elif present[name] != listed[name]:
            yield f"{name} has changed"
