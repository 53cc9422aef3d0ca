"""Local files: checksums, hard links, and writes that survive a crash."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from latentab.feature_store.manifest import FileRecord

Inode = tuple[int, int]


def describe(path: Path) -> FileRecord:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return FileRecord(bytes=path.stat().st_size, sha256=digest)


def files_in(folder: Path) -> dict[str, Path]:
    """Return every file at any depth, by its name relative to the folder."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_whole(path: Path, content: bytes) -> None:
    """Write so that readers see the old content or the new. Only one writer may call it at once."""
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content)
    sync(draft)
    draft.replace(path)


def share(source: Path, target: Path) -> None:
    """Give a file a second name with a hard link, or copy it where that is not possible."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def share_folder(source: Path, target: Path) -> None:
    """``share`` every file of a folder, keeping its subfolders."""
    for name, path in files_in(source).items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        share(path, target / name)


def describe_all(folder: Path, known: Mapping[Inode, FileRecord]) -> dict[str, FileRecord]:
    """Describe every file in a folder. One that is a hard link to a ``known`` one is not read."""
    return {
        name: known.get(inode(path)) or describe(path) for name, path in files_in(folder).items()
    }


def inode(path: Path) -> Inode:
    status = path.stat()
    return status.st_dev, status.st_ino
