"""Storage in a local folder, with a symbolic link to the current version's data."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from latentab.base.errors import DamageError
from latentab.feature_store.files import describe, files_in, share_folder, sync, write_whole
from latentab.feature_store.manifest import FileRecord
from latentab.feature_store.storage import Records, version_name

_INCOMING, _TRASH, _LINK, _NEXT_LINK = ".incoming", ".trash", "current", ".current"
_REPLACING = ".replacing"
MOVED = "moved.json"
"""All that is left of a feature set that was moved to a bucket. It says where to."""
_VERSIONS = re.compile(r"^v(\d{4,})$", re.MULTILINE)


@dataclass(frozen=True)
class LocalStorage:
    """Implements ``Storage``, whose methods say what each of these does."""

    root: Path

    @contextmanager
    def lock(self) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / ".lock"):
            if (self.root / MOVED).exists():
                raise OSError(f"{self.root} has just been moved to a bucket. Try again.")
            for name in (_INCOMING, _TRASH):
                shutil.rmtree(self.root / name, ignore_errors=True)
            self._finish_replacing()
            self._finish_move()
            yield

    def recover(self) -> None:
        if self.numbers():
            with self.lock():
                pass

    def batching(self) -> AbstractContextManager[object]:
        return nullcontext()

    def numbers(self) -> list[int]:
        with suppress(FileNotFoundError, NotADirectoryError):
            # With tens of thousands of versions, pathlib would take ten times as long.
            return sorted(map(int, _VERSIONS.findall("\n".join(os.listdir(self.root)))))  # noqa: PTH208
        return []

    def location(self, name: str) -> str:
        return str(self.path(name))

    def path(self, name: str) -> Path:
        return self.root / name

    def sizes(self, folder: str) -> dict[str, int]:
        return {p.name: p.stat().st_size for p in sorted(self.path(folder).glob("*.parquet"))}

    def reader_options(self) -> dict[str, Any]:
        return {}

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self.path(name).read_bytes()
        return None

    def write(self, name: str, content: bytes) -> None:
        self.path(name).parent.mkdir(exist_ok=True)
        write_whole(self.path(name), content)

    def remove(self, names: Sequence[str]) -> None:
        for path in map(self.path, names):
            self._discard(path) if path.is_dir() else path.unlink(missing_ok=True)

    def add(
        self, number: int, folder: Path, files: Records, make_current: bool, like: Sequence[int]
    ) -> None:
        """One rename makes the folder visible, and a second one moves the link."""
        incoming = self._take_in(folder)
        if make_current:
            self._begin_move(number)
        incoming.rename(self.path(version_name(number)))
        sync(self.root)
        self._finish_move()

    def replace(self, number: int, folder: Path, files: Records) -> None:
        """Once the new folder is in ``.replacing``, the swap happens even after a crash."""
        (self.root / _REPLACING).mkdir(exist_ok=True)
        self._take_in(folder).rename(self.root / _REPLACING / version_name(number))
        sync(self.root / _REPLACING)
        self._finish_replacing()

    def sweep(self) -> list[str]:
        """A killed write leaves a hidden draft. Everything else goes when the lock is taken."""
        for pattern in (".*.json", "reports/.*", "scores/.*"):
            for draft in self.root.glob(pattern):
                draft.unlink()
        return []

    def restore(self, name: str, intact: Path) -> None:
        (incoming := self.root / _INCOMING).mkdir(exist_ok=True)
        (copy := shutil.copyfile(intact, incoming / "file")).chmod(0o444)
        sync(copy)
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        copy.replace(self.path(name))
        incoming.rmdir()

    def current(self) -> int | None:
        pending, link = self.root / _NEXT_LINK, self.root / _LINK
        first = None
        with suppress(OSError):  # a first version is there a moment before its link
            first = pending.readlink() if pending.exists() else None
        if link.exists() and not link.is_symlink():
            raise DamageError(
                f"{link} should be a symbolic link to a version's data. A copy that follows links, "
                f"such as 'cp -rL', does this. 'latentab verify {self.root.name} --repair' makes "
                "it a link again."
            )
        target = link.readlink() if link.is_symlink() else first
        if target is None or not (found := _VERSIONS.fullmatch(target.parent.name)):
            return None
        return int(found[1])

    def make_current(self, number: int) -> None:
        self._begin_move(number)
        self._finish_move()

    def checksums(self, names: Sequence[str]) -> Iterator[dict[str, FileRecord]]:
        """A file that several folders share is read once."""
        by_inode: dict[int, FileRecord] = {}
        for name in names:
            found = {}
            for relative, path in files_in(self.path(name)).items():
                with suppress(FileNotFoundError):  # gc may be removing the folder
                    if (inode := path.stat().st_ino) not in by_inode:
                        by_inode[inode] = describe(path)
                    found[relative] = by_inode[inode]
            yield found

    def bytes_freed(self, names: Sequence[str]) -> int:
        """A file counts only if all of its hard links are in these folders."""
        found = (path.stat() for name in names for path in files_in(self.path(name)).values())
        links = Counter((status.st_ino, status.st_nlink, status.st_size) for status in found)
        return sum(size for (_, n_links, size), n_here in links.items() if n_here == n_links)

    def repair(self) -> list[str]:
        """Replace a copy of the current version's data with a link to that data."""
        link = self.root / _LINK
        with FileLock(self.root / ".lock"):
            if link.is_symlink() or not link.exists():
                return []
            shutil.rmtree(self.root / _TRASH, ignore_errors=True)
            # No two versions have a file name in common.
            names = set(files_in(link)) if link.is_dir() else None
            for number in reversed(self.numbers()):
                if names == set(self.sizes(f"{version_name(number)}/data")):
                    self._discard(link)
                    self.make_current(number)
                    return [f"{link} is a link to version {number} again."]
        raise DamageError(
            f"{link} is not a link, and is not a copy of any version's data. Move it out of the "
            "store, and repair again."
        )

    def _take_in(self, folder: Path) -> Path:
        share_folder(folder, incoming := self.root / _INCOMING)
        for path in (*incoming.rglob("*"), incoming):
            if path.is_file():
                path.chmod(path.stat().st_mode & ~0o222)
            sync(path)
        return incoming

    def _discard(self, folder: Path) -> None:
        trash = folder.rename(self.root / _TRASH)
        sync(self.root)
        shutil.rmtree(trash)

    def _finish_replacing(self) -> None:
        if not (waiting := self.root / _REPLACING).exists():
            return
        for folder in waiting.iterdir():
            with suppress(FileNotFoundError):
                self.path(folder.name).rename(self.root / _TRASH)
            folder.rename(self.path(folder.name))
            sync(self.root)
            shutil.rmtree(self.root / _TRASH, ignore_errors=True)
        waiting.rmdir()

    def _begin_move(self, number: int) -> None:
        """Make the next link. Once its target exists, the move happens even after a crash."""
        target = Path(version_name(number), "data")
        (self.root / _NEXT_LINK).symlink_to(target, target_is_directory=True)
        sync(self.root)

    def _finish_move(self) -> None:
        link = self.root / _NEXT_LINK
        if link.exists():
            link.replace(self.root / _LINK)
            sync(self.root)
        else:
            link.unlink(missing_ok=True)
