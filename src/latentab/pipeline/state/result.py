"""What every step returns."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from latentab.feature_store.layout import VersionFolder
from latentab.pipeline.state.work import Work

log = logging.getLogger("latentab")
T = TypeVar("T")


@dataclass(frozen=True)
class StepResult:
    """A small record of a finished step. Its folder never changes once the step has returned."""

    work: Work
    folder: Path
    warnings: list[str]

    def __post_init__(self) -> None:
        # Prefect draws an edge between two tasks wherever their records share an object.
        object.__setattr__(self, "work", replace(self.work))

    @property
    def files(self) -> VersionFolder:
        """The part of the folder that goes into the version."""
        return files_in_step(self.folder)

    def _once(self, name: str, load: Callable[[], T]) -> T:
        """Keep what ``load`` returns for later steps, as ``cached_property`` does."""
        if name not in vars(self):
            vars(self)[name] = load()
        return vars(self)[name]

    def __getstate__(self) -> dict[str, Any]:
        """A Dask worker is sent the record without what has been loaded, and loads for itself."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def files_in_step(folder: Path) -> VersionFolder:
    return VersionFolder(folder / "version")


class Warnings(list[str]):
    """Call it with a message to show that now and to keep it for the manifest, but only once."""

    def __call__(self, message: str) -> None:
        if message not in self:
            log.warning("%s", message)
            self.append(message)
