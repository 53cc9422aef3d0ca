"""Exact nearest-neighbour search among a version's embeddings."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.base.names import SOURCE_SUFFIX
from latentab.data.kinds import as_clock, as_text, kind_of
from latentab.data.spelling import respelled
from latentab.data.zones import read_in, zone_of
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import pick, scan_in_place

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Neighbourhood:
    """One row for each entity, with its embedding in memory."""

    label: str
    keys: pl.DataFrame
    ids: pl.Series
    vectors: np.ndarray

    @classmethod
    def of(cls, version: Version, at: Any = None) -> Self:
        """Where an entity has rows at several times, take its latest, up to ``at`` if given."""
        manifest, config = version.manifest, version.manifest.settings
        names, label = config.stored_key or ["_key", "_copy"], manifest.label
        rows, time = scan_in_place(version), config.time
        keys = pick(rows, names, label).collect()
        wanted = np.ones(len(keys), bool)
        if at is not None and time is None:
            raise InputError(f"{label} was made without --time, so its rows have no time.")
        if time:
            stamps = pick(rows, [time], label).collect().to_series()
            if at is not None:
                moment = pl.Series("at", [at])
                is_number = kind_of(stamps.dtype) == "number"
                moment = moment.cast(pl.Float64, strict=False) if is_number else moment
                moment = moment if is_number else read_in(moment, zone_of(stamps))
                if (limit := as_clock(moment)[0]) is None:
                    raise InputError(f"at must be a number, as {time!r} is, not {at!r}.")
                wanted = (as_clock(stamps) <= limit).to_numpy()
            if time in names[1:]:
                wanted = _latest(keys.to_series(), as_clock(stamps), wanted)
        keys, rows = keys.filter(wanted), rows.filter(pl.lit(pl.Series(wanted)))
        return cls(label, keys, as_text(keys.to_series()), _comparable(version, rows))

    def nearest(self, entity: Any, count: int) -> pl.DataFrame:
        """Return the key columns and Euclidean ``distance`` of the nearest other entities."""
        if count < 1:
            raise InputError(f"the number of rows must be at least 1, got {count}.")
        given = pl.Series(self.ids.name, [entity])
        own = (self.ids == as_text(given)[0]).arg_true()
        if own.is_empty():
            own = (self.ids == respelled(given, self.ids, str(self.keys.dtypes[0]))[0]).arg_true()
        if own.is_empty():
            raise InputError(
                f"{self.label} has no row whose {self.ids.name!r} is {entity!r}. It has values "
                f"such as {quoted(self.ids, 3)}."
            )
        squares, centre = np.empty(len(self.vectors), np.float32), self.vectors[own[0]]
        for start in range(0, len(squares), _BLOCK_ROWS):
            gaps = self.vectors[start : start + _BLOCK_ROWS] - centre
            squares[start : start + _BLOCK_ROWS] = np.einsum("ij,ij->i", gaps, gaps)
        squares[own[0]], count = np.nan, min(count, len(squares) - 1)
        found = np.sort(np.argpartition(squares, count)[:count])
        found = found[np.argsort(squares[found], kind="stable")]
        keys = self.keys[found].rename({"distance": "distance" + SOURCE_SUFFIX}, strict=False)
        return keys.with_columns(distance=pl.Series(np.sqrt(squares[found], dtype=np.float64)))


def _comparable(version: Version, rows: pl.LazyFrame) -> np.ndarray:
    """Return the embeddings that the rows would get if they were new.

    A training row's stored values come from one member, and members differ by more than similar
    rows do. So those rows are embedded again.
    """
    manifest = version.manifest
    stored = pick(rows, manifest.columns.embedding, manifest.label).collect()
    vectors = stored.to_numpy(order="c", writable=True)
    if len(places := np.flatnonzero(rows.select("_fold").collect().to_series().is_not_null())):
        from latentab.learned.model import FeatureModel  # torch is slow to import

        version.check("encoder")
        model, start = replace(FeatureModel.load(version.encoder), scorer=None), 0
        fitted = pick(rows.drop_nulls("_fold"), model.preprocessor.columns.names, manifest.label)
        for batch in fitted.collect_batches(chunk_size=16 * _BLOCK_ROWS):
            vectors[places[start : (start := start + len(batch))]] = model.features(batch).embedding
    return vectors


def _latest(ids: pl.Series, times: pl.Series, among: np.ndarray) -> np.ndarray:
    rows = pl.DataFrame({"id": ids, "time": times}).with_row_index("row").filter(among)
    chosen = rows.group_by("id").agg(pl.col("row").get(pl.col("time").arg_max()))["row"]
    mask = np.zeros(len(ids), bool)
    mask[chosen.to_numpy()] = True
    return mask
