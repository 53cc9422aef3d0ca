"""What changes in a feature set: the ``current`` link, its history and the pins.

Every change happens under ``locked``, which first completes or clears what a killed writer left.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from filelock import FileLock

from latentab.errors import InputError, check_format
from latentab.feature_store.files import sync, write_whole
from latentab.feature_store.layout import FeatureSet

FORMAT_VERSION = 1
INCOMING, TRASH, _NEXT_LINK, _STATE = ".incoming", ".trash", ".current", "state.json"


@dataclass
class State:
    pinned: list[int] = field(default_factory=list)
    replaced: dict[int, int] = field(default_factory=dict)
    """Version → the one that was current when it was last promoted."""

    @classmethod
    def of(cls, feature_set: FeatureSet) -> Self:
        if not (path := feature_set.path / _STATE).exists():
            return cls()
        stored = json.loads(path.read_bytes())
        check_format(path, stored.get("format_version"), FORMAT_VERSION)
        return cls(stored["pinned"], {int(new): old for new, old in stored["replaced"].items()})

    def save(self, feature_set: FeatureSet) -> None:
        stored = {"format_version": FORMAT_VERSION, **asdict(self)}
        write_whole(feature_set.path / _STATE, json.dumps(stored).encode())


@contextmanager
def locked(feature_set: FeatureSet) -> Iterator[None]:
    feature_set.path.mkdir(parents=True, exist_ok=True)
    with FileLock(feature_set.path / ".lock"):
        for name in (INCOMING, TRASH):
            shutil.rmtree(feature_set.path / name, ignore_errors=True)
        finish_move(feature_set)
        yield


def settled_current(feature_set: FeatureSet) -> int | None:
    """The current version, once any half-done move is complete."""
    if not feature_set.path.exists():
        return None
    with locked(feature_set):
        return feature_set.current()


def begin_move(feature_set: FeatureSet, number: int, remember: bool = True) -> None:
    """Lay the next link. Once its version exists, the move happens even if this process dies."""
    if remember and (current := feature_set.current()) not in (None, number):
        state = State.of(feature_set)
        state.replaced[number] = current or 0
        state.save(feature_set)
    target = feature_set.folder(number).data.relative_to(feature_set.path)
    _next_link(feature_set).symlink_to(target, target_is_directory=True)
    sync(feature_set.path)


def finish_move(feature_set: FeatureSet) -> None:
    link = _next_link(feature_set)
    if link.exists():
        link.replace(feature_set.link)
        sync(feature_set.path)
    else:
        link.unlink(missing_ok=True)


def version_before(feature_set: FeatureSet) -> int:
    """The last version that was current before this one, and that still exists."""
    replaced, numbers = State.of(feature_set).replaced, feature_set.numbers()
    number = current = feature_set.current() or 0
    while (number := replaced.pop(number, 0)) not in (0, current):
        if number in numbers:
            return number
    name = feature_set.path.name
    raise InputError(
        f"{name!r} has no earlier current version to go back to. "
        f"'latentab promote {name}@VERSION' chooses any."
    )


def pin(feature_set: FeatureSet, number: int, pinned: bool = True) -> None:
    with locked(feature_set):
        feature_set.find(number)
        state = State.of(feature_set)
        state.pinned = sorted({*state.pinned, number} if pinned else {*state.pinned} - {number})
        state.save(feature_set)


def _next_link(feature_set: FeatureSet) -> Path:
    return feature_set.path / _NEXT_LINK
