"""What an MLflow model does with a request."""

import logging
import threading
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from latentab.applying.applier import Applier, Outputs
from latentab.applying.entities import with_stored_values
from latentab.applying.loaded_version import LoadedVersion
from latentab.applying.recent_events import EVENTS, parsed, with_events
from latentab.applying.store_link import LinkedStore
from latentab.applying.stored import Stored
from latentab.base.errors import InputError, did_you_mean
from latentab.data.spelling import matching_names
from latentab.inputs.collection import NO_INPUTS, PinnedInputs
from latentab.readers.frames import Table, as_frame

log = logging.getLogger("latentab")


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
        if stored and lacks_some:
            table, names = self._completed(table, names, stored)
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
        for row, own in zip(as_frame(table, names).iter_slices(1), given, strict=True):
            amended = with_events(applier.derivation, inputs, row, own, stored.deleted)
            made.append(applier.apply(row, names, amended, log.warning).columns)
        return {name: np.concatenate([each[name] for each in made]) for name in made[0]}

    def _completed(self, table: Table, names: list[str], stored: Stored) -> tuple[Table, list[str]]:
        """Give rows that have no time the present, and a bare id its entity's stored values."""
        config, needs = stored.version.manifest.settings, self.applier.needs
        renamed = matching_names(names, config.key_columns)
        names = [renamed.get(name, name) for name in names]
        if config.groups.collapse or config.id not in names:
            return table, names
        is_now = config.time is not None and config.time not in names
        if not is_now and needs.keys() & {*names} - {*config.key_columns}:
            return table, names
        frame = as_frame(table, names)
        if is_now:
            frame = frame.hstack([stored.now().new_from_index(0, len(frame))])
        if absent := [name for name in needs if name not in frame.columns]:
            known = stored.rows_of(frame[str(config.id)], absent)
            frame = with_stored_values(frame, known, config, absent, log.warning)
        return frame, frame.columns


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
