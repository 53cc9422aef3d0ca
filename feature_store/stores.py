"""Where a store is: in the home, in another folder or in a bucket."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from latentab import formats
from latentab.feature_store.local import MOVED, LocalStorage
from latentab.feature_store.storage import Storage
from latentab.places.home import STORE_VARIABLE, find_home
from latentab.places.paths import Place, absolute, is_url, local_path


@dataclass(frozen=True)
class Store:
    location: str
    cache: Path | None = None
    """Where local copies of a bucket's files are kept. If None, none outlives its use."""

    @classmethod
    def of(cls, home: Path) -> Self:
        """Return the store that ``LATENTAB_STORE`` names, or else the home's own."""
        return cls(absolute(os.environ.get(STORE_VARIABLE) or home / "store"), home / "cache")

    @classmethod
    def for_reading(cls, place: Place | None) -> Self:
        """``place`` is a store's URL or folder, or a home. Nothing is written to either."""
        if place and is_url(place):
            return cls(os.fspath(place))
        home = find_home(place and local_path(place))
        if not (home / "store").is_dir() and any(home.glob("*/v[0-9]*/manifest.json")):
            return cls(str(home))
        return cls(cls.of(home).location)

    def names(self) -> list[str]:
        """Return the names of the folders that may be feature sets."""
        if is_url(self.location):
            from latentab.places.bucket import Bucket

            return sorted(Bucket(self.location).folders())
        return sorted(path.name for path in Path(self.location).glob("*/"))

    def holding(self, name: str) -> Self:
        """Return the store that a feature set is in: this one, unless it has been moved."""
        if is_url(self.location) or not (path := Path(self.location, name, MOVED)).exists():
            return self
        return replace(self, location=formats.read("move", path)["store"])

    def storage(self, name: str) -> Storage:
        if not is_url(location := self.holding(name).location):
            return LocalStorage(Path(location, name))
        from latentab.feature_store.remote import BucketStorage

        url = f"{location.rstrip('/')}/{name}"
        server = os.environ.get("AWS_ENDPOINT_URL", "")
        own = f"{name}-{hashlib.sha256(f'{server} {url}'.encode()).hexdigest()[:12]}"
        return BucketStorage(url, self.cache and self.cache / own)
