"""The parts of a feature set that change: its pins, and which version replaced which."""

from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from latentab.base.errors import DamageError, InputError, check_format

if TYPE_CHECKING:
    from latentab.feature_store.layout import FeatureSet


class _Versioned(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format_version: int = 1


class StateFile(_Versioned):
    """A small JSON file beside the versions. Hold the storage's lock to change one."""

    FILE: ClassVar[str]
    WAY_BACK: ClassVar[str] = "'latentab verify {name} --repair' makes a new one."

    @classmethod
    def of(cls, feature_set: "FeatureSet") -> Self:
        if (content := feature_set.storage.read(cls.FILE)) is None:
            return cls()
        place = feature_set.storage.location(cls.FILE)
        try:
            found = _Versioned.model_validate_json(content).format_version
            check_format(place, found, cls.model_fields["format_version"].default)
            return cls.model_validate_json(content)
        except ValidationError as error:
            raise DamageError(
                f"{place} is damaged and cannot be read ({error.errors()[0]['msg']}). "
                + cls.WAY_BACK.format(name=feature_set.name)
            ) from error

    def save(self, feature_set: "FeatureSet") -> None:
        feature_set.storage.write(self.FILE, self.model_dump_json().encode())


class State(StateFile):
    FILE = "state.json"

    pinned: list[int] = []
    replaced: dict[int, int] = {}
    """For each version, the one that was current when it was last promoted."""
    earlier_encoder: dict[int, int] = {}
    """For each version that trained an encoder, the last that was current before that encoder."""
    current: int | None = None
    """A second record of the current version, for when the link to it is lost."""
    previous: dict[int, int] = {}
    """For the current version, the one that was current just before, even if by a rollback."""


def remember_move(
    feature_set: "FeatureSet", number: int, encoder: int | None, going_back: bool = False
) -> None:
    """Record that this version is about to become the current one.

    Args:
        encoder: The version that trained its encoder, or None if that encoder is being restored.
        going_back: Whether this is a plain rollback, which the next one must not undo.
    """
    state, current = State.of(feature_set), feature_set.storage.current()
    if current is not None and current != number:
        # The current version keeps its entry, in case a crash prevents the move.
        state.previous = {n: p for n, p in state.previous.items() if n == current} | {
            number: current
        }
        if not going_back:
            state.replaced[number] = current
        if not going_back and encoder and _encoder_of(feature_set, current) not in (0, encoder):
            state.earlier_encoder[encoder] = current
    state.current = number
    state.save(feature_set)


def stand_in_for(feature_set: "FeatureSet", number: int, original: int) -> None:
    """Record that a rollback published this version, so the next goes on from ``original``."""
    with feature_set.storage.lock():
        state = State.of(feature_set)
        state.replaced.pop(number, None)
        if original in state.replaced:
            state.replaced[number] = state.replaced[original]
        state.save(feature_set)


def version_before(feature_set: "FeatureSet") -> int:
    """Return the last version that was current before this one, and that still exists."""
    replaced, current = State.of(feature_set).replaced, feature_set.current() or 0
    number = _first_existing(replaced.get(current), replaced, {*feature_set.numbers()})
    if number and number != current:
        return number
    name = feature_set.name
    raise InputError(
        f"{name!r} has no earlier current version to go back to. "
        f"'latentab promote {name}@VERSION' makes any version current."
    )


def version_of_earlier_encoder(feature_set: "FeatureSet") -> int | None:
    """Return the last version that was current before the current encoder, if one still exists."""
    state, encoder = State.of(feature_set), _encoder_of(feature_set, feature_set.current() or 0)
    start = state.earlier_encoder.get(encoder) or state.replaced.get(encoder)
    number = _first_existing(start, state.replaced, {*feature_set.numbers()})
    return number if number and _encoder_of(feature_set, number) not in (0, encoder) else None


def last_known_current(feature_set: "FeatureSet") -> int | None:
    """Return the version that should be current, judging without the link to it."""
    numbers, state = feature_set.numbers(), State()
    with suppress(DamageError):
        state = State.of(feature_set)
    if state.current in numbers:
        return state.current
    for number in reversed(numbers):
        with suppress(DamageError):
            promotion = feature_set.version(number).manifest.promotion
            if number in state.replaced or promotion is None or promotion.promoted:
                return number
    return None


def forget_removed(feature_set: "FeatureSet", earlier: int | None) -> None:
    """Drop the records of removed versions. ``earlier`` is the previous encoder's version."""
    state, numbers = State.of(feature_set), {*feature_set.numbers()}
    if earlier:
        state.earlier_encoder[_encoder_of(feature_set, feature_set.current() or 0)] = earlier
    kept = {n: _first_existing(state.replaced.get(n), state.replaced, numbers) for n in numbers}
    state.replaced = {number: before for number, before in sorted(kept.items()) if before}
    state.earlier_encoder = {e: n for e, n in state.earlier_encoder.items() if n in numbers}
    state.save(feature_set)


def pin(feature_set: "FeatureSet", number: int, pinned: bool = True) -> None:
    with feature_set.storage.lock():
        feature_set.find(number)
        state = State.of(feature_set)
        state.pinned = sorted({*state.pinned, number} if pinned else {*state.pinned} - {number})
        state.save(feature_set)


def _first_existing(number: int | None, replaced: dict[int, int], existing: set[int]) -> int | None:
    passed = set()
    while number is not None and number not in existing:
        passed.add(number)
        number = None if (before := replaced.get(number)) in passed else before
    return number


def _encoder_of(feature_set: "FeatureSet", number: int) -> int:
    """Return 0 if the version's manifest cannot be read."""
    with suppress(DamageError):
        return feature_set.version(number).manifest.encoder_version
    return 0
