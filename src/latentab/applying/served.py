"""What an MLflow model does with a request."""

import logging
import threading
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import numpy as np
import polars as pl

from latentab.applying.applier import Applier, Outputs
from latentab.applying.entities import with_stored_values
from latentab.applying.loaded_version import LoadedVersion
from latentab.applying.recent_events import EVENTS, parsed, with_events
from latentab.applying.store_link import LinkedStore
from latentab.applying.stored import Stored
from latentab.base.errors import InputError, did_you_mean
from latentab.data.kinds import as_datetime
from latentab.data.spelling import matching_names
from latentab.data.zones import read_in
from latentab.inputs.collection import NO_INPUTS, PinnedInputs
from latentab.readers.frames import Table, as_frame

log = logging.getLogger("latentab")

_MAX_SKEW_SECONDS = 300


@dataclass(frozen=True)
class Served:
    applier: Applier
    store: LinkedStore | None
    own_inputs: PinnedInputs = NO_INPUTS
    """A model from before format 4 holds its inputs, and has no ``store``."""

    @classmethod
    def of(cls, loaded: LoadedVersion, store: LinkedStore | None, predicts: bool = True) -> Self:
        champion = loaded.champion if predicts else None
        applier = Applier(
            loaded.model, loaded.derivation, champion=champion, training_folds=loaded.training_folds
        )
        if store and loaded.derivation.inputs:
            store()  # so that a fault shows on loading, and not in the first request
        return cls(applier, store, NO_INPUTS if store else loaded.inputs)

    def __call__(self, table: Table, names: list[str], events: list[Any] | None = None) -> Outputs:
        """``events`` has each row's ``_events``."""
        applier = self.applier
        renamed = matching_names(names, applier.needs)
        names = [renamed.get(name, name) for name in names]
        lacks_some = not applier.needs.keys() <= {*names}
        is_linked = self.store and (applier.derivation.inputs or lacks_some)
        stored = self.store() if self.store and is_linked else None
        is_now: list[bool] = []
        if stored and (lacks_some or _has_blank_times(table, names, stored)):
            table, names, is_now = self._completed(table, names, stored)
        for name in (name for name in applier.needs if lacks_some and name not in names):
            raise InputError(f"the input has no column {name!r}. {did_you_mean(name, names)}")
        inputs, given = (
            stored.inputs if stored else self.own_inputs,
            list(map(parsed, events or ())),
        )
        if not any(given):
            return applier.apply(table, names, inputs, log.warning).columns
        if not stored:
            raise InputError(f"{EVENTS} needs a model that reads a log from the store.")
        # One at a time, so that no row's events can reach another row through a shared category.
        made = []
        for place, row in enumerate(as_frame(table, names).iter_slices(1)):
            amended, ahead = with_events(
                applier.derivation, inputs, row, given[place], stored.deleted
            )
            moved = _moved(row, stored, ahead) if ahead and is_now and is_now[place] else row
            made.append(applier.apply(moved, names, amended, log.warning).columns)
        return {name: np.concatenate([each[name] for each in made]) for name in made[0]}

    def _completed(
        self, table: Table, names: list[str], stored: Stored
    ) -> tuple[Table, list[str], list[bool]]:
        """Give rows that have no time the present, and a bare id its entity's stored values.

        Also return which rows had no time.
        """
        config, needs = stored.version.manifest.settings, self.applier.needs
        renamed = matching_names(names, config.key_columns)
        names = [renamed.get(name, name) for name in names]
        if config.groups.collapse or config.id is None:
            return table, names, []
        is_bare = not needs.keys() & {*names} - {*config.key_columns}
        if config.id not in names and is_bare:
            raise InputError(
                f"the input has no column {config.id!r}. {did_you_mean(config.id, names)}"
            )
        if config.id not in names:
            return table, names, []
        frame, is_now = as_frame(table, names), list[bool]()
        if is_bare and frame[config.id].has_nulls():
            raise InputError(f"a row has no value in {config.id!r}.")
        if config.time is not None and config.time not in names:
            frame = frame.hstack([stored.now().new_from_index(0, len(frame))])
            is_now, is_bare = [True] * len(frame), True
        elif config.time is not None and is_bare and frame[config.time].has_nulls():
            now, is_now = stored.now(), frame[config.time].is_null().to_list()
            frame = frame.with_columns(_like(frame[config.time], now).fill_null(now[0]))
        if is_bare and (absent := [name for name in needs if name not in frame.columns]):
            known = stored.rows_of(frame[config.id], absent)
            frame = with_stored_values(frame, known, config, absent, log.warning)
        return frame, frame.columns, is_now


def _has_blank_times(table: Table, names: list[str], stored: Stored) -> bool:
    time = stored.version.manifest.settings.time
    return time in names and as_frame(table, names, [str(time)]).to_series().has_nulls()


def _like(times: pl.Series, now: pl.Series) -> pl.Series:
    if zone := getattr(now.dtype, "time_zone", None):
        return read_in(times, zone)
    return as_datetime(times) if now.dtype.is_temporal() else times.cast(now.dtype)


def _moved(row: pl.DataFrame, stored: Stored, ahead: float) -> pl.DataFrame:
    """Take the present from the sender, whose clock may be a little ahead of ours."""
    if ahead > _MAX_SKEW_SECONDS * 1e6:
        raise InputError(
            f"{EVENTS} has an event that is {ahead / 6e7:,.0f} minutes in the future. Is its time "
            "zone right?"
        )
    time = row[str(stored.version.manifest.settings.time)]
    return row.with_columns(time + timedelta(microseconds=ahead))


class Following:
    """Serves whichever version is current. Requests go to the last one while the next is loaded."""

    def __init__(self, first: Served, store: LinkedStore) -> None:
        self._served, self._store, self._loading = first, store, threading.Lock()
        self._predicts, self._seen = first.applier.champion is not None, object()

    def __call__(self, table: Table, names: list[str], events: list[Any] | None = None) -> Outputs:
        if self._loading.acquire(blocking=False):
            try:
                self._follow()
            except (InputError, OSError) as error:
                log.warning("the current version cannot be served yet (%s)", error)
            finally:
                self._loading.release()
        return self._served(table, names, events)

    def _follow(self) -> None:
        if (number := self._store.current()) in (self._seen, None):
            return
        version = self._store.feature_set.version(number or 0)
        if version.manifest.space != self._store.link.space:
            version.check("encoder", "champion", "derived")
            loaded = LoadedVersion.of(version)
            if self._predicts and loaded.champion is None:
                raise InputError(f"{version.manifest.label} has no target.")
            store = self._store.for_version(version, loaded.derivation)
            self._served, self._store = Served.of(loaded, store, self._predicts), store
            log.info("Serving %s", version.manifest.label)
        self._seen = number
