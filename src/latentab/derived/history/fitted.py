"""``History``: a history step with its events, as a version saves and replays it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import starmap
from operator import or_
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from latentab.derived.base import Warn
from latentab.derived.history.computing import compute
from latentab.derived.history.definition import Definition, Feature
from latentab.derived.history.log import EventLog, Extent, events_of, scan
from latentab.derived.history.reading import files_fingerprint, own_events, read_log
from latentab.errors import InputError, quoted
from latentab.feature_store.deleted import Deleted
from latentab.places import absolute
from latentab.readers.source import Source, blaming

Map = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterator[Any]]
"""``itertools.starmap``, or its like on a cluster."""


@dataclass(frozen=True)
class History:
    definition: Definition
    log: EventLog
    fingerprint: str = ""
    """The hash of the files that the events were read from."""

    @classmethod
    def read(cls, definition: Definition, rows: Source, scratch: Path, warn: Warn) -> Self:
        """Read the step's log or, if it has none, take ``rows`` as its events."""
        if definition.settings.table is None:
            events = own_events(definition, rows)
            return cls(definition, EventLog.in_one_part(events, definition.numeric_time))
        fingerprint = files_fingerprint(definition.settings)
        return cls(definition, read_log(definition, scratch, warn), fingerprint)

    @property
    def is_own_past(self) -> bool:
        return self.definition.settings.table is None

    @property
    def reads(self) -> list[str]:
        """The columns that every row must have."""
        definition = self.definition
        own = (definition.row_id, *definition.settings.filter) if self.is_own_past else ()
        return [*definition.settings.key, definition.row_time, *filter(None, own)]

    def keeping(self, features: Sequence[Feature]) -> Self:
        """Return the step with only these features, and only the inputs that they need."""
        old, used = self.definition, {feature.column for feature in features}
        inputs = {name: role for name, role in old.inputs.items() if name in used}
        new = old.model_copy(update={"features": list(features), "inputs": inputs})
        slots = {old.slot(name): new.slot(name) for name in inputs}
        log = self.log if inputs == old.inputs else self.log.with_slots(slots)
        return replace(self, definition=new, log=log)

    def reread(self, table: str | None, scratch: Path, warn: Warn) -> Self:
        """Return the step with the log as it is now, at ``table`` or else where it was.

        The result has this very ``log`` if the events are the same.
        """
        old = self.definition
        path = absolute(table or str(old.settings.table))
        settings = old.settings.model_copy(update={"table": path})
        definition = old.model_copy(update={"settings": settings})
        if (fingerprint := files_fingerprint(settings)) == self.fingerprint:
            return replace(self, definition=definition)
        log = read_log(definition, scratch, warn)
        before, now = self.log.extent, log.extent
        if before.first is not None and (now.first or np.inf) > before.first + before.pause:
            warn(
                f"{path} no longer goes back to {old.shown(before.first)}. It must hold the whole "
                "history, since events that it lacks no longer count for any row."
            )
        return type(self)(
            definition, self.log if log.has_same_events(self.log) else log, fingerprint
        )

    def without(self, deleted: Deleted, scratch: Path) -> Self:
        """Drop the events that name a deleted entity, in their key or in a summarised column."""
        definition = self.definition
        keys = pl.col("key").str.split("\x1f")
        places = {name: pl.col(definition.slot(name)) for name in definition.inputs}
        places |= {name: keys.list.get(i) for i, name in enumerate(definition.settings.key)}
        if self.is_own_past and definition.row_id:
            places[definition.row_id] = pl.col("id")
        if not (places := {n: place for n, place in places.items() if deleted.hashes.get(n)}):
            return self

        def unwanted(events: pl.LazyFrame) -> pl.Series:
            ids = events.select(**places).collect()
            return reduce(or_, (deleted.among(values.name, values) for values in ids))

        log = self.log.without(unwanted, definition.numeric_time, scratch)
        return self if log is self.log else replace(self, log=log)

    def forgetting(self) -> Self:
        """Return the step without its saved rows, for a replay that is given all of them."""
        empty = scan(self.log.parts[0]).clear().collect()
        return replace(self, log=EventLog.in_one_part(empty, self.definition.numeric_time))

    def including(self, rows: Source) -> Self:
        """Add the rows to the table's own past. A value that they lack keeps what was saved."""
        (saved,), given = self.log.frames(), own_events(self.definition, rows)
        known = saved.select("id", "at")
        if self.definition.row_id and len(saved):
            latest = given.drop_nulls("id").unique(["id", "at"], keep="last")
            saved = saved.update(latest, on=["id", "at"])
            given = given.join(known, on=["id", "at"], how="anti")
        elif len(saved):
            given = given.join(saved, on=["key", "at"], how="anti")
        events = pl.concat([saved, given])
        return replace(self, log=EventLog.in_one_part(events, self.definition.numeric_time))

    def place(self, rows: Source) -> pl.DataFrame:
        """Return each row's ``key`` and its time ``at``."""
        with blaming(rows.label):
            return self.definition.placed(rows.read(self.reads))

    def columns(
        self, placed: pl.DataFrame, features: Sequence[Feature] | None = None, spread: Map = starmap
    ) -> pl.DataFrame:
        """Compute the step's features, or others, a part of the log at a time."""
        features = self.definition.features if features is None else features
        if len(self.log.parts) == 1 or not features:
            return _compute_part(self.definition, features, self.log.parts[0], placed)
        owners = np.zeros(len(placed), int)  # any part will do for a key that has no events
        for number, part in enumerate(self.log.parts[1:], 1):
            keys = scan(part).select(pl.col("key").unique()).collect().to_series()
            owners[placed["key"].is_in(keys.implode()).fill_null(False).to_numpy()] = number
        pieces = (
            (self.definition, features, part, placed.filter(owners == number))
            for number, part in enumerate(self.log.parts)
        )
        made = pl.concat(spread(_compute_part, pieces), rechunk=False)
        order = np.argsort(np.argsort(owners, kind="stable"))
        return pl.DataFrame([made.drop_in_place(name).gather(order) for name in made.columns])

    def matched_share(self, placed: pl.DataFrame, label: str) -> float:
        """Return the share of rows whose key has events, and refuse a log that matches none."""
        keys = pl.concat(scan(part).select(pl.col("key").unique()) for part in self.log.parts)
        theirs = keys.collect().to_series()
        if n_matched := placed["key"].is_in(theirs.implode()).sum():
            return int(n_matched) / len(placed)
        settings = self.definition.settings
        own, theirs = (
            keys.drop_nulls().head(100).unique().sort().str.replace_all("\x1f", " + ")
            for keys in (placed["key"], theirs)
        )
        left = " that pass the filter" if settings.filter else ""
        found = f"has {quoted(theirs, 3)}" if len(theirs) else f"has no events{left}"
        raise InputError(
            f"no event in {settings.table or label} matches a row of {label}. The rows have keys "
            f"such as {quoted(own, 3)} in {quoted(settings.key)}, and the log {found}."
        )

    def silence(self, placed: pl.DataFrame) -> float:
        """Return the time from the last event to the newest row, in the log's longest pauses."""
        extent, times = self.log.extent, placed["at"].drop_nulls().to_numpy()
        if self.is_own_past or extent.last is None:
            return 0.0
        newest = times.max(initial=-np.inf) - self.definition.lag
        return max(float(newest - extent.last) / extent.pause, 0.0)

    def describe(self) -> dict[str, Any]:
        return {
            "definition": self.definition.model_dump(mode="json", exclude_defaults=True),
            "extent": self.log.extent.model_dump(),
            "fingerprint": self.fingerprint,
        }

    @classmethod
    def load(cls, described: dict[str, Any], folder: Path) -> Self:
        log = EventLog.load(folder, Extent(**described["extent"]))
        return cls(Definition(**described["definition"]), log, described["fingerprint"])


def _compute_part(
    definition: Definition,
    features: Sequence[Feature],
    part: Path | pl.DataFrame,
    placed: pl.DataFrame,
) -> pl.DataFrame:
    return compute(definition, features, events_of(part, placed["key"]), placed)
