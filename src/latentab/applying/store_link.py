"""How an MLflow model finds its logs and side tables, of which it holds no copy."""

import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from latentab import formats
from latentab.applying.stored import Stored
from latentab.base.errors import DamageError, InputError
from latentab.derived.derivation import Derivation
from latentab.feature_store.layout import FeatureSet, Version
from latentab.feature_store.local import MOVED, LocalStorage
from latentab.feature_store.stores import Store
from latentab.inputs.collection import PinnedInputs
from latentab.places.home import STORE_VARIABLE

log = logging.getLogger("latentab")

LINK = "store.json"
_BUCKET_SECONDS = 1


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


class LinkedStore:
    """Call it for what the store has now, so that a served model follows each refresh."""

    def __init__(self, link: StoreLink, folder: Path, derivation: Derivation) -> None:
        self.link, self._folder, self._derivation = link, folder, derivation
        self._last: tuple[int | None, object, Stored] | None = None
        self._current: tuple[float, int | None] = -math.inf, None
        self._opening = threading.Lock()

    @classmethod
    def of_model(cls, folder: Path, derivation: Derivation) -> Self | None:
        if not (folder / LINK).exists():
            return None
        return cls(StoreLink(**formats.read("store link", folder / LINK)), folder, derivation)

    def for_version(self, version: Version, derivation: Derivation) -> Self:
        """Return the link of another version's model, which shares what has been indexed."""
        other = type(self)(
            replace(self.link, space=version.manifest.space), self._folder, derivation
        )
        other.feature_set, other._current = self.feature_set, (-math.inf, version.number)
        other._last = self._last and (-1, None, self._last[2])
        return other

    @cached_property
    def feature_set(self) -> FeatureSet:
        stores = list(_stores(self.link, self._folder))
        for store in stores:
            if (feature_set := FeatureSet.named(store, self.link.name)).numbers():
                return feature_set
        raise InputError(
            f"this model reads its entities, logs and side tables from the feature set "
            f"{self.link.name!r}, which is not in {stores[0].location}. Set {STORE_VARIABLE} to "
            "the store's folder or URL."
        )

    def current(self) -> int | None:
        """A bucket is asked once a second at most, and no request waits long for its answer."""
        asked_at, number = self._current
        if isinstance(storage := self.feature_set.storage, LocalStorage):
            if (number := storage.current()) or not (storage.root / MOVED).exists():
                return number
            self._last = None
            vars(self).pop("feature_set", None)
        if number is None:
            self._current = time.monotonic(), self.feature_set.storage.current()
        elif time.monotonic() >= asked_at + _BUCKET_SECONDS:
            self._current = math.inf, number
            (asking := threading.Thread(target=self._ask, args=[number], daemon=True)).start()
            asking.join(_BUCKET_SECONDS)
        return self._current[1]

    def _ask(self, number: int | None) -> None:
        try:
            number = self.feature_set.storage.current()
        except (ConnectionError, InputError) as error:
            log.warning("%s Version %d is served meanwhile.", error, number)
        finally:
            self._current = time.monotonic(), number

    def __call__(self) -> Stored:
        current = self.current()
        if found := self._still(current):
            return found
        with self._opening:
            if found := self._still(current):
                return found
            version, inputs = self._choose(current)
            stored = Stored.of(version, inputs, self._last and self._last[2])
            self._last = current, _state(version), stored
            return stored

    def _still(self, current: int | None) -> Stored | None:
        if (last := self._last) and last[0] == current:
            with suppress(FileNotFoundError, DamageError):  # gc has removed that version
                if _state(last[2].version) == last[1]:
                    return last[2]
        return None

    def _choose(self, current: int | None) -> tuple[Version, PinnedInputs]:
        """Take the current version, unless the model is from a later one or cannot read it."""
        link, feature_set, lacking = self.link, self.feature_set, ""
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
