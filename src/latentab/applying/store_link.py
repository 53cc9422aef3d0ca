"""How an MLflow model finds its logs and side tables, of which it holds no copy."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from latentab import formats
from latentab.base.errors import DamageError, InputError
from latentab.derived.derivation import Derivation
from latentab.feature_store.layout import FeatureSet, Version
from latentab.feature_store.stores import Store
from latentab.inputs.collection import PinnedInputs
from latentab.places.home import STORE_VARIABLE

LINK = "store.json"


@dataclass(frozen=True)
class StoreLink:
    store: str
    """Where the store was when the model was logged."""
    name: str
    space: str
    in_home: bool

    @classmethod
    def to(cls, home: Path, name: str, space: str) -> Self:
        location = Store.of(home).location
        return cls(location, name, space, location == str(home / "store"))

    def save(self, folder: Path) -> None:
        formats.write("store link", folder / LINK, **asdict(self))


class LinkedInputs:
    """Call it for the inputs as the store has them now, so a served model follows each refresh."""

    def __init__(self, folder: Path, derivation: Derivation) -> None:
        self._link = link = StoreLink(**formats.read("store link", folder / LINK))
        self._derivation = derivation
        self._last: tuple[int | None, Version, object, PinnedInputs] | None = None
        stores = list(_stores(link, folder))
        for store in stores:
            if (feature_set := FeatureSet.named(store, link.name)).numbers():
                self._feature_set = feature_set
                return
        raise InputError(
            f"this model reads its logs and side tables from the feature set {link.name!r}, which "
            f"is not in {stores[0].location}. Set {STORE_VARIABLE} to the store's folder or URL."
        )

    def __call__(self) -> PinnedInputs:
        current = self._feature_set.storage.current()
        if (last := self._last) and last[0] == current:
            with suppress(FileNotFoundError, DamageError):  # gc has removed that version
                if _state(last[1]) == last[2]:
                    return last[3]
        version, inputs = self._choose(current)
        self._last = current, version, _state(version), inputs
        return inputs

    def _choose(self, current: int | None) -> tuple[Version, PinnedInputs]:
        """Take the current version, unless the model is from a later one or cannot read it."""
        link, feature_set, lacking = self._link, self._feature_set, ""
        others = (number for number in reversed(feature_set.numbers()) if number != current)
        is_own = current and feature_set.version(current).manifest.space == link.space
        for number in sorted(filter(None, [current, *(() if is_own else others)]), reverse=True):
            with suppress(*[DamageError] * (number != current)):
                version = feature_set.version(number)
                if (is_own := version.manifest.space == link.space) or number == current:
                    version.check("derived", "inputs")
                    inputs = PinnedInputs.load(version)
                    if is_own or not (lacking := inputs.lacking(self._derivation.inputs)):
                        return version, inputs
        raise InputError(
            f"no version of {link.name!r} is left that has what this model reads ({lacking}). Load "
            f"models:/{link.name}@current."
        )


def _stores(link: StoreLink, folder: Path) -> Iterator[Store]:
    """A home that has been moved or copied is found from the place of the model's own files."""
    if given := os.environ.get(STORE_VARIABLE):
        yield Store.for_reading(given)
        return
    homes = (above.parent for above in folder.resolve().parents if above.name == "mlartifacts")
    yield from (Store(str(home / "store")) for home in homes if link.in_home)
    yield from (Store(link.store), Store.for_reading(None))


def _state(version: Version) -> object:
    """A purge makes a version's folder again."""
    folder = version.derived.parent
    return folder, folder.stat().st_ino, folder.stat().st_ctime_ns
