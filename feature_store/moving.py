"""Moving a feature set, with all its versions, from a disk to a bucket."""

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
            _copy(source, root, FeatureSet.named(Store(url, store.cache), name))
            formats.write("move", draft := root / f".{MOVED}", store=url)
            sync(draft)
            draft.replace(root / MOVED)
            sync(root)
    (root / "current").unlink(missing_ok=True)  # first, so that no reader gets half of the rows
    for path in (path for path in list(root.iterdir()) if path.name not in (MOVED, ".lock")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return FeatureSet.existing(store, name)


def _copy(source: FeatureSet, root: Path, target: FeatureSet) -> None:
    storage, current, numbers = target.storage, source.current(), source.numbers()
    assert isinstance(storage, BucketStorage)

    def versions() -> Iterator[tuple[int, Path, Records]]:
        for version in source.versions():
            manifest = describe(version.file(MANIFEST))
            yield version.number, version.path, {**version.manifest.files, MANIFEST: manifest}

    if problems := verify(source, numbers):
        raise InputError(f"{problems[0]} Nothing was moved.")
    with storage.lock():
        # Only an interrupted move leaves the very same versions there.
        for theirs in target.versions():
            name = f"{theirs.name}/{MANIFEST}"
            if storage.read(name) != source.storage.read(name):
                raise InputError(f"{storage.location('')} holds another feature set already.")
        versioned = {version.name for version in source.versions()} | {"current"}
        for path in root.iterdir():
            if path.name not in versioned and not path.name.startswith("."):
                for file in files_in(path).values() if path.is_dir() else [path]:
                    storage.write(file.relative_to(root).as_posix(), file.read_bytes())
        storage.receive(versions(), current)
