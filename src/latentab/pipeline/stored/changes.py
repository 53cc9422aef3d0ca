"""Finding which incoming rows are new to a version, and which change a row that it holds.

A row's hash is the sum of its cells' hashes. Subtracting the hashes of the columns that were not
sent from the stored ``_key`` therefore gives the hash of those that were sent, and most of the
stored columns need not be read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from latentab.data.identity import batch_hashes, row_hashes, with_copies
from latentab.feature_store.layout import VersionFolder
from latentab.feature_store.scanning import pick, scan
from latentab.readers.source import Source


@dataclass(frozen=True)
class Changes:
    given: Source
    added: np.ndarray
    """A mask of the given rows that the version does not hold."""
    places: pl.DataFrame
    """For each changed row, the number of its file (``part``) and its row there (``place``)."""
    changed: pl.DataFrame
    """The changed rows, with their new values."""
    n_same: int
    """How many of the given rows the version holds already, just as they are."""

    @classmethod
    def find(
        cls,
        base: VersionFolder,
        given: Source,
        key: list[str],
        source: list[str],
        append: bool = False,
    ) -> Self:
        """Rows are matched on the key; without one, on the ``source`` columns that were given.

        With ``append`` and no key, every row is new.
        """
        identity = key or [name for name in source if name in given.schema]
        omitted = [] if key else [name for name in source if name not in given.schema]
        hashes = batch_hashes(given.batches(identity))
        stored = stored_among(base, hashes, omitted).with_columns(
            _copy=pl.int_range(pl.len(), dtype=pl.UInt32).over("_key")
        )
        matched = with_copies(hashes).join(
            stored.clear() if append and not key else stored,
            on=["_key", "_copy"],
            how="left",
            maintain_order="left",
        )
        added = matched["part"].is_null().to_numpy()
        differs = np.zeros(len(added), bool)
        if compared := [name for name in given.schema if name not in identity]:
            now = batch_hashes(given.batches(compared))
            known = matched.with_row_index("row").drop_nulls("part")
            for (part,), here in known.group_by("part"):
                before = pick(scan([base.parts[part]]), compared, "").collect()[here["place"]]
                differs[here["row"]] = row_hashes(before) != now[here["row"]]
        places, n_same = matched.filter(differs)["part", "place"], int((~added & ~differs).sum())
        return cls(given, added, places, given.take(differs), n_same)

    @property
    def n_added(self) -> int:
        return int(self.added.sum())

    @property
    def n_changed(self) -> int:
        return len(self.places)

    def in_part(self, position: int, old: pl.DataFrame) -> tuple[np.ndarray, pl.DataFrame]:
        """Return the positions of one file's changed rows, and their new values.

        A column that was left out, such as the target, keeps its stored values.
        """
        here = self.places["part"] == position
        places, after = self.places["place"].filter(here).to_numpy(), self.changed.filter(here)
        columns = (after.get_column(v.name) if v.name in after else v for v in old[places])
        return places, pl.DataFrame(list(columns))


def stored_among(base: VersionFolder, hashes: np.ndarray, less: Sequence[str]) -> pl.DataFrame:
    """Find the stored rows whose key, leaving out the columns ``less``, is one of ``hashes``.

    Return their ``_key`` without those columns, and their ``_fold``, ``part`` and ``place``.
    """
    found = []
    for position, part in enumerate(base.parts):
        rows = pick(scan([part]), ["_key", "_fold", *less], "").collect()
        keys = rows["_key"].to_numpy().view(np.uint64)
        keys = keys - row_hashes(rows, less) if less else keys
        where = {
            "part": pl.lit(position, pl.Int32),
            "place": pl.int_range(pl.len(), dtype=pl.Int32),
        }
        found.append(rows.select("_fold", _key=keys.view(np.int64), **where))
    wanted = pl.Series(hashes.view(np.int64)).implode()
    return pl.concat(found).filter(pl.col("_key").is_in(wanted))


def replaced(old: pl.DataFrame, places: np.ndarray, rows: pl.DataFrame) -> pl.DataFrame:
    order = np.arange(len(old))
    order[places] = len(old) + np.arange(len(rows))
    return pl.concat([old, rows])[order]


def widened(rows: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Return the rows with every column of the schema, filled with nulls if it was not given."""
    return pl.concat([pl.DataFrame(schema=schema), rows], how="diagonal")
