"""The file that ``--out`` names."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from latentab.errors import InputError
from latentab.feature_store.layout import VersionFolder
from latentab.readers.source import Source


@contextmanager
def writing_to(out: Path, source: Source, version: VersionFolder) -> Iterator[Path]:
    """Yield a path to write, which becomes ``out`` whole or not at all."""
    place = out.resolve()
    if place in (file.resolve() for file in source.files):
        raise InputError(f"--out {out} is the input, which would be overwritten.")
    if place.is_relative_to(version.path.parents[1].resolve()):
        raise InputError(f"--out {out} is inside the store, whose versions never change.")
    if out.is_dir() or out.suffix.lower() in (".csv", ".tsv", ".xlsx", ".json"):
        raise InputError(f"--out {out} must name a Parquet file.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {out}: cannot make its folder ({error.strerror}).") from error
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".latentab-") as scratch:
        yield (draft := Path(scratch) / "draft.parquet")
        draft.replace(out)
