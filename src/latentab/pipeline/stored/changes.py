"""Finding which incoming rows are new to a version, and which change a row that it holds.

A row's hash is the sum of its cells' hashes. Subtracting the hashes of the columns that were not
sent from the stored ``_key`` therefore gives the hash of those that were sent, and most of the
stored columns need not be read.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from pyarrow import parquet

from latentab.data.identity import KEY, batch_hashes, row_hashes, with_copies
from latentab.feature_store.layout import Version, VersionFolder
from latentab.feature_store.scanning import pick, scan
from latentab.pipeline.stored.resent import maybe_resent
from latentab.readers.source import Source

NEW, LEFT_OUT = -1, -2


@dataclass(frozen=True)
class Changes:
    given: Source
    places: np.ndarray
    """Each given row's place among the version's rows, or else ``NEW`` or ``LEFT_OUT``."""
    differs: np.ndarray
    """A mask of the given rows that change a stored one."""
    sent: list[str]
    """The source columns that the rows came with."""

    @classmethod
    def find(
        cls, base: Version, given: Source, key: list[str], are_new: bool | None = False
    ) -> Self:
        """Rows are matched on the key; without one, on the source columns that were given.

        With no key, ``are_new`` says whether rows that equal stored ones are new. None leaves that
        to be judged from the rows.
        """
        source = base.manifest.columns.source
        sent = [name for name in source if name in given.schema]
        hashes = batch_hashes(given.batches(key or sent))
        stored = stored_keys(base, [] if key else [n for n in source if n not in sent])
        is_old = np.full(len(hashes), bool(key) or not are_new)
        if are_new is None and not key:
            is_old = maybe_resent(hashes, stored["_key"].to_numpy().view(np.uint64))
        stored = stored.filter(pl.col("_key").is_in(pl.Series(hashes.view(np.int64)).implode()))
        stored = stored.with_columns(_copy=pl.int_range(pl.len(), dtype=pl.UInt32).over("_key"))
        matched = with_copies(hashes[is_old]).join(
            stored, on=KEY, how="left", maintain_order="left"
        )
        places, differs = np.full(len(hashes), NEW), np.zeros(len(hashes), bool)
        places[is_old] = matched["place"].fill_null(NEW).to_numpy()
        if compared := [name for name in given.schema if name not in (key or sent)]:
            now = batch_hashes(given.batches(compared))
            for part, here, own in parts_among(base, places):
                if len(own):
                    before = pick(scan([part]), compared, "").collect()[own]
                    differs[here] = row_hashes(before) != now[here]
        return cls(given, places, differs, sent)

    @property
    def added(self) -> np.ndarray:
        return self.places == NEW

    @property
    def n_added(self) -> int:
        return int(self.added.sum())

    @property
    def n_changed(self) -> int:
        return int(self.differs.sum())

    @property
    def n_same(self) -> int:
        """How many of the given rows the version holds already, just as they are."""
        return int((self.places >= 0).sum()) - self.n_changed


def parts_among(
    base: VersionFolder, places: np.ndarray
) -> Iterator[tuple[Path, np.ndarray, np.ndarray]]:
    """Yield each file, which of the ``places`` are in it, and their places within it."""
    ordered, start = places[order := np.argsort(places, kind="stable")], 0
    for part in base.parts:
        stop = start + parquet.read_metadata(part).num_rows
        here = order[slice(*ordered.searchsorted([start, stop]))]
        yield part, here, places[here] - start
        start = stop


def stored_among(base: VersionFolder, hashes: np.ndarray, less: Sequence[str]) -> pl.DataFrame:
    """Return those of the ``stored_keys`` that are among ``hashes``."""
    wanted = pl.Series(hashes.view(np.int64)).implode()
    return stored_keys(base, less).filter(pl.col("_key").is_in(wanted))


def stored_keys(base: VersionFolder, less: Sequence[str]) -> pl.DataFrame:
    """Return each row's ``_key`` without the columns ``less``, its ``_fold`` and its ``place``."""
    found = []
    for part in base.parts:
        rows = pick(scan([part]), ["_key", "_fold", *less], "").collect()
        keys = rows["_key"].to_numpy().view(np.uint64)
        keys = keys - row_hashes(rows, less) if less else keys
        found.append(rows.select("_fold", _key=keys.view(np.int64)))
    return pl.concat(found).with_columns(place=pl.int_range(pl.len()))
