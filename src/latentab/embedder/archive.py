"""Writing and reading the zip file that an ``Embedder`` is saved as."""

import io
import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from latentab import __version__
from latentab.derived.derivation import Derivation
from latentab.errors import InputError, check_format
from latentab.learned.model import FeatureModel

# Format 2 added the derived columns of an Embedder that came from a store.
FORMAT_VERSION = 2
_DESCRIPTION, MODEL, HASHES = "embedder.json", "encoder", "training_rows.npy"
DERIVED = "derived"


def pack(
    description: dict[str, Any],
    model: FeatureModel,
    derivation: Derivation,
    training_hashes: np.ndarray,
) -> bytes:
    """Return a zip file, as bytes, with the model, its description and the training hashes."""
    description = {"format_version": FORMAT_VERSION, "latentab_version": __version__, **description}
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(packed, "w") as archive:
        folder = Path(scratch)
        model.save(folder / MODEL)
        derivation.save(folder / DERIVED)
        np.save(folder / HASHES, training_hashes)
        (folder / _DESCRIPTION).write_text(json.dumps(description))
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            # ZipInfo has a fixed timestamp by default, so the same model gives the same bytes.
            entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


@contextmanager
def unpacked(packed: bytes, label: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Extract a saved file into a temporary folder, and yield that folder and the description.

    ``label`` is the name that error messages give the file.
    """
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with zipfile.ZipFile(io.BytesIO(packed)) as archive:
                stored = json.loads(archive.read(_DESCRIPTION))
                check_format(label, stored.get("format_version"), FORMAT_VERSION)
                archive.extractall(scratch)
        except (zipfile.BadZipFile, KeyError) as error:
            raise InputError(f"{label} is damaged, or not a file from Embedder.save.") from error
        yield Path(scratch), stored
