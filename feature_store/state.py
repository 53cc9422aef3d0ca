"""The parts of a feature set that change: its pins, and which version replaced which."""

from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from latentab.errors import InputError, check_format
from latentab.feature_store.layout import FeatureSet


class _Versioned(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format_version: int = 1


class StateFile(_Versioned):
    """A small JSON file beside the versions. Hold the storage's lock to change one."""

    FILE: ClassVar[str]

    @classmethod
    def of(cls, feature_set: FeatureSet) -> Self:
        if (content := feature_set.storage.read(cls.FILE)) is None:
            return cls()
        path = feature_set.storage.path(cls.FILE)
        try:
            check_format(path, _Versioned.model_validate_json(content).format_version, 1)
            return cls.model_validate_json(content)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise InputError(f"{path} is damaged and cannot be read ({cause}).") from error

    def save(self, feature_set: FeatureSet) -> None:
        feature_set.storage.write(self.FILE, self.model_dump_json().encode())


class State(StateFile):
    FILE = "state.json"

    pinned: list[int] = []
    replaced: dict[int, int] = {}
    """For each version, the one that was current when it was last promoted."""


def remember_replacement(feature_set: FeatureSet, number: int) -> None:
    """Record that this version is about to replace the current one, for ``rollback``."""
    if (current := feature_set.current()) is not None and current != number:
        state = State.of(feature_set)
        state.replaced[number] = current
        state.save(feature_set)


def version_before(feature_set: FeatureSet) -> int:
    """Return the last version that was current before this one, and that still exists."""
    replaced, numbers = State.of(feature_set).replaced, feature_set.numbers()
    number = current = feature_set.current() or 0
    while (number := replaced.pop(number, 0)) not in (0, current):
        if number in numbers:
            return number
    name = feature_set.name
    raise InputError(
        f"{name!r} has no earlier current version to go back to. "
        f"'latentab promote {name}@VERSION' makes any version current."
    )


def pin(feature_set: FeatureSet, number: int, pinned: bool = True) -> None:
    with feature_set.storage.lock():
        feature_set.find(number)
        state = State.of(feature_set)
        state.pinned = sorted({*state.pinned, number} if pinned else {*state.pinned} - {number})
        state.save(feature_set)
