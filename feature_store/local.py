"""Storage in a local folder, with a symbolic link to the current version's data."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from latentab.feature_store.files import describe, files_in, share_folder, sync, write_whole
from latentab.feature_store.manifest import FileRecord

_INCOMING, _TRASH, _LINK, _NEXT_LINK = ".incoming", ".trash", "current", ".current"


@dataclass(frozen=True)
class LocalStorage:
    """Implements ``Storage``, whose methods say what each of these does."""

    root: Path

    @contextmanager
    def lock(self) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / ".lock"):
            for name in (_INCOMING, _TRASH):
                shutil.rmtree(self.root / name, ignore_errors=True)
            self._finish_move()
            yield

    def names(self) -> list[str]:
        return [path.name for path in self.root.glob("*")]

    def path(self, name: str) -> Path:
        return self.root / name

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self.path(name).read_bytes()
        return None

    def write(self, name: str, content: bytes) -> None:
        self.path(name).parent.mkdir(exist_ok=True)
        write_whole(self.path(name), content)

    def remove(self, name: str) -> None:
        if not self.path(name).is_dir():
            self.path(name).unlink(missing_ok=True)
            return
        trash = self.path(name).rename(self.root / _TRASH)
        sync(self.root)
        shutil.rmtree(trash)

    def add(self, name: str, folder: Path, extra: Mapping[str, bytes], make_current: bool) -> None:
        """One rename makes the folder visible, and a second one moves the link."""
        incoming = self.root / _INCOMING
        share_folder(folder, incoming)
        for file, content in extra.items():
            (incoming / file).write_bytes(content)
        for path in (*incoming.rglob("*"), incoming):
            if path.is_file():
                path.chmod(path.stat().st_mode & ~0o222)
            sync(path)
        if make_current:
            self._begin_move(name)
        incoming.rename(self.path(name))
        sync(self.root)
        self._finish_move()

    def current(self) -> str | None:
        link = self.root / _LINK
        return link.readlink().parent.name if link.is_symlink() else None

    def make_current(self, name: str) -> None:
        self._begin_move(name)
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

    def problems(self) -> list[str]:
        link = self.root / _LINK
        broken = link.is_symlink() != link.exists()
        return [f"{link} is not a link to a version's data"] if broken else []

    def _begin_move(self, name: str) -> None:
        """Make the next link. Once its target exists, the move happens even after a crash."""
        (self.root / _NEXT_LINK).symlink_to(Path(name, "data"), target_is_directory=True)
        sync(self.root)

    def _finish_move(self) -> None:
        link = self.root / _NEXT_LINK
        if link.exists():
            link.replace(self.root / _LINK)
            sync(self.root)
        else:
            link.unlink(missing_ok=True)
