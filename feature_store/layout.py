"""Feature sets, their versions, and the names of the files in each."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from latentab.base.errors import DamageError, InputError, did_you_mean
from latentab.feature_store.files import describe
from latentab.feature_store.manifest import MANIFEST_WAY_BACK, Manifest
from latentab.feature_store.state import last_known_current
from latentab.feature_store.storage import Storage, version_name
from latentab.feature_store.stores import Store

MANIFEST, SUITE = "manifest.json", "suite.json"

_NAME = re.compile(r"\w[\w.-]{0,59}")


class VersionFolder:
    """A local folder that is laid out as a version. It may hold only some of a version's files."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)

    def file(self, name: str) -> Path:
        return self.path / name

    @property
    def data(self) -> Path:
        return self.file("data")

    @property
    def parts(self) -> list[Path]:
        return sorted(self.data.glob("*.parquet"))

    @property
    def superseded(self) -> Path:
        """Rows as they were before a correction."""
        return self.file("superseded")

    @property
    def superseded_parts(self) -> list[Path]:
        return sorted(self.superseded.glob("*.parquet"))

    @property
    def profile(self) -> Path:
        return self.file("profile.json")

    @property
    def explanation(self) -> Path:
        """What the run found of its champion."""
        return self.file("explanation.json")

    @property
    def encoder(self) -> Path:
        return self.file("encoder")

    @property
    def champion(self) -> Path:
        return self.file("champion")

    @property
    def derived(self) -> Path:
        return self.file("derived")

    @property
    def derivation(self) -> Path:
        return self.derived / "derivation.json"

    @property
    def inputs(self) -> Path:
        """The pinned logs and side tables."""
        return self.file("inputs")

    @property
    def lookups(self) -> Path:
        return self.file("lookups")

    @property
    def validation(self) -> Path:
        return self.file("validation")

    @property
    def training_hashes(self) -> Path:
        return self.file("training_rows.npy")

    @property
    def learned_keys(self) -> Path:
        """The ``_key`` of each row whose label was learned from."""
        return self.file("learned_keys.npy")

    @property
    def absent_folds(self) -> Path:
        """The split and fold of rows that the encoder knows but the version lacks, if any."""
        return self.file("absent_folds.parquet")


class Version(VersionFolder):
    """A published version. From a bucket, a file is downloaded when it is asked for."""

    def __init__(self, feature_set: "FeatureSet", number: int) -> None:
        self.storage, self.number, self.name = feature_set.storage, number, version_name(number)
        self.feature_set = feature_set

    @property
    def path(self) -> Path:  # type: ignore[override]
        return self.storage.path(self.name)

    def file(self, name: str) -> Path:
        return self.storage.path(f"{self.name}/{name}")

    def location(self, name: str = "data") -> str:
        """Return the path or URL by which a user finds one of its files or folders."""
        return self.storage.location(f"{self.name}/{name}")

    @cached_property
    def manifest(self) -> Manifest:
        if (content := self.storage.read(f"{self.name}/{MANIFEST}")) is None:
            raise DamageError(f"{self.location(MANIFEST)} is missing. {MANIFEST_WAY_BACK}")
        return Manifest.parse(content, self.location(MANIFEST))

    @property
    def report(self) -> str:
        """The report's name in the storage. It is outside the version, so it can be made again."""
        return f"reports/{self.name}.html"

    @cached_property
    def parts(self) -> list[Path]:
        folder = self.data
        return [folder / name for name in self._names_in("data")]

    def locations(self, folder: str = "data") -> list[str]:
        """Return the paths or URLs of the Parquet files in one of its folders, in order."""
        return [self.location(f"{folder}/{name}") for name in self._names_in(folder)]

    def check(self, *folders: str) -> None:
        """Raise ``DamageError`` unless these folders, or else all files, match their checksums."""
        listed = self.manifest.files
        for folder in folders or ("",):
            root = self.file(folder.rstrip("/"))
            for name in (name for name in listed if name.startswith(folder)):
                path = root / name.removeprefix(folder).lstrip("/")  # ``folder`` may be a file
                if not path.is_file():
                    raise self.damage(name, "is missing")
                if describe(path) != listed[name]:
                    raise self.damage(name, "has changed")
        if not folders:
            self._names_in("data")
            self._names_in("superseded")

    @contextmanager
    def explaining_damage(self) -> Iterator[None]:
        """If reading the version fails inside the block, say which file is damaged, if one is."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, InputError | ConnectionError):
                self.check()
            raise

    def damage(self, name: str, cause: str) -> DamageError:
        if name not in self.manifest.files:
            return DamageError(f"{self.location(name)} {cause}. Move it out of the store.")
        return DamageError.of(self.location(name), cause, self.feature_set.name)

    def _names_in(self, folder: str) -> list[str]:
        """A missing or extra file would change the rows in silence, so this checks their sizes."""
        sizes = self.storage.sizes(f"{self.name}/{folder}")
        present = {f"{folder}/{name}": size for name, size in sizes.items()}
        listed = {n: f.bytes for n, f in self.manifest.files.items() if n.startswith(f"{folder}/")}
        for name, _ in sorted(present.items() ^ listed.items()):
            cause = "has changed" if name in listed else "is not in the manifest"
            raise self.damage(name, cause if name in present else "is missing")
        return list(sizes)


@dataclass(frozen=True)
class FeatureSet:
    name: str
    storage: Storage

    @classmethod
    def named(cls, home: Path | Store, name: str) -> Self:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a feature set: use up to 60 letters, digits, '_', '-' and "
                "'.', starting with a letter or digit."
            )
        return cls(name, _store(home).storage(name))

    @classmethod
    def existing(cls, home: Path | Store, name: str) -> Self:
        found = cls.named(home, name)
        if not found.numbers():
            hint = did_you_mean(name, [other.name for other in cls.all_in(home)])
            raise InputError(f"no feature set {name!r} in {_store(home).location}. {hint}")
        return found

    @classmethod
    def all_in(cls, home: Path | Store) -> Iterator[Self]:
        for name in filter(_NAME.fullmatch, _store(home).names()):
            with suppress(DamageError):
                if (found := cls.named(home, name)).numbers():
                    yield found

    def numbers(self) -> list[int]:
        return self.storage.numbers()

    def current(self) -> int | None:
        """Return None if every version so far was held back."""
        if (number := self.storage.current()) is None:
            if (expected := last_known_current(self)) is None:
                return None
            if (number := self.storage.current()) is None:  # else it was being published
                raise DamageError(
                    f"{self.storage.location('current')} is missing, though version {expected} "
                    f"was current. 'latentab verify {self.name} --repair' restores it."
                )
        if number not in self.numbers() and number == self.storage.current():
            raise DamageError(
                f"{self.storage.location(version_name(number))}, the current version, is missing. "
                f"Restore it from a backup, or 'latentab verify {self.name} --repair' goes back to "
                "the last version that is left."
            )
        return number

    def version(self, number: int) -> Version:
        """Return a version without checking that it exists."""
        return Version(self, number)

    def versions(self) -> Iterator[Version]:
        return map(self.version, self.numbers())

    def latest_encoder(self, numbers: Sequence[int]) -> Manifest | None:
        """Return the earliest of these versions that has the encoder which was trained last."""
        best = None
        for number in reversed(numbers):
            if best and number < best.encoder_version:
                break
            with suppress(DamageError):
                manifest = self.version(number).manifest
                if not best or manifest.encoder_version >= best.encoder_version:
                    best = manifest
        return best

    def find(self, number: int | None) -> Version:
        """Return the given version, or the current one if ``number`` is None."""
        if number is None and (current := self.current()) is not None:
            return self.version(current)
        name, numbers = self.name, self.numbers()
        if number is None:
            raise InputError(
                f"{name!r} has no current version. Read its latest as {name}@{numbers[-1]}, or "
                "promote it."
            )
        if number not in numbers:
            listed = ", ".join(map(str, numbers[-10:]))
            raise InputError(f"{name!r} has no version {number}; its latest are {listed}.")
        return self.version(number)


def find_version(home: Path, reference: str) -> tuple[FeatureSet, Version]:
    match = re.fullmatch(r"([^@]*)(?:@(?:v?([0-9]{1,9})|current))?", reference)
    if not match:
        raise InputError(f"{reference!r} must be NAME or NAME@VERSION, as in bank@2.")
    feature_set = FeatureSet.existing(home, match[1])
    return feature_set, feature_set.find(int(match[2]) if match[2] else None)


def _store(home: Path | Store) -> Store:
    return home if isinstance(home, Store) else Store.of(home)


def default_name(stem: str) -> str:
    """Return the legal name for a feature set that is closest to a file's name."""
    return re.sub(r"[^\w.-]+", "_", stem).strip("_.-")[:60] or "table"
