"""Applying a model to a frame in memory, for ``Embedder`` and the MLflow models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from latentab.data.spelling import matching_names
from latentab.derived.base import Warn
from latentab.derived.derivation import Derivation
from latentab.derived.rows import derived_frame
from latentab.encoders.inputs import Inputs
from latentab.preprocessing.columns import Columns
from latentab.preprocessing.doubts import Doubts
from latentab.preprocessing.few_rows import MAX_ROWS, FewRows
from latentab.readers.frames import Table, as_frame, cells_of

_MAX_HASHED_ROWS = 1000


@dataclass(frozen=True)
class Incoming:
    typed: Inputs
    hashes: Callable[[], np.ndarray]
    """Returns ``Columns.hashes`` for a sample of the rows."""


def read_rows(
    table: Table, names: Sequence[str], columns: Columns, derivation: Derivation, warn: Warn
) -> Incoming:
    """Turn a pandas or polars frame, whose columns are called ``names``, into a model's inputs."""
    needed = derivation.needed_for(columns.types)
    if renamed := matching_names(names, [*needed, *derivation.optional]):
        names = [renamed.get(name, name) for name in names]
    is_whole = len(distinct := set(names)) == len(names) and distinct.issuperset(needed)
    if not derivation and is_whole and 0 < len(table) <= MAX_ROWS:

        def series(name: str) -> pl.Series:
            return as_frame(table, names, [name]).to_series()

        few = FewRows.read(columns, dict(zip(names, cells_of(table), strict=True)), series)
        found, doubts = Incoming(few.typed, few.hashes), few.doubts()
    else:
        frame = as_frame(table, names, {*needed, *derivation.optional})
        frame = derived_frame(derivation, frame, warn) if derivation else frame
        step = max(-(-len(frame) // _MAX_HASHED_ROWS), 1)
        found = Incoming(columns.transform(frame), lambda: columns.hashes(frame.gather_every(step)))
        doubts = Doubts.of(columns, frame, found.typed)
    for message in doubts.messages(columns, "the model"):
        warn(message)
    return found
