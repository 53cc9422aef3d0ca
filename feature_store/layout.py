"""Where a feature set's files are."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from latentab.errors import InputError, check_format, did_you_mean

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
Manifest = dict[str, Any]

_NAME = re.compile(r"\w[\w.-]{0,59}")
_VERSION = re.compile(r"v(\d{4,})")


@dataclass(frozen=True)
class VersionFolder:
    """A published version, or one that is being staged."""

    path: Path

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

    def manifest(self) -> Manifest:
        manifest = json.loads((self.path / MANIFEST).read_bytes())
        check_format(self.path / MANIFEST, manifest.get("format_version"), FORMAT_VERSION)
        return manifest


@dataclass(frozen=True)
class FeatureSet:
    path: Path

    @classmethod
    def named(cls, home: Path, name: str) -> Self:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a feature set: use up to 60 letters, digits, '_', '-' and "
                "'.', starting with a letter or digit."
            )
        return cls(home / "store" / name)

    @classmethod
    def existing(cls, home: Path, name: str) -> Self:
        found = cls.named(home, name)
        if not found.numbers():
            names = sorted({path.parts[-3] for path in home.glob(f"store/*/v*/{MANIFEST}")})
            raise InputError(f"no feature set {name!r} in {home}. {did_you_mean(name, names)}")
        return found

    @property
    def link(self) -> Path:
        return self.path / "current"

    @property
    def suite(self) -> Path:
        return self.path / "suite.json"

    def report(self, number: int) -> Path:
        return self.path / "reports" / f"v{number:04}.html"

    def numbers(self) -> list[int]:
        matches = (_VERSION.fullmatch(path.name) for path in self.path.glob("v*"))
        return sorted(int(match[1]) for match in matches if match)

    def current(self) -> int | None:
        return int(self.link.readlink().parent.name[1:]) if self.link.is_symlink() else None

    def folder(self, number: int) -> VersionFolder:
        return VersionFolder(self.path / f"v{number:04}")

    def find(self, number: int | None) -> VersionFolder:
        """The given version, or the current one."""
        name, numbers = self.path.name, self.numbers()
        found = self.current() if number is None else number
        if found is None:
            raise InputError(
                f"{name!r} has no current version. Read its latest as {name}@{numbers[-1]}, or "
                "promote it."
            )
        if found not in numbers:
            listed = ", ".join(map(str, numbers[-10:]))
            raise InputError(f"{name!r} has no version {found}; its latest are {listed}.")
        return self.folder(found)


def find_version(home: Path, reference: str) -> tuple[FeatureSet, VersionFolder]:
    match = re.fullmatch(r"([^@]*)(?:@(?:v?([0-9]{1,9})|current))?", reference)
    if not match:
        raise InputError(f"{reference!r} must be NAME or NAME@VERSION, as in bank@2.")
    feature_set = FeatureSet.existing(home, match[1])
    return feature_set, feature_set.find(int(match[2]) if match[2] else None)


def default_name(stem: str) -> str:
    """A legal name as close as may be to a file's."""
    return re.sub(r"[^\w.-]+", "_", stem).strip("_.-")[:60] or "table"
