"""Finding damage in a feature set, and mending what the store holds enough to mend."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from latentab.base.errors import DamageError, InputError
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.files import describe
from latentab.feature_store.layout import MANIFEST, FeatureSet, Version
from latentab.feature_store.manifest import FileRecord
from latentab.feature_store.state import State, StateFile, last_known_current
from latentab.feature_store.storage import Records


def verify(
    feature_set: FeatureSet, numbers: Sequence[int], records: Sequence[type[StateFile]] = ()
) -> list[str]:
    """Return what is wrong with these versions, the link to the current one and the state files."""
    problems = []
    for version, present in _with_checksums(feature_set, numbers):
        try:
            found = [
                str(version.damage(name, cause))
                for name, cause in _differences(version.manifest.files, present)
            ]
        except (PermissionError, InputError) as error:
            found = [str(error)]
        if found and version.number in feature_set.numbers():  # gc may have run meanwhile
            problems += found
    kinds: list[type[StateFile]] = [State, Deleted, *records]
    for read in (FeatureSet.current, *(kind.of for kind in kinds)):
        try:
            read(feature_set)
        except InputError as error:
            problems.append(str(error))
    return problems


def repair(
    feature_set: FeatureSet, numbers: Sequence[int], records: Sequence[type[StateFile]] = ()
) -> list[str]:
    """Mend what can be mended without guessing at any row, and say what was done."""
    storage, done = feature_set.storage, []
    kinds: list[type[StateFile]] = [State, *records]
    with storage.lock():
        for kind in kinds:
            try:
                kind.of(feature_set)
            except DamageError:
                storage.write(f"{kind.FILE}.damaged", storage.read(kind.FILE) or b"")
                (_state_from_manifests(feature_set) if kind is State else kind()).save(feature_set)
                lost = " Pins are lost, so pin again before gc." if kind is State else ""
                done.append(
                    f"{storage.location(kind.FILE)} is made again, and the old one is beside it."
                    f"{lost}"
                )
        is_lost = storage.current() not in feature_set.numbers()
        if is_lost and (number := last_known_current(feature_set)):
            storage.make_current(number)
            done.append(f"Version {number} is current again, as the last that is on record.")
        for version, present in _with_checksums(feature_set, numbers):
            with suppress(DamageError):
                done += _restore(feature_set, version, present)
    return done


def _with_checksums(
    feature_set: FeatureSet, numbers: Sequence[int]
) -> Iterator[tuple[Version, Records]]:
    checksums = feature_set.storage.checksums([feature_set.version(n).name for n in numbers])
    return zip(map(feature_set.version, numbers), checksums, strict=True)


def _differences(listed: Records, present: Records) -> Iterator[tuple[str, str]]:
    for name in sorted({*listed, *present} - {MANIFEST}):
        if name not in present:
            yield name, "is missing"
        elif name not in listed:
            yield name, "is not in the manifest"
        elif present[name] != listed[name]:
            yield name, "has changed"


def _restore(feature_set: FeatureSet, version: Version, present: Records) -> Iterator[str]:
    listed = version.manifest.files
    for name, _ in _differences(listed, present):
        if name in listed and (intact := _intact_copy(feature_set, listed[name])):
            feature_set.storage.restore(f"{version.name}/{name}", intact)
            yield f"{version.location(name)} is restored from an intact copy."


def _intact_copy(feature_set: FeatureSet, wanted: FileRecord) -> Path | None:
    for version in feature_set.versions():
        with suppress(DamageError):
            for name in (name for name, found in version.manifest.files.items() if found == wanted):
                with suppress(FileNotFoundError):
                    if describe(path := version.file(name)) == wanted:
                        return path
    return None


def _state_from_manifests(feature_set: FeatureSet) -> State:
    """Assume that each version which was promoted when it was made replaced the one before."""
    state, last = State(current=feature_set.storage.current()), None
    for version in feature_set.versions():
        with suppress(DamageError):
            manifest = version.manifest
            held = manifest.promotion and not manifest.promotion.promoted
            if held and version.number != state.current:
                continue
            if last:
                state.replaced[version.number] = last.version
            if last and last.encoder_version != manifest.encoder_version:
                state.earlier_encoder[manifest.encoder_version] = last.version
            last = manifest
    return state
