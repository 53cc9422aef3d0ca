"""Which of some rows a version lacks, and which it holds with other values.

A row's hash is the sum of its cells' hashes. So the stored ``_key``, less the hashes of the columns
that were not sent, is the hash of those that were, and most of the store need not be read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from latentab.data.identity import row_hashes, with_copies
from latentab.feature_store.layout import VersionFolder
from latentab.feature_store.scanning import pick, scan
from latentab.readers.source import Source


@dataclass(frozen=True)
class Changes:
    given: Source
    added: np.ndarray
    """Marks the given rows that are new."""
    places: pl.DataFrame
    """For each changed row, its ``part`` and its ``place`` in it."""
    changed: pl.DataFrame
    """Those rows as they were given."""

    @classmethod
    def find(cls, base: VersionFolder, given: Source, key: list[str], source: list[str]) -> Self:
        """Rows are matched on the key; without one, on the ``source`` columns that were given."""
        identity = key or [name for name in source if name in given.schema]
        omitted = [] if key else [name for name in source if name not in given.schema]
        hashes = np.concatenate([row_hashes(batch) for batch in given.batches(identity)])
        stored = stored_among(base, hashes, omitted).with_columns(
            _copy=pl.int_range(pl.len(), dtype=pl.UInt32).over("_key")
        )
        matched = with_copies(hashes).join(
            stored, on=["_key", "_copy"], how="left", maintain_order="left"
        )
        added = matched["part"].is_null().to_numpy()
        differs = np.zeros(len(added), bool)
        if compared := [name for name in given.schema if name not in identity]:
            now = np.concatenate([row_hashes(batch) for batch in given.batches(compared)])
            known = matched.with_row_index("row").drop_nulls("part")
            for (part,), here in known.group_by("part"):
                before = pick(scan([base.parts[part]]), compared, "").collect()[here["place"]]
                differs[here["row"]] = row_hashes(before) != now[here["row"]]
        return cls(given, added, matched.filter(differs)["part", "place"], given.take(differs))

    def in_part(self, position: int, old: pl.DataFrame) -> tuple[np.ndarray, pl.DataFrame]:
        """The places in a part that change, and their new rows with ``old``'s columns.

        A column that was left out, such as the target, keeps its stored values.
        """
        here = self.places["part"] == position
        places, after = self.places["place"].filter(here).to_numpy(), self.changed.filter(here)
        columns = (after.get_column(v.name) if v.name in after else v for v in old[places])
        return places, pl.DataFrame(list(columns))


def stored_among(base: VersionFolder, hashes: np.ndarray, less: Sequence[str]) -> pl.DataFrame:
    """``_key``, ``_fold``, ``part`` and ``place`` of the rows whose key, without the columns
    ``less``, is one of the hashes."""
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
    """With every column of the schema, in its order; nulls where one was not given."""
    return pl.concat([pl.DataFrame(schema=schema), rows], how="diagonal")
