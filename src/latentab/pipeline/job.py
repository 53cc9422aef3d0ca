"""One run's settings and scratch folder: the small record that every step is handed."""

import json
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from latentab.config import RunConfig
from latentab.feature_store.layout import FeatureSet, VersionFolder, default_name
from latentab.feature_store.staging import scratch_folder, turn_to_write
from latentab.feature_store.state import settled_current
from latentab.home import create_home
from latentab.readers.source import Source, open_source

log = logging.getLogger("latentab")


@dataclass(frozen=True)
class Job:
    config: RunConfig
    home: Path
    folder: Path
    token: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    """Starts the names of the files that it writes, so no two versions have one in common."""

    @property
    def feature_set(self) -> FeatureSet:
        return feature_set_of(self.config, self.home)

    @property
    def staged(self) -> VersionFolder:
        return VersionFolder(self.folder / "version")

    @property
    def snapshot(self) -> Path:
        """A copy of the input, so that a file replaced during the run cannot misalign the steps."""
        return self.folder / "input.parquet"

    @property
    def table(self) -> Path:
        """The rows to store, with their derived columns, where that is not just the input."""
        return self.folder / "table.parquet"

    @property
    def members(self) -> Path:
        return self.folder / "members.parquet"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    def draft(self, suffix: str = "") -> Path:
        """A fresh name for a worker to write under. The journal does not list it."""
        return self.folder / f".draft-{uuid.uuid4().hex}{suffix}"

    def given(self) -> Source:
        return open_source(self.snapshot, label=self.config.data)

    def source(self) -> Source:
        return (
            open_source(self.table, label=self.config.data) if self.table.exists() else self.given()
        )

    def warn(self, message: str) -> None:
        """Tell the user now, and keep it for the manifest."""
        log.warning("%s", message)
        self.write(f"warning-{len(self.warnings()):04}", message)

    def warnings(self) -> list[str]:
        return [self.read(path.stem) for path in sorted(self.folder.glob("warning-*.json"))]

    def write(self, name: str, record: Any) -> None:
        (self.folder / f"{name}.json").write_text(json.dumps(record))

    def read(self, name: str, default: Any = None) -> Any:
        path = self.folder / f"{name}.json"
        return json.loads(path.read_bytes()) if path.exists() else default


def feature_set_of(config: RunConfig, home: Path) -> FeatureSet:
    if config.name is not None:
        return FeatureSet.named(home, config.name)
    path = Path(config.data).absolute()
    while not path.exists() and any(mark in path.name for mark in "*?["):
        path = path.parent  # a glob is named after its folder
    return FeatureSet.named(home, default_name(path.resolve().name if path.is_dir() else path.stem))


@contextmanager
def open_job(config: RunConfig, home: Path, resumable: bool = False) -> Iterator[Job]:
    name = feature_set_of(config, home).path.name
    create_home(home)
    with scratch_folder(home, name if resumable else None) as folder:
        yield Job(config.model_copy(update={"name": name}), home, folder)


@contextmanager
def taking_turn(feature_set: FeatureSet, home: Path) -> Iterator[None]:
    name = feature_set.path.name
    create_home(home)
    with turn_to_write(home, name, lambda: log.info("Waiting for another run of %s", name)):
        settled_current(feature_set)
        yield


@contextmanager
def open_run(config: RunConfig, home: Path) -> Iterator[Job]:
    """A job that will publish, with whatever a killed one left for it."""
    with taking_turn(feature_set_of(config, home), home), open_job(config, home, True) as job:
        yield job
