"""Looking for repeated rows in the columns that are features; see ``latentab.data.copies``."""

from dataclasses import replace

import numpy as np

from latentab.config import Roles
from latentab.data.copies import Repeats, find_repeats
from latentab.data.identity import row_hashes
from latentab.data.kinds import kind_of
from latentab.data.rows import Rows
from latentab.preprocessing.columns import feature_names
from latentab.readers.source import Source

_CELLS_PER_READ = 4_000_000


def repeats_in(source: Source, rows: Rows, config: Roles) -> Repeats:
    """Find the repeated rows of a table, without holding all of it in memory.

    ``rows`` holds the labels and groups of the same table, and need not hold its features.
    """
    names = feature_names(list(source.schema), config)
    if not (names := [name for name in names if kind_of(source.schema[name]) != "other"]):
        return Repeats()
    hashes = np.concatenate([row_hashes(batch) for batch in source.batches(names)])
    step = max(_CELLS_PER_READ // max(source.n_rows, 1), 1)
    frames = (source.read(names[start : start + step]) for start in range(0, len(names), step))
    return find_repeats(rows, hashes, (values for frame in frames for values in frame))


def mark_copies(rows: Rows, config: Roles) -> tuple[Rows, Repeats]:
    """Return an in-memory table with ``Rows.copies`` filled in, and what was found."""
    repeats = repeats_in(Source.of(rows.frame, "the rows"), rows, config)
    return replace(rows, copies=repeats.copies), repeats
