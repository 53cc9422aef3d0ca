"""Checksums, and writes that survive a crash."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import Any


def describe(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"bytes": path.stat().st_size, "sha256": digest}


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_whole(path: Path, content: bytes) -> None:
    """Readers see the old content or the new. One writer at a time."""
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content)
    sync(draft)
    draft.replace(path)


def share(published: str | Path, staged: str | Path) -> None:
    """A hard link, or a copy where the file system has none."""
    try:
        os.link(published, staged)
    except OSError:
        shutil.copyfile(published, staged)
