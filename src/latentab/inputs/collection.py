"""``PinnedInputs``: all the inputs of a version, and their files in it."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import polars as pl
from pyarrow import parquet

from latentab import formats
from latentab.base.errors import InputError, quoted
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.files import share
from latentab.feature_store.layout import VersionFolder
from latentab.feature_store.manifest import InputRecord
from latentab.formats.tables import pinned_inputs
from latentab.inputs import segments
from latentab.inputs.description import Input
from latentab.inputs.pinned import LISTS, PinnedInput
from latentab.inputs.segments import Segment

_DESCRIPTION = "inputs.json"


class PinnedInputs:
    def __init__(self, pins: Iterable[PinnedInput] = ()) -> None:
        self.pins = tuple(pins)

    def __iter__(self) -> Iterator[PinnedInput]:
        return iter(self.pins)

    @property
    def row_columns(self) -> list[str]:
        """The columns by which a side table knows a stored row again, to give it its own values."""
        names = (name for pin in self for name in (pin.input.row_id, pin.input.row_time))
        return list(filter(None, names))

    def like(self, wanted: Input, loosely: bool = False) -> PinnedInput | None:
        """Return the pin of this input, which is known by its name or else by its place.

        With ``loosely``, so is the only one that has its columns, as after a file's renaming.
        """
        alike = [pin for pin in self if pin.input.shape == wanted.shape]
        fitting = [pin for pin in alike if set(wanted.columns) <= set(pin.columns)]
        found = [pin for pin in (*fitting, *alike) if pin.input.name == wanted.name]
        found += [pin for pin in alike if wanted.table and pin.input.table == wanted.table]
        found += fitting if loosely and wanted.table and len(fitting) == 1 else []
        return found[0] if found else None

    def of(self, wanted: Input) -> PinnedInput:
        """As ``like``. What is gathered from the rows starts empty, but a source must be there."""
        if (found := self.like(wanted)) is None and wanted.table:
            raise InputError(f"the {wanted.role} {wanted.name!r} is not among the stored inputs.")
        return found or PinnedInput.empty(wanted)

    def swapped(self, old: PinnedInput | None, new: PinnedInput) -> Self:
        return type(self)((*(pin for pin in self if pin is not old), new))

    def sources(self) -> Self:
        return type(self)(pin for pin in self if pin.input.table)

    def with_gathered(self, other: "PinnedInputs") -> Self:
        """Return these logs and side tables, with what ``other`` has gathered from its rows."""
        return type(self)((*self.sources(), *(pin for pin in other if not pin.input.table)))

    def labels_until(self, delay: float, like: pl.Series) -> float | None:
        """Return how far all the logs have come, in the units that ``as_clock`` gives ``like``.

        A log is taken to have come a little past its last event, since it is seldom busy all the
        time. That must be little beside the label's ``delay``, which is in the same units.
        """
        found = []
        for pin in (each for each in self if each.input.role == "log" and not each.input.ended):
            own, extent = pin.input, pin.extent
            if extent.last is not None:
                size, day = 1 if own.numeric_time else 1e6, own.clock.day(own.numeric_time)
                idle = max(extent.usual_pause, min(extent.pause, day or 0, delay * size / 20))
                found.append(own.clock.as_rows(extent.last + idle, like) / size)
        return min(found, default=None)

    def differs_from(self, before: "PinnedInputs") -> bool:
        earlier = ((pin, before.like(pin.input)) for pin in self)
        return any(old is None or pin.differences(old) for pin, old in earlier)

    def without(self, deleted: Deleted, scratch: Path) -> Self:
        return type(self)(pin.without(deleted, scratch) for pin in self)

    def in_memory(self) -> Self:
        """Return a copy that no longer needs the folder that it was loaded from."""

        def loaded(own: list[Segment]) -> list[Segment]:
            return [Segment.of(segments.scan([each]).collect()) for each in own]

        return type(self)(pin.with_lists(loaded) for pin in self)

    def digest(self) -> str:
        """Hash the rows, whatever their order, their segments and the times of their reading."""
        sums = []
        for pin in self:
            parts = pin.parts(["key", "at", "id", "gone", *sorted(pin.types)])
            sums.append(sum(int(rows.hash_rows().to_numpy().sum()) for rows in parts) % 2**64)
        return hashlib.sha256(repr(sums).encode()).hexdigest()

    def records(self, before: "PinnedInputs") -> list[InputRecord]:
        """Describe the logs and side tables for the manifest."""
        return [
            InputRecord(
                **pin.input.model_dump(include={"name", "role", "key"}),
                location=str(pin.input.table),
                n_rows=pin.n_rows,
                read_at=pin.read_at / 1e6,
                changed_keys=len(pin.changes(before.like(pin.input) or PinnedInput.empty())),
            )
            for pin in self.sources()
        ]

    def save(self, version: VersionFolder) -> None:
        """Give a new version these inputs. It shares the segments that are files already."""
        folder, records, done = version.inputs, [], dict[object, PinnedInput]()

        def placed(segment: Segment) -> Segment:
            name = segment.file.removeprefix("inputs/").replace("/", "-")
            if not (path := folder / name).exists():
                is_file = isinstance(segment.data, Path)
                share(segment.data, path) if is_file else segments.write(segment.data, path)
            return segment.model_copy(update={"file": f"inputs/{name}"})

        for pin in self:
            folder.mkdir(parents=True, exist_ok=True)
            if (files := tuple(each.file for each in pin.all_segments)) not in done:
                done[files] = pin.compacted(folder).with_lists(lambda own: list(map(placed, own)))
            lists = {n: getattr(done[files], n) for n in (*LISTS, "changed")}
            records.append(pin.but(**lists).model_dump(mode="json", exclude_defaults=True))
        if records:
            formats.write("inputs", folder / _DESCRIPTION, inputs=records)

    @classmethod
    def load(cls, version: VersionFolder) -> Self:
        """Open a version's inputs. No segment is read until its rows are wanted."""
        records = pinned_inputs(version.inputs / _DESCRIPTION, version.derivation)
        root = version.inputs.parent

        def located(own: Iterable[Segment]) -> list[Segment]:
            return [
                s
                if isinstance(s.data, pl.DataFrame)
                else s.model_copy(update={"data": root / s.file})
                for s in own
            ]

        return cls(PinnedInput(**record).with_lists(located) for record in records)

    def lacking(self, wanted: Iterable[Input]) -> str:
        """Name those of these inputs, or of their columns, that are not here."""
        pairs = ((each, self.like(each)) for each in wanted)
        return quoted(own.name for own, pin in pairs if not pin or {*own.columns} - {*pin.columns})


NO_INPUTS = PinnedInputs()


def recounted(old: Path, new: Path) -> bool:
    """Write a version's list of inputs again, if its segments have lost rows."""
    before, after = formats.read("inputs", old), formats.read("inputs", old)
    for each in (s for pin in after["inputs"] for name in LISTS for s in pin.get(name, ())):
        each["n_rows"] = parquet.read_metadata(old.parents[1] / each["file"]).num_rows
    formats.write("inputs", new, **after)
    return after != before
