"""Checking versions against their manifests, and removing old ones."""

import shutil
from collections import Counter
from collections.abc import Sequence
from typing import Any

from latentab.errors import InputError
from latentab.feature_store.files import describe, sync
from latentab.feature_store.layout import MANIFEST, FeatureSet, VersionFolder
from latentab.feature_store.state import TRASH, State, locked


def verify(feature_set: FeatureSet, numbers: Sequence[int]) -> list[str]:
    """What is wrong with these versions and the link. A file that they share is read once."""
    problems: list[str] = []
    read: dict[int, dict[str, Any]] = {}
    for number in numbers:
        version = feature_set.folder(number)
        try:
            found = _damage(version, read)
        except (OSError, KeyError, ValueError) as error:
            found = [f"{MANIFEST} or a file that it lists cannot be read ({error})"]
        if version.path.exists():  # gc may have run meanwhile
            problems += [f"{version.path}: {problem}" for problem in found]
    link = feature_set.link
    if link.is_symlink() != link.exists():
        problems.append(f"{link} is not a link to a version's data")
    return problems


def collect_garbage(feature_set: FeatureSet, keep: int, dry_run: bool = False) -> dict[str, Any]:
    """Keep the last ``keep`` versions, the current one and those that are pinned."""
    if keep < 1:  # the latest also holds the count, so that no number is used twice
        raise InputError(f"--keep must be at least 1, got {keep}.")
    with locked(feature_set):
        numbers = feature_set.numbers()
        spared = {*numbers[-keep:], feature_set.current(), *State.of(feature_set).pinned}
        doomed = [number for number in numbers if number not in spared]
        freed = _bytes_held_only_by([feature_set.folder(number) for number in doomed])
        for number in [] if dry_run else doomed:
            feature_set.report(number).unlink(missing_ok=True)
            trash = feature_set.folder(number).path.rename(feature_set.path / TRASH)
            sync(feature_set.path)
            shutil.rmtree(trash)
    kept = [number for number in numbers if number in spared]
    return {"removed": doomed, "kept": kept, "bytes": freed, "dry_run": dry_run}


def _damage(version: VersionFolder, read: dict[int, dict[str, Any]]) -> list[str]:
    listed, problems = version.manifest()["files"], []
    files = (path for path in version.path.rglob("*") if path.is_file())
    present = {path.relative_to(version.path).as_posix(): path for path in files}
    for name in sorted({*listed, *present} - {MANIFEST}):
        if name not in present:
            problems.append(f"{name} is missing")
        elif name not in listed:
            problems.append(f"{name} is not in the manifest")
        else:
            if (inode := present[name].stat().st_ino) not in read:
                read[inode] = describe(present[name])
            if read[inode] != listed[name]:
                problems.append(f"{name} has changed")
    return problems


def _bytes_held_only_by(versions: Sequence[VersionFolder]) -> int:
    paths = (path for version in versions for path in version.path.rglob("*") if path.is_file())
    links = Counter((s.st_ino, s.st_nlink, s.st_size) for s in (path.stat() for path in paths))
    return sum(size for (_, n_links, size), n_here in links.items() if n_here == n_links)
