"""Scratch folders for work in progress."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from latentab.errors import InputError, is_disk_full


@contextmanager
def scratch_folder(home: Path, resumable: str | None = None) -> Iterator[Path]:
    """A folder that is removed on leaving.

    Its owner holds a lock inside it, so that others can tell what a killed one left behind. With
    ``resumable``, a feature set's name, it outlives a crash or a fault for the next run to find.
    The caller must then have that feature set's turn.
    """
    root = home / "work"
    folder = root / (f"{resumable}@run" if resumable else uuid.uuid4().hex[:12])
    root.mkdir(parents=True, exist_ok=True)
    held, keep = FileLock(folder / ".lock", thread_local=False), False
    with FileLock(root / ".lock"):
        _clear(root)
        folder.mkdir(exist_ok=True)
        held.acquire()
    try:
        yield folder
    except BaseException as error:
        keep = bool(resumable) and not isinstance(error, InputError) and not is_disk_full(error)
        raise
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
        held.release()


@contextmanager
def turn_to_write(home: Path, name: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Runs and updates of one feature set go one at a time, so each builds on the one before."""
    (home / "work").mkdir(parents=True, exist_ok=True)
    lock = FileLock(home / "work" / f"{name}.turn", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def clear_abandoned(home: Path, name: str) -> None:
    """Also what a run of this feature set could have resumed from."""
    if (root := home / "work").exists():
        with FileLock(root / ".lock"):
            _clear(root, name)


def _clear(root: Path, name: str = "") -> None:
    for folder in root.iterdir():
        if folder.is_dir() and folder.name.rpartition("@")[0] in ("", name):
            with suppress(Timeout, FileNotFoundError), FileLock(folder / ".lock", blocking=False):
                shutil.rmtree(folder, ignore_errors=True)
