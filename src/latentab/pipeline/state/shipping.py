"""Handing files, frames and arrays between a run and workers that may not share its disk.

They go through the store, as Parquet, Arrow and NumPy files. Only the small records around them go
through Dask, so nothing in the store is a pickle.
"""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab.feature_store.files import files_in
from latentab.pipeline.state.scratch import unique_name
from latentab.pipeline.state.work import Work

_SMALL_BYTES = 2**18

Parcel = tuple[str, tuple[str, ...] | None]
"""A name on the shelf and, for a folder, the names of its files."""


@dataclass
class Shelf:
    """One side's view of the place that both sides can reach."""

    work: Work
    """Where this side writes, and keeps what it has fetched."""
    url: str | None
    """A folder in the bucket. It is None if both sides have the same disk."""
    _sent: dict[Path, Parcel] = field(default_factory=dict)

    def pack(self, value: object) -> bytes:
        packed, seen = io.BytesIO(), dict[int, tuple[object, object]]()

        def reference(part: object) -> object:
            if id(part) not in seen and (found := self._reference(part)):
                seen[id(part)] = part, found
            return seen[id(part)][1] if id(part) in seen else None

        class Packer(pickle.Pickler):
            persistent_id = staticmethod(reference)

        Packer(packed).dump(value)
        return packed.getvalue()

    def unpack(self, packed: bytes, once: bool = False) -> Any:
        """With ``once``, nobody will unpack this again, so its frames and arrays are removed."""
        loaded = dict[object, object]()

        def resolve(reference: Any) -> object:
            kind, parcel = reference
            if kind == "work":
                return self.work
            if reference not in loaded:
                loaded[reference] = path = self._fetch(parcel)
                if kind != "path":
                    loaded[reference] = (
                        np.load(path) if kind == "array" else pl.read_ipc(path.read_bytes())
                    )
                    if self.url or once:
                        path.unlink()
            return loaded[reference]

        class Unpacker(pickle.Unpickler):
            persistent_load = staticmethod(resolve)

        return Unpacker(io.BytesIO(packed)).load()

    def clear(self) -> None:
        if self.url:
            self._bucket.delete(list(self._bucket.listing()))

    @property
    def _bucket(self) -> Any:
        from latentab.places.bucket import Bucket

        return vars(self).setdefault("bucket", Bucket(str(self.url)))

    def _reference(self, part: object) -> object:
        if isinstance(part, Work) and self.url:
            return "work", None
        if isinstance(part, Path) and self.url:
            if part not in self._sent:
                self._sent[part] = self._send(part)
            return "path", self._sent[part]
        is_array = type(part) is np.ndarray and not part.dtype.hasobject
        if isinstance(part, pl.DataFrame) and part.estimated_size() > _SMALL_BYTES:
            part.write_ipc(path := self.work.folder / unique_name(), compression="lz4")
        elif is_array and part.nbytes > _SMALL_BYTES:  # type: ignore[attr-defined]
            np.save(path := self.work.folder / f"{unique_name()}.npy", part)  # type: ignore[arg-type]
        else:
            return None
        parcel = self._send(path) if self.url else (path.name, None)
        if self.url:
            path.unlink()
        return "array" if is_array else "frame", parcel

    def _send(self, path: Path) -> Parcel:
        name = unique_name() + path.suffix
        if path.is_file():
            self._bucket.put(name, path)
            return name, None
        for inner, file in (files := files_in(path)).items():
            self._bucket.put(f"{name}/{inner}", file)
        return name, tuple(files)

    def _fetch(self, parcel: Parcel) -> Path:
        name, inner = parcel
        if self.url and not (self.work.folder / name).exists():
            draft = self.work.folder / unique_name()
            if inner is None:
                self._bucket.download(name, draft)
            else:
                draft.mkdir()
            for each in inner or ():
                (draft / each).parent.mkdir(parents=True, exist_ok=True)
                self._bucket.download(f"{name}/{each}", draft / each)
            draft.rename(self.work.folder / name)
        return self.work.folder / name
