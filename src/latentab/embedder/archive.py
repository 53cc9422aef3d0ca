"""Writing and reading the zip file that an ``Embedder`` is saved as."""

import io
import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from latentab import __version__, formats
from latentab.applying.applier import Applier
from latentab.base.errors import InputError
from latentab.feature_store.layout import VersionFolder
from latentab.inputs.collection import PinnedInputs

_DESCRIPTION = "embedder.json"


def pack(description: dict[str, Any], applier: Applier, inputs: PinnedInputs) -> bytes:
    """Return a zip file, as bytes, that is laid out as a version and needs no store."""
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(packed, "w") as archive:
        folder = (files := VersionFolder(scratch)).path
        applier.model.save(files.encoder)
        applier.training_folds.save(files.encoder)
        applier.derivation.save(files)
        inputs.save(files)
        np.save(files.training_hashes, applier.training_hashes)
        formats.write(
            "embedder", folder / _DESCRIPTION, latentab_version=__version__, **description
        )
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            # ZipInfo has a fixed timestamp by default, so the same model gives the same bytes.
            entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


@contextmanager
def unpacked(packed: bytes, label: str) -> Iterator[tuple[VersionFolder, dict[str, Any]]]:
    """Extract a saved file into a temporary folder, and yield that folder and the description.

    ``label`` is the name that error messages give the file.
    """
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with zipfile.ZipFile(io.BytesIO(packed)) as archive:
                stored = formats.upgraded("embedder", json.loads(archive.read(_DESCRIPTION)), label)
                archive.extractall(scratch)
        except (zipfile.BadZipFile, KeyError) as error:
            raise InputError(f"{label} is damaged, or not a file from Embedder.save.") from error
        yield VersionFolder(scratch), stored
