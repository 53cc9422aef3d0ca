"""Pinning the logs and side tables of a run or of a stored version, on top of what is stored."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from latentab.base.errors import DamageError
from latentab.config import Roles
from latentab.config.derive import SOURCE_SETTINGS
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import Version
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.description import Input
from latentab.inputs.pinned import PinnedInput
from latentab.inputs.pinning import Since
from latentab.places.paths import absolute
from latentab.readers.source import open_source

# So many of the latest versions are searched for events that the current one lacks.
_SEARCHED = 20


def inputs_of(version: Version, deleted: Deleted, scratch: Path) -> PinnedInputs:
    """Return a version's inputs without the entities that have been deleted since it was made."""
    inputs = PinnedInputs.load(version)
    return (
        inputs if version.manifest.deleted == deleted.digest else inputs.without(deleted, scratch)
    )


def since(base: Version | None, deleted: Deleted, scratch: Path) -> Since:
    if base is None:
        return Since(deleted=deleted)
    later = partial(later_state, base, deleted, scratch)
    return Since(inputs_of(base, deleted, scratch), open_source(base.data), deleted, later)


def with_roles(wanted: Sequence[Input], roles: Roles) -> list[Input]:
    """In a feature set with a time, a stored row keeps the values of a side table that has none."""
    row_id = roles.group if roles.groups.collapse else roles.id
    known_by = {"keeps_editions": True, "row_id": row_id, "row_time": roles.time}
    return [
        own.model_copy(update=known_by)
        if roles.time and not (own.time or own.keeps_editions)
        else own
        for own in wanted
    ]


def as_now(
    sources: Sequence[Input], pinned: PinnedInputs, roles: Roles, given: Collection[str] = ()
) -> list[Input]:
    """Describe a derivation's ``sources`` as they were last read, but for the settings ``given``.

    A log of which no column was chosen is among them, since a later run may want its events.
    """
    used = [pinned.like(each) for each in sources]
    unused = (pin.input for pin in pinned.sources() if all(pin is not other for other in used))
    found = []
    for each in (*sources, *(own.model_copy(update={"is_needed": False}) for own in unused)):
        last = pin.input if (pin := pinned.like(each)) else each
        changes = last.model_dump(include={*SOURCE_SETTINGS, "date_keys"} - {"covers"})
        for step in (step for name, step in roles.source_steps if name == each.name):
            changes |= {key: getattr(step, key) for key in changes if each.setting(key) in given}
            changes["covers"] = step.covers
            if roles.label and step is roles.asked_step and each.setting("table") in given:
                changes["csv"] = step.csv  # that of the command, since this log is its data
        found.append(each.model_copy(update=changes | {"table": absolute(changes["table"])}))
    return with_roles(found, roles)


def later_state(
    base: Version, deleted: Deleted, scratch: Path, pin: PinnedInput
) -> PinnedInput | None:
    """Return the input as a version has it that was held back or rolled back, if one has more."""
    feature_set = base.feature_set
    for version in map(feature_set.version, reversed(feature_set.numbers()[-_SEARCHED:])):
        try:
            manifest = version.manifest
            if datetime.fromisoformat(manifest.created_at).timestamp() + 1 < pin.read_at / 1e6:
                return None
            if version.number == base.number or all(
                r.read_at <= pin.read_at / 1e6 for r in manifest.inputs
            ):
                continue
            version.check("inputs")
            found = inputs_of(version, deleted, scratch).like(pin.input, loosely=True)
        except DamageError:
            continue
        if found and found.origin == pin.origin and found.read_at > pin.read_at:
            return found
    return None
