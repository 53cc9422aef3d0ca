"""``pin``: the one place that reads a log's or a side table's rows from its source."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from latentab.base.errors import Warn
from latentab.feature_store.deleted import Deleted
from latentab.inputs import editions, events
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.delivery import Delivery
from latentab.inputs.description import Input, shown
from latentab.inputs.pinned import PinnedInput
from latentab.inputs.repeats import check_overlap
from latentab.inputs.segments import Segment
from latentab.readers.fetching import file_states
from latentab.readers.source import Source, blaming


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
        return before.but(input=wanted, changed=[])
    if not wanted.time:
        after = editions.merged(before, delivery, now, since.rows, scratch)
    else:
        if not _is_whole(delivery, before) and (later := since.elsewhere(before)):
            delivery, before = (
                Delivery.read(wanted, states, later, since.deleted, scratch, warn),
                later,
            )
        after = events.merged(before, delivery, now, scratch, afresh) if delivery else before
        with blaming(str(wanted.table)):
            check_overlap(after, before, wanted)
    if afresh and delivery:
        _say_what_is_kept(after.but(input=wanted), delivery, warn)
    return after.but(input=wanted, read_at=now, n_undone=since.deleted.n_undone)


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
