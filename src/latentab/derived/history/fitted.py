"""``History``: a history step's definition, with the pinned inputs that its events come from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import starmap

import numpy as np
import polars as pl

from latentab.base.errors import InputError, SilentLogError, Warn, ignore, quoted
from latentab.config.sections import USUAL_SILENCE
from latentab.data.keys import look_alikes
from latentab.derived.history.computing import compute
from latentab.derived.history.definition import Definition, Feature
from latentab.derived.history.links import compute_linked
from latentab.inputs import segments
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.description import SEPARATOR, folded_key, joined_key, shown
from latentab.inputs.pinned import PinnedInput
from latentab.inputs.segments import AT, EVERY, KEY
from latentab.readers.source import Source, blaming
from latentab.runtime.progress import counted
from latentab.runtime.spread import Spread

# For so few rows, it is quicker to read their events at once than to find out how many they are.
_FEW_ROWS = 100
# It is no chance if none of so many new events matches a row.
_MANY_EVENTS = 20
# However busy a log is, its export may be a long weekend behind.
_GRACE_DAYS = 3


@dataclass(frozen=True)
class History:
    definition: Definition
    inputs: PinnedInputs

    @cached_property
    def log(self) -> PinnedInput:
        return self.inputs.of(self.definition.input)

    @cached_property
    def spellings(self) -> pl.DataFrame:
        return self.log.spellings(self.definition.key_folds)

    def spelled(self, keys: pl.Series) -> pl.Series:
        """Return every spelling that the log may have of these folded keys."""
        keys = keys if len(keys) == keys.count() == 1 else keys.drop_nulls().unique()
        if self.spellings.is_empty():
            return keys
        return pl.concat(
            [keys, self.spellings["key"].filter(self.spellings["meaning"].is_in(keys.implode()))]
        )

    def events(
        self, where: pl.Expr = EVERY, warn: Warn = ignore, keys: pl.Series | None = None
    ) -> pl.DataFrame:
        """Return the events that count, with their folded ``key``, time ``at`` and slots."""
        own = self.definition
        looked_up = [f"{lookup.name}_{name}" for lookup in own.lookups for name in lookup.columns]
        names = [*own.input.columns, *(name for name in looked_up if name in self.log.columns)]
        layout = ["key", "at", "screened", *(["known_at"] if own.lookups else [])]
        rows = self.log.read([*layout, *(f".{name}" for name in names)], where, keys=keys)
        columns, screened = {n: rows[f".{n}"].alias(n) for n in names}, rows["screened"]
        if any(lookup.as_of for lookup in own.lookups):
            columns[str(own.settings.time)] = own.clock.times(rows["at"])
        times = rows["at"]
        if len(self.spellings):
            rows = rows.with_columns(KEY.replace(*self.spellings))
        if self.log.extent.dates == "some":
            rows = rows.with_columns(at=own.clock.day_ends(rows["at"].to_numpy(), own.numeric_time))

        def with_slots() -> pl.DataFrame:
            made = own.slots(columns, len(rows)) | own.for_label(columns, times)
            return pl.DataFrame({"key": rows["key"], "at": rows["at"], **made})

        slots = with_slots()
        if own.is_own_past or not (own.lookups or own.settings.filter) or screened.all():
            return slots
        for lookup, wanted in zip(own.lookups, own.all_inputs[1:], strict=True):
            columns |= lookup.apply(columns, self.inputs.of(wanted), warn, rows["known_at"])
        fresh = with_slots().filter(own.keeps(columns) & ~screened)
        return pl.concat([slots.filter(screened), fresh], how="vertical_relaxed")

    def keyed_by(self, link: str, values: pl.Series) -> pl.DataFrame:
        """Return the events with these values of a category, sorted, with that as their key."""
        log, is_wanted = self.log, KEY.is_in(values.implode())
        if log.amends is not None:
            base, added, gone = (self._reading(each) for each in log.amends)
            found, gone_rows = base.keyed_by(link, values), gone._by_category(link)
            found = found.filter(segments.unmatched(found, gone_rows.cast(found.schema)))
            new = added._by_category(link).filter(is_wanted)
            return pl.concat([found, new], how="vertical_relaxed").sort(pl.all())
        own, pins = self.definition, map(self.inputs.of, self.definition.all_inputs)
        name = link, own.model_dump_json(), *(s.file for pin in pins for s in pin.all_segments)
        if name not in log.memo:
            log.memo[name] = self._by_category(link)
        events = log.memo[name]
        if len(values := values.sort()) > _FEW_ROWS:
            return events.filter(is_wanted)
        starts, stops = (events["key"].search_sorted(values, side) for side in ("left", "right"))
        return pl.concat(
            [events.clear(), *(events[a:b] for a, b in zip(starts, stops, strict=True))]
        )

    def _by_category(self, link: str) -> pl.DataFrame:
        events = self.events().select(pl.exclude("^asked_.*$"))
        return events.with_columns(key=self.definition.slot(link)).drop_nulls("key").sort(pl.all())

    def _reading(self, log: PinnedInput) -> "History":
        return History(self.definition, self.inputs.swapped(self.log, log))

    def parts(
        self, keys: pl.Series | None = None, where: pl.Expr = EVERY
    ) -> Iterator[pl.DataFrame]:
        """Yield the events of all keys, or of these, in parts that fit in memory.

        Each part has all the events of its keys, however they are spelled.
        """
        where = where if keys is None else where & KEY.is_in(self.spelled(keys).implode())
        if len(ranges := segments.key_ranges(self.log.wanted(where))) > 1 and len(self.spellings):
            known = self.log.known_keys.to_frame().with_columns(
                meaning=KEY.replace(*self.spellings)
            )
            known = known.select(spelled=KEY, key=KEY.min().over("meaning"))
            if len(rare := known.filter(pl.col("spelled") != KEY)):
                ranges = [
                    (own & ~KEY.is_in(rare["spelled"].implode()))
                    | KEY.is_in(rare.filter(own)["spelled"].implode())
                    for own in ranges
                ]
        return (self.events(own & where) for own in ranges)

    def columns(
        self,
        placed: pl.DataFrame,
        features: Sequence[Feature] | None = None,
        spread: Spread = starmap,
    ) -> pl.DataFrame:
        """Compute the step's features, or others, for a range of keys at a time."""
        features = self.definition.features if features is None else features
        placed = self.held_at_end(placed)
        if len(placed) <= _FEW_ROWS or not features:
            return _compute_part(self, features, placed)
        wanted = self.log.wanted(KEY.is_in(self.spelled(placed["key"]).implode()))
        if len(ranges := segments.key_ranges(wanted)) == 1:
            return _compute_part(self, features, placed)
        owners = np.zeros(len(placed), int)  # any part will do for a row that has no key
        usual = self.spellings.unique("meaning")
        as_logged = placed.select(KEY.replace(usual["meaning"], usual["key"]))
        for number, keys in enumerate(ranges[1:], 1):
            owners[as_logged.select(keys.fill_null(False)).to_series().to_numpy()] = number
        pieces = ((placed.filter(owners == number),) for number in np.unique(owners))
        parts = spread(partial(_compute_part, self, features), pieces)
        made = pl.concat(counted(parts, len(ranges), "Computing history"), rechunk=False)
        order = np.argsort(np.argsort(owners, kind="stable"))
        return pl.DataFrame([made.drop_in_place(name).gather(order) for name in made.columns])

    def check_events(self, new: Sequence[segments.Segment], warn: Warn) -> None:
        """Refuse these segments of the log if a value is unusable, before any row needs it."""
        own, notes = self.definition, list[str]()
        for segment in self._own(new):
            alone = self.inputs.swapped(self.log, self.log.but(segments=[segment], removed=[]))
            with blaming(str(self.log.input.table)):
                History(own, alone).events(warn=notes.append)
        for note in notes[: len(own.lookups)]:
            warn(f"{self.log.input.table}: {note}")

    def check_keys(self, keys: pl.Series, new: Sequence[segments.Segment], warn: Warn) -> None:
        """Warn of events among the ``new`` whose keys match no row, but seem meant to."""
        own, keys = self.definition, keys.drop_nulls().unique()
        if own.is_own_past or own.settings.exact_keys or not (new := self._own(new)):
            return
        counts = pl.concat(rows.group_by("key").len().collect() for rows in segments.scans(new))
        strays = counts.filter(~folded_key(counts["key"], own.key_folds).is_in(keys.implode()))
        if len(strays) < len(counts) or counts["len"].sum() < _MANY_EVENTS:
            strays = strays.filter(KEY.is_in(look_alikes(strays["key"], keys).implode()))
        if len(strays):
            warn(
                f"{self.log.input.table}: {strays['len'].sum():,} events match no row, perhaps "
                f"through the spelling of their keys, such as {_examples(strays['key'])}. The rows "
                f"have keys such as {_examples(keys)}."
            )

    def _own(self, new: Sequence[segments.Segment]) -> list[segments.Segment]:
        return [each for each in new if any(each is s for s in self.log.segments)]

    def matched_share(self, placed: pl.DataFrame, label: str) -> float:
        """Return the share of rows whose key has events, and refuse a log that matches none."""
        settings, table = self.definition.settings, self.log.input.table
        found = (events["key"].unique() for events in self.parts())
        theirs = pl.concat(found) if settings.filter or self.log.removed else self.log.known_keys
        meanings = folded_key(theirs, self.definition.key_folds)
        if n_matched := placed["key"].is_in(meanings.implode()).sum():
            return int(n_matched) / len(placed)
        if table and not self.log.n_rows:
            raise InputError(f"{table} has no events, so none can match a row of {label}.")
        left = " that pass the filter" if settings.filter else ""
        has = f"has {_examples(theirs)}" if len(theirs) else f"has no events{left}"
        raise InputError(
            f"no event in {table or label} matches a row of {label}. The rows have keys "
            f"such as {_examples(placed['key'])} in {quoted(settings.key)}, and the log {has}."
        )

    def silence(self, placed: pl.DataFrame) -> float:
        """Return the time from the last event to the newest row, in the log's longest pauses."""
        extent, times = self.log.extent, placed["at"].drop_nulls().to_numpy()
        if self.definition.is_own_past or extent.last is None:
            return 0.0
        newest = times.max(initial=-np.inf) - self.definition.lag
        return 0.0 if self.log.input.ended else max(float(newest - extent.last) / extent.pause, 0.0)

    @cached_property
    def stops_at(self) -> float:
        """A row that is later than this finds the log stopped."""
        own, extent = self.log.input, self.log.extent
        if self.definition.is_own_past or extent.last is None:
            return np.inf
        grace = _GRACE_DAYS * (own.clock.day(own.numeric_time) or 0)
        return extent.last + self.definition.lag + max(USUAL_SILENCE * extent.pause, grace)

    def held_at_end(self, placed: pl.DataFrame) -> pl.DataFrame:
        """If the log has ended since training, move the rows that find it stopped back to its end.

        The models have never seen all entities fall silent at once, and would take each for lapsed.
        """
        extent = self.log.extent
        if self.definition.settings.ended or not self.log.input.ended or extent.last is None:
            return placed
        end = extent.last + self.definition.lag + max(extent.usual_pause, 1)
        return placed.with_columns(at=pl.when(self.stops_at < AT).then(end).otherwise(AT))

    def check_running(self, placed: pl.DataFrame) -> None:
        """Refuse rows that are so much later than the log's end that it must be lacking events."""
        own, extent = self.log.input, self.log.extent
        if not own.ended and (placed["at"] > self.stops_at).any():
            end, newest = (
                shown(own.clock.wall(np.array(tick)).item(), own.numeric_time)
                for tick in (extent.last, placed["at"].max())
            )
            raise SilentLogError(
                f"{own.table}: the log stops on {end}, but there are rows up to {newest}, which "
                "would look inactive. Give a newer log. If it really has ended, add --set "
                f"{own.setting('ended')}=true. If it always arrives this late, set the step's lag."
            )


def with_own_past(
    definition: Definition, inputs: PinnedInputs, rows: Source, replaced: Source | None = None
) -> PinnedInputs:
    """Add rows to the table's own past, in the place of the stored rows ``replaced``.

    If those are not known, a row is known by its id and time, and keeps any value that it lacks.
    """
    if not definition.is_own_past:
        return inputs
    pinned, new = inputs.of(definition.input), _as_events(definition, rows)
    if replaced is not None:
        return inputs.swapped(pinned, pinned.replacing(_as_events(definition, replaced), new))
    saved = pinned.read(new.columns, AT.is_in(new["at"].unique().implode()))
    saved, old = segments.conformed(saved, new.schema), new.clear()
    if definition.row_id and len(saved):
        latest = new.drop_nulls("id").unique(["id", "at"], keep="last")
        old = saved.join(latest, on=["id", "at"], how="semi")
        new = pl.concat(
            [old.update(latest, on=["id", "at"]), new.join(old, on=["id", "at"], how="anti")]
        )
    else:
        new = new.join(saved, on=["key", "at"], how="anti")
    return inputs.swapped(pinned, pinned.replacing(old, new))


def _as_events(definition: Definition, rows: Source) -> pl.DataFrame:
    present = [name for name in definition.inputs if name in rows.schema]
    columns = (frame := rows.read([*definition.reads, *present])).to_dict()
    ids = joined_key([columns[definition.row_id]]) if definition.row_id else pl.lit(None, pl.String)
    slots = definition.slots(columns, len(frame))
    values = {f".{name}": slots[definition.slot(name)] for name in definition.inputs}
    events = definition.placed(frame).with_columns(id=ids, **values)
    return events.filter(definition.keeps(columns) & KEY.is_not_null() & AT.is_finite())


def _compute_part(
    history: History, features: Sequence[Feature], placed: pl.DataFrame
) -> pl.DataFrame:
    events = history.events(keys=history.spelled(placed["key"]))
    # Sorting by the values too means that the order of the user's files changes nothing.
    if len(placed) > 1 or not (np.diff(events["at"].to_numpy()) > 0).all():
        events = events.sort(pl.all())
    are_dates = history.log.extent.dates == "all"
    plain, linked = ([f for f in features if bool(f.link) is wanted] for wanted in (False, True))
    own = history.definition
    made = compute(own, plain, events, placed, are_dates)
    if not linked:
        return made
    more = compute_linked(own, linked, events, placed, are_dates, history.keyed_by)
    by_name = {values.name: values for values in (*made, *more)}
    return pl.DataFrame([by_name[feature.name] for feature in features])


def _examples(keys: pl.Series) -> str:
    return quoted(keys.drop_nulls().unique().bottom_k(3).sort().str.replace_all(SEPARATOR, " + "))
