"""Feature sets, their versions, and the names of the files in each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from latentab.errors import InputError, did_you_mean
from latentab.feature_store.local import LocalStorage
from latentab.feature_store.manifest import Manifest
from latentab.feature_store.storage import Storage

MANIFEST, SUITE = "manifest.json", "suite.json"

_NAME = re.compile(r"\w[\w.-]{0,59}")
_VERSION = re.compile(r"v(\d{4,})")


class VersionFolder:
    """A local folder that is laid out as a version. It may hold only some of a version's files."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def data(self) -> Path:
        return self.path / "data"

    @property
    def parts(self) -> list[Path]:
        return sorted(self.data.glob("*.parquet"))

    @property
    def superseded(self) -> Path:
        """Rows as they were before a correction."""
        return self.path / "superseded"

    @property
    def superseded_parts(self) -> list[Path]:
        return sorted(self.superseded.glob("*.parquet"))

    @property
    def profile(self) -> Path:
        return self.path / "profile.json"

    @property
    def encoder(self) -> Path:
        return self.path / "encoder"

    @property
    def champion(self) -> Path:
        return self.path / "champion"

    @property
    def derived(self) -> Path:
        return self.path / "derived"

    @property
    def lookups(self) -> Path:
        return self.path / "lookups"

    @property
    def validation(self) -> Path:
        return self.path / "validation"

    @property
    def training_hashes(self) -> Path:
        return self.path / "training_rows.npy"

    @property
    def learned_keys(self) -> Path:
        """The ``_key`` of each row whose label was learned from. Format 1 has no such file."""
        return self.path / "learned_keys.npy"


class Version(VersionFolder):
    """A published version, which never changes."""

    def __init__(self, storage: Storage, number: int) -> None:
        self.storage, self.number, self.name = storage, number, f"v{number:04}"

    @cached_property
    def path(self) -> Path:  # type: ignore[override]
        return self.storage.path(self.name)

    @cached_property
    def manifest(self) -> Manifest:
        if (content := self.storage.read(f"{self.name}/{MANIFEST}")) is None:
            raise InputError(f"{self.path / MANIFEST} is missing.")
        return Manifest.parse(content, self.path / MANIFEST)

    @property
    def report(self) -> str:
        """The report's name in the storage. It is outside the version, so it can be made again."""
        return f"reports/{self.name}.html"


@dataclass(frozen=True)
class FeatureSet:
    name: str
    storage: Storage

    @classmethod
    def named(cls, home: Path, name: str) -> Self:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a feature set: use up to 60 letters, digits, '_', '-' and "
                "'.', starting with a letter or digit."
            )
        return cls(name, LocalStorage(home / "store" / name))

    @classmethod
    def existing(cls, home: Path, name: str) -> Self:
        found = cls.named(home, name)
        if not found.numbers():
            names = [other.name for other in cls.all_in(home)]
            raise InputError(f"no feature set {name!r} in {home}. {did_you_mean(name, names)}")
        return found

    @classmethod
    def all_in(cls, home: Path) -> Iterator[Self]:
        for path in sorted(home.glob("store/*/")):
            if _NAME.fullmatch(path.name) and (found := cls.named(home, path.name)).numbers():
                yield found

    def numbers(self) -> list[int]:
        matches = map(_VERSION.fullmatch, self.storage.names())
        return sorted(int(match[1]) for match in matches if match)

    def current(self) -> int | None:
        name = self.storage.current()
        return int(name[1:]) if name else None

    def version(self, number: int) -> Version:
        """Return a version without checking that it exists."""
        return Version(self.storage, number)

    def versions(self) -> list[Version]:
        return [self.version(number) for number in self.numbers()]

    def find(self, number: int | None) -> Version:
        """Return the given version, or the current one if ``number`` is None."""
        name, numbers = self.name, self.numbers()
        found = self.current() if number is None else number
        if found is None:
            raise InputError(
                f"{name!r} has no current version. Read its latest as {name}@{numbers[-1]}, or "
                "promote it."
            )
        if found not in numbers:
            listed = ", ".join(map(str, numbers[-10:]))
            raise InputError(f"{name!r} has no version {found}; its latest are {listed}.")
        return self.version(found)


def find_version(home: Path, reference: str) -> tuple[FeatureSet, Version]:
    match = re.fullmatch(r"([^@]*)(?:@(?:v?([0-9]{1,9})|current))?", reference)
    if not match:
        raise InputError(f"{reference!r} must be NAME or NAME@VERSION, as in bank@2.")
    feature_set = FeatureSet.existing(home, match[1])
    return feature_set, feature_set.find(int(match[2]) if match[2] else None)


def default_name(stem: str) -> str:
    """Return the legal name for a feature set that is closest to a file's name."""
    return re.sub(r"[^\w.-]+", "_", stem).strip("_.-")[:60] or "table"
