"""Moving a feature set, with all its versions, from a disk to a bucket."""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

from latentab import formats
from latentab.base.errors import InputError
from latentab.feature_store.checking import verify
from latentab.feature_store.files import describe, files_in, sync
from latentab.feature_store.layout import MANIFEST, FeatureSet
from latentab.feature_store.local import MOVED, LocalStorage
from latentab.feature_store.remote import BucketStorage
from latentab.feature_store.storage import Records
from latentab.feature_store.stores import Store
from latentab.places.paths import is_url

log = logging.getLogger("latentab")
_BEGUN = "moving.json"
"""Says where an unfinished move has put copies, and lists the checksums of their manifests."""


def unfinished_move(store: Store, name: str) -> str | None:
    """Describe the copies that an interrupted move has left, if there are any."""
    if is_url(store.location) or not (path := Path(store.location, name, _BEGUN)).exists():
        return None
    url = formats.read("move", path)["store"]
    return (
        f"{url}/{name}, where a move was interrupted. Finish it with 'latentab move {name} {url}', "
        f"or remove that folder, {store.cache} and {path}"
    )


def move_to_bucket(store: Store, name: str, url: str) -> FeatureSet:
    """It is safe to repeat, and completes what an interrupted call left.

    The disk's files go only once the bucket's have been read back. A pointer takes their place.
    """
    if not is_url(url := url.rstrip("/")):
        raise InputError(f"{url} is not a bucket's URL, such as s3://BUCKET/store. Use mv.")
    source, now = FeatureSet.existing(store, name), store.holding(name).location.rstrip("/")
    if is_url(store.location) or (is_url(now) and now != url):
        raise InputError(f"{name!r} is in a bucket already, at {now}.")
    root = Path(store.location, name)
    if isinstance(source.storage, LocalStorage):
        with source.storage.lock():
            begun = formats.read("move", root / _BEGUN) if (root / _BEGUN).exists() else {}
            if begun and begun["store"] != url:
                raise InputError(f"there are copies in {unfinished_move(store, name)}.")
            target = FeatureSet.named(Store(url, store.cache), name)
            _copy(source, root, target, url, begun.get("manifests", []))
            source.storage.write(MOVED, formats.encoded("move", store=url))
            sync(root)
    (root / "current").unlink(missing_ok=True)  # first, so that no reader gets half of the rows
    for path in (path for path in list(root.iterdir()) if path.name not in (MOVED, ".lock")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return FeatureSet.existing(store, name)


def _manifests(feature_set: FeatureSet) -> set[str]:
    found = (feature_set.storage.read(f"{each.name}/{MANIFEST}") for each in feature_set.versions())
    return {hashlib.sha256(content or b"").hexdigest() for content in found}


def _copy(source: FeatureSet, root: Path, target: FeatureSet, url: str, sent: list[str]) -> None:
    """``sent`` are the manifests of an interrupted call. The disk's may have changed since."""
    storage, current, numbers = target.storage, source.current(), source.numbers()
    assert isinstance(storage, BucketStorage)

    def versions() -> Iterator[tuple[int, Path, Records]]:
        for version in source.versions():
            manifest = describe(version.file(MANIFEST))
            yield version.number, version.path, {**version.manifest.files, MANIFEST: manifest}

    if problems := verify(source, numbers):
        raise InputError(f"{problems[0]} Nothing was moved.")
    with storage.lock():
        if not _manifests(target) <= (ours := {*_manifests(source), *sent}):
            raise InputError(f"{storage.location('')} holds another feature set already.")
        source.storage.write(_BEGUN, formats.encoded("move", store=url, manifests=sorted(ours)))
        sync(root)
        versioned = {version.name for version in source.versions()} | {"current", _BEGUN}
        for path in root.iterdir():
            if path.name not in versioned and not path.name.startswith("."):
                files = files_in(path).values() if path.is_dir() else [path]
                names = {file.relative_to(root).as_posix(): file for file in files}
                for name, file in names.items():
                    storage.write(name, file.read_bytes())
                if sent and path.is_dir():
                    storage.remove([n for n in storage.listing(path.name) if n not in names])
        storage.receive(versions(), current)
        for place in storage.sweep() if sent else ():  # it may hold what has been purged since
            log.warning("copies from the interrupted move remain: %s", place)
