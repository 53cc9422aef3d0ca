"""``pin``: the one place that reads a log's or a side table's rows from its source."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from latentab.base.errors import Warn
from latentab.data.spelling import normalised
from latentab.databases.cursors import Resume
from latentab.databases.exports import mark_of
from latentab.feature_store.deleted import Deleted
from latentab.inputs import editions, events, segments
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.delivery import Delivery, is_read_alike
from latentab.inputs.description import Input, shown
from latentab.inputs.pinned import PinnedInput
from latentab.inputs.repeats import check_overlap
from latentab.inputs.segments import Segment
from latentab.readers.fetching import file_states
from latentab.readers.source import Source, blaming, open_source


@dataclass(frozen=True)
class Since:
    """What the store knows before a source is read. None of it may be of a deleted entity."""

    inputs: PinnedInputs = field(default_factory=PinnedInputs)
    rows: Source | None = None
    """The rows of the version that has those inputs."""
    deleted: Deleted = field(default_factory=Deleted)
    elsewhere: Callable[[PinnedInput], PinnedInput | None] = lambda pin: None
    """Finds a later state of an input, in a version that was held back or rolled back."""


def pin(
    wanted: Sequence[Input], since: Since, scratch: Path, warn: Warn, afresh: bool = False
) -> PinnedInputs:
    """Return the inputs with what their sources have delivered since. New files go in ``scratch``.

    With ``afresh``, as in a run, a source that contradicts the stored events takes their place.
    """
    now, pins = float(time.time_ns() // 1000), []
    done: dict[object, PinnedInput] = {}  # steps that read one source alike share its segments
    for each, before in _paired(wanted, since.inputs):
        alike = [
            other for other in wanted if (other.table, other.shape) == (each.table, each.shape)
        ]
        columns = list(dict.fromkeys(name for other in alike for name in other.columns))
        shared = each.model_copy(update={"columns": columns})
        key = shared.model_dump_json(exclude={"name"}), *(s.file for s in before.all_segments)
        if key not in done:
            done[key] = _pinned(shared, before, since, now, scratch, warn, afresh)
        pins.append(done[key].but(input=each.model_copy(update={"table": done[key].input.table})))
    return PinnedInputs(pins)


def resumable(wanted: Sequence[Input], since: Since) -> dict[str, Resume]:
    """Return, by place, the tables in databases of which only the newest rows need be read."""
    found = defaultdict[str, list[Resume | None]](list)
    for each, before in _paired(wanted, since.inputs):
        is_same = each.table == before.input.table and is_read_alike(each, before, since.deleted)
        can_resume = is_same and before.mark and each.covers != "all"
        n_moved = partial(_n_moved, before) if each.role == "log" else None
        found[str(each.table)].append(
            Resume(before.mark, n_moved) if before.mark and can_resume else None
        )
    return {
        place: own[0]
        for place, own in found.items()
        if own[0] and all(other and other.mark == own[0].mark for other in own)
    }


def _n_moved(before: PinnedInput, path: Path) -> int:
    """Count the settled events that a delivery has again. Without ids, none can be told."""
    if not (name := before.input.event_id) or not before.mark:
        return 0
    if name not in (source := open_source(path)).schema:
        return 0
    if (ids := normalised(source.read([name]).to_series()).drop_nulls()).is_empty():
        return 0
    was_settled = pl.col("cursor").lt(before.mark.start).fill_null(True)
    return len(before.read(["id"], segments.among(ids, "id") & was_settled))


def headers(wanted: Input) -> PinnedInput:
    """Return an input with its columns but no rows, on which a config can be tried."""
    schema = wanted.open().schema
    rows = pl.DataFrame(schema={"key": pl.String, **{f".{n}": schema[n] for n in wanted.columns}})
    return PinnedInput(input=wanted, segments=[Segment.of(rows)])


def _paired(wanted: Sequence[Input], pins: PinnedInputs) -> Iterable[tuple[Input, PinnedInput]]:
    claimed = [id(pins.like(each)) for each in wanted]
    others = PinnedInputs(pin for pin in pins if id(pin) not in claimed)
    for each in wanted:
        yield each, pins.like(each) or others.like(each, loosely=True) or PinnedInput(input=each)


def _pinned(
    wanted: Input,
    before: PinnedInput,
    since: Since,
    now: float,
    scratch: Path,
    warn: Warn,
    afresh: bool,
) -> PinnedInput:
    with blaming(str(wanted.table)):
        states = file_states(str(wanted.table))
    is_optional = wanted.role != "log" or not wanted.is_needed
    if not states and is_optional and before.segments and wanted.table == before.input.table:
        warn(f"the {wanted.role} {wanted.table} is gone, so the saved copy is used.")
        return before
    if not (delivery := Delivery.read(wanted, states, before, since.deleted, scratch, warn)):
        return before.but(input=wanted, mark=mark_of(str(wanted.table)), changed=[])
    if not wanted.time:
        after = editions.merged(before, delivery, now, since.rows, scratch)
    else:
        is_whole = delivery.start is not None or _is_whole(delivery, before)
        if not is_whole and (later := since.elsewhere(before)):
            delivery, before = (
                Delivery.read(wanted, states, later, since.deleted, scratch, warn),
                later,
            )
        after = events.merged(before, delivery, now, scratch, afresh) if delivery else before
        with blaming(str(wanted.table)):
            check_overlap(after, before, wanted)
    if afresh and delivery:
        _say_what_is_kept(after.but(input=wanted), delivery, warn)
    mark = mark_of(str(wanted.table))
    return after.but(input=wanted, mark=mark, read_at=now, n_undone=since.deleted.n_undone)


def _is_whole(delivery: Delivery, before: PinnedInput) -> bool:
    """Whether the source goes back as far as the stored events, and so needs none of them."""
    files = [*delivery.rows.files, *delivery.settled]
    is_large = bool(delivery.settled) or delivery.rows.n_rows >= 0.9 * before.n_rows
    return is_large and any(file.first <= (before.extent.first or 0) for file in files)


def _say_what_is_kept(after: PinnedInput, delivery: Delivery, warn: Warn) -> None:
    wanted, first = after.input, min(file.first for file in after.files)
    remedy = f"To take it just as it is now, set {wanted.setting('covers')}=all."
    if after.extent.first is not None and after.extent.first < first:
        start = shown(first, wanted.numeric_time)
        warn(f"{wanted.table} starts on {start}, and earlier rows in the store are kept. {remedy}")
    elif wanted.keeps_editions and after.n_rows > delivery.rows.n_rows:
        warn(f"{wanted.table} has changed, but what was stored keeps its earlier values. {remedy}")
