"""Scratch folders for work in progress."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def scratch_folder(home: Path) -> Iterator[Path]:
    """A folder with a unique name, removed on leaving.

    Its owner holds a lock inside it, so that the next run can tell what a killed one left behind.
    """
    root = home / "work"
    folder = root / uuid.uuid4().hex[:12]
    root.mkdir(parents=True, exist_ok=True)
    held = FileLock(folder / ".lock", thread_local=False)
    with FileLock(root / ".lock"):
        for lock in root.glob("*/.lock"):
            with suppress(Timeout, FileNotFoundError), FileLock(lock, blocking=False):
                shutil.rmtree(lock.parent, ignore_errors=True)
        folder.mkdir()
        held.acquire()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        held.release()
