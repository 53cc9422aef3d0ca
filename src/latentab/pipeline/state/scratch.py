"""Scratch folders under ``HOME/work``, and the removal of those that killed processes left."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from latentab.base.errors import InputError, is_disk_full


@contextmanager
def scratch_folder(home: Path, resumable: str | None = None) -> Iterator[Path]:
    """Yield a folder that is removed on leaving.

    Its owner holds a lock inside it, so that others can tell an abandoned folder from a live one.

    Args:
        resumable: A feature set's name. The folder is then kept after a crash or an unexpected
            error, for the next run to continue from. The caller must have that feature set's turn.
    """
    root = home / "work"
    folder = root / (f"{resumable}@run" if resumable else unique_name())
    root.mkdir(parents=True, exist_ok=True)
    lock, keep = FileLock(folder / ".lock", thread_local=False), False
    with FileLock(root / ".lock"):
        _clear(root)
        folder.mkdir(exist_ok=True)
        lock.acquire()
    try:
        yield folder
    except BaseException as error:
        keep = bool(resumable) and not isinstance(error, InputError) and not is_disk_full(error)
        raise
    finally:
        if not keep:
            discard(folder)
        lock.release()


def clear_abandoned(home: Path, name: str) -> None:
    """Remove abandoned folders, including the one that this feature set could have resumed from."""
    if (root := home / "work").exists():
        with FileLock(root / ".lock"):
            _clear(root, name)


def discard(folder: Path) -> None:
    """Remove a folder. It is renamed first, so that no run resumes from a half-removed one."""
    with suppress(OSError):
        folder = folder.rename(folder.with_name(unique_name()))
    shutil.rmtree(folder, ignore_errors=True)


def unique_name() -> str:
    return uuid.uuid4().hex[:12]


def _clear(root: Path, name: str = "") -> None:
    for folder in list(root.iterdir()):
        if folder.is_dir() and folder.name.rpartition("@")[0] in ("", name):
            with suppress(Timeout, FileNotFoundError), FileLock(folder / ".lock", blocking=False):
                discard(folder)
