"""The folder that a run or update works in, and its turn to write to the feature set."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from latentab.config import RunConfig
from latentab.feature_store.layout import FeatureSet, default_name
from latentab.pipeline.state.scratch import discard, scratch_folder, unique_name
from latentab.places.home import create_home
from latentab.places.paths import table_name

log = logging.getLogger("latentab")


@dataclass(frozen=True)
class Work:
    home: Path
    name: str
    """The feature set's."""
    folder: Path

    @property
    def feature_set(self) -> FeatureSet:
        return FeatureSet.named(self.home, self.name)

    def new_folder(self, step: str) -> Path:
        """Return an empty folder for a step's output, and remove what its earlier tries left."""
        for earlier in list(self.folder.glob(f"{step}.*")):
            discard(earlier)
        (folder := self.folder / f"{step}.{unique_name()}").mkdir()
        return folder

    def within(self, key: str, spare: Path) -> Self:
        """Return the subfolder of this name. The others, but for ``spare``, are out of date."""
        for other in list(self.folder.glob("*/")):
            if other.name != key and other != spare:
                discard(other)
        (self.folder / key).mkdir(exist_ok=True)
        return replace(self, folder=self.folder / key)


def feature_set_of(config: RunConfig, home: Path) -> FeatureSet:
    """Return the feature set that the config names, or else the one named after its data."""
    name = default_name(table_name(config.data)) if config.name is None else config.name
    return FeatureSet.named(home, name)


def with_name(config: RunConfig, home: Path) -> RunConfig:
    return config.model_copy(update={"name": feature_set_of(config, home).name})


@contextmanager
def scratch_work(home: Path, name: str) -> Iterator[Work]:
    """Yield a folder for work that publishes nothing."""
    create_home(home)
    with scratch_folder(home) as folder:
        yield Work(home, name, folder)


@contextmanager
def publishing_work(home: Path, name: str, resumable: bool) -> Iterator[Work]:
    """Wait for the feature set's turn, and yield a folder to make its next version in.

    Runs and updates of one feature set go one at a time, so that each builds on the one before.
    With ``resumable``, the folder holds whatever an interrupted run left.
    """
    create_home(home)
    (home / "work").mkdir(exist_ok=True)
    turn = FileLock(home / "work" / f"{name}.turn", thread_local=False)
    try:
        turn.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another run of %s", name)
        turn.acquire()
    try:
        FeatureSet.named(home, name).storage.recover()
        with scratch_folder(home, name if resumable else None) as folder:
            yield Work(home, name, folder)
    finally:
        turn.release()


@contextmanager
def only_retrain_of(name: str, home: Path) -> Iterator[bool]:
    """Yield whether no other scheduled retrain is under way. The lock ends with its process."""
    create_home(home)
    lock = FileLock(home / f".retrain-{name}.lock", thread_local=False)
    with suppress(Timeout):
        lock.acquire(blocking=False)
    try:
        yield lock.is_locked
    finally:
        lock.release()
