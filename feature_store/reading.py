"""Reading the store from Python."""

import os
import warnings
from collections.abc import Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING, TypeVar

from latentab.base.errors import LeakWarning
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.stores import Store

if TYPE_CHECKING:
    import polars as pl

    from latentab.applying.nearest import Neighbourhood

Frame = TypeVar("Frame")
Moment = date | str | float


class FeatureStore:
    """The feature sets in a store.

    Args:
        home: A store's URL or folder, or a home. By default that is ``LATENTAB_HOME`` or else
            ``./latentab-home``. A home's store is ``LATENTAB_STORE`` or else its folder ``store``.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._store = Store.for_reading(home)
        self._searched: tuple[object, Neighbourhood] | None = None

    def read(
        self,
        name: str,
        version: int | None = None,
        *,
        columns: Sequence[str] | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
    ) -> "pl.LazyFrame":
        """A version's rows; by default the current version's.

        The frame is tied to that version's own files, so later runs do not change it.

        Args:
            columns: The columns to read; by default all.
            start: Keep rows whose event time is this or later. With no zone, it is in the column's.
            end: Keep rows whose event time is before this.
        """
        from latentab.feature_store.scanning import scan_version

        found = FeatureSet.existing(self._store, name).find(version)
        return scan_version(found, columns, start, end)

    def similar(
        self,
        name: str,
        id: object,
        count: int = 10,
        *,
        version: int | None = None,
        at: Moment | None = None,
    ) -> "pl.DataFrame":
        """The key columns and ``distance`` of the rows whose embeddings are nearest to one row's.

        The first call loads the embeddings, and later calls on the same version reuse them.

        Args:
            id: The row's id. In a version without one, its ``_key``.
            count: How many other rows to return.
            at: In a version with times, each entity is taken at its latest row up to this time.
                By default that is its latest row of all.
        """
        from latentab.applying.nearest import Neighbourhood

        found = FeatureSet.existing(self._store, name).find(version)
        wanted, searched = (name, found.manifest.files, at), self._searched
        if searched is None or searched[0] != wanted:
            with found.explaining_damage():
                self._searched = searched = wanted, Neighbourhood.of(found, at)
        return searched[1].nearest(id, count)

    def join(
        self,
        events: Frame,
        name: str,
        on: str | Sequence[str],
        at: str,
        *,
        version: int | None = None,
        columns: Sequence[str] | None = None,
        max_age: timedelta | str | float | None = None,
        as_known: bool = False,
    ) -> Frame:
        """Each event with the latest stored row of its entity that is not from after it.

        The events come back as they were given, in number, order and kind of frame (polars or
        pandas), with nulls where nothing matches. A ``LeakWarning`` says if the encoder was trained
        on labels from after an event.

        Args:
            on: The events' key: one or more stored columns, or any name for the id.
            at: The events' time column. With no zone, it is in the column's.
            columns: The stored columns to add; by default the features and the event time.
            max_age: Match no row that is older than this at the event, such as ``"30d"``.
            as_known: Use only what had been written to the store by the time of the event.
        """
        import polars as pl

        from latentab.feature_store.joining import point_in_time
        from latentab.readers.frames import to_polars

        found = FeatureSet.existing(self._store, name).find(version)
        keys = [on] if isinstance(on, str) else list(on)
        given = events.collect() if isinstance(events, pl.LazyFrame) else events
        frame = given if isinstance(given, pl.DataFrame) else to_polars(given, [*keys, at])
        with found.explaining_damage():
            joined = point_in_time(found, frame, keys, at, columns, max_age, as_known)
        taken = list(map(str, getattr(given, "columns", ())))
        for message in joined.warnings:
            warnings.warn(message, LeakWarning, stacklevel=2)
        added = joined.named_apart_from(taken)
        if isinstance(given, pl.DataFrame):
            whole = given.hstack(added)
            return whole.lazy() if given is not events else whole  # type: ignore[return-value]
        import pandas as pd

        return pd.concat([given, added.to_pandas().set_axis(given.index)], axis=1)  # type: ignore[attr-defined]
