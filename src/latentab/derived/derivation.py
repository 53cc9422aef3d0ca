"""``Derivation``: the definitions of a version's derived columns. It holds no rows of any table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import polars as pl

from latentab import formats
from latentab.base.errors import InputError, Warn, ignore
from latentab.data.spelling import in_own_type, zone_note
from latentab.derived import parse_step
from latentab.derived.aggregate import Aggregate
from latentab.derived.base import Step
from latentab.derived.events import Holidays
from latentab.derived.history.definition import Definition
from latentab.derived.workspace import Workspace
from latentab.feature_store.layout import VersionFolder
from latentab.inputs.description import Input
from latentab.inputs.pinned import PinnedInput
from latentab.readers.source import Source, blaming


@dataclass(frozen=True)
class Derivation:
    """It is false if there is nothing to apply. ``DerivedRows`` applies it."""

    steps: Sequence[Step] = ()
    histories: Sequence[Definition] = ()
    needs: Mapping[str, str] = field(default_factory=dict)
    """The source columns that it reads, each with its type in the first run."""
    columns: Sequence[str] = ()
    """The names of the derived columns."""
    group: str | None = None
    """The group column, if each group is collapsed into one row (``groups.collapse``)."""
    lead: str | None = None
    """The column that flags which row represents its group (``groups.lead``)."""
    dated: Sequence[str] = ()
    """The derived columns that change with the date, and so are expected to drift. Not saved."""

    def __bool__(self) -> bool:
        return bool(self.steps or self.group or self.histories)

    @property
    def grouped_by(self) -> str | None:
        """The column whose groups are aggregated or collapsed, if any are."""
        return self.group or next((s.by for s in self.steps if isinstance(s, Aggregate)), None)

    @property
    def inputs(self) -> list[Input]:
        """What its columns are made from, besides the rows that are given."""
        own = (step.input for step in self.steps if step.input)
        return [*own, *(each for history in self.histories for each in history.all_inputs)]

    @property
    def sources(self) -> list[Input]:
        """Its logs, side tables and lookups."""
        return [each for each in self.inputs if each.table]

    @property
    def history_columns(self) -> list[str]:
        return [feature.name for history in self.histories for feature in history.features]

    @property
    def asked(self) -> Definition | None:
        """The step of the log that a question is about."""
        return next((history for history in self.histories if history.question), None)

    @property
    def optional(self) -> list[str]:
        """The source columns that rows may bring for the sake of later rows' history."""
        names = (name for h in self.histories if h.is_own_past for name in h.inputs)
        return [name for name in dict.fromkeys(names) if name not in self.columns]

    def needed_for(self, features: Mapping[str, str]) -> dict[str, str]:
        """Return the source columns, with their types, that are needed to compute ``features``."""
        own = {name: dtype for name, dtype in features.items() if name not in self.columns}
        return {**own, **self.needs}

    def with_histories(self, histories: Sequence[Definition], source: Source) -> Self:
        """Return the derivation with history steps, which follow all of its other steps."""
        read = (name for history in histories for name in history.reads if name in source.schema)
        whole = replace(self, histories=histories)
        needs = {**self.needs, **{name: str(source.schema[name]) for name in read}}
        return replace(whole, needs=needs, columns=[*self.columns, *whole.history_columns])

    def in_own_types(self, source: Source, warn: Warn) -> Source:
        """Give the columns that the steps read the types that they had in the first run.

        Steps treat dates and datetimes differently. pandas turns dates into datetimes, and the CSV
        reader turns datetimes that are all at midnight into dates.
        """
        unlike = [n for n, t in self.needs.items() if str(source.schema.get(n, t)) != t]
        converted = []
        for values in source.read(unlike) if unlike else ():
            if note := zone_note(values, dtype := self.needs[values.name]):
                warn(note)
            try:
                with blaming(source.label):
                    own = in_own_type(values, dtype)
            except InputError:
                if dtype.startswith("Date"):
                    raise
                continue  # a step may know what to make of a word such as "unknown"
            converted.append(own.cast(getattr(pl, dtype)) if dtype in ("Date", "Float32") else own)
        return source.beside(pl.DataFrame(converted))

    def origins(self, source: Source) -> dict[str, list[str]]:
        """Return the source columns behind each derived column.

        A column of a side table or a log is called ``STEP.COLUMN``, and so are earlier labels. The
        steps name their columns only as they make them, so they are applied to the first row.
        """
        found: dict[str, list[str]] = {}

        def traced(names: Iterable[str]) -> list[str]:
            return list(dict.fromkeys(own for name in names for own in found.get(name, [name])))

        first = Source.of(source.rows.head(1).collect(), source.label)
        work = Workspace(self.in_own_types(first, ignore))
        for step in self.steps:
            made = work.run(step, PinnedInput.empty(step.input), ignore)
            found |= {name: traced(step.inputs_of(name)) for name in made}
        for log in self.histories:
            for feature in log.features:
                is_label = feature.column is not None and feature.column == log.target
                found[feature.name] = (
                    traced([feature.column or log.row_time])
                    if log.is_own_past and not is_label
                    else [f"{log.name}.{name}" for name in log.read_by(feature)]
                )
        return found

    def describe(self) -> dict[str, Any]:
        """Return the steps and their columns in a JSON-serialisable form."""
        return {
            "steps": [step.model_dump(mode="json") for step in self.steps],
            "histories": [h.model_dump(mode="json", exclude_defaults=True) for h in self.histories],
            **{key: getattr(self, key) for key in ("needs", "columns", "group", "lead")},
        }

    @classmethod
    def of(cls, described: Mapping[str, Any]) -> Self:
        """Return what ``describe`` described, without its calendars."""
        steps = list(map(parse_step, described["steps"]))
        histories = [Definition(**history) for history in described["histories"]]
        return cls(**{**described, "steps": steps, "histories": histories})

    def save(self, version: VersionFolder) -> None:
        """If there is nothing to apply, write nothing."""
        if self:
            formats.write("derivation", version.derivation, **self.describe())
        for position, step in enumerate(self.steps):
            if isinstance(step, Holidays):
                step.calendar.write_parquet(_calendar(version, position))

    @classmethod
    def load(cls, version: VersionFolder) -> Self:
        if not version.derivation.exists():
            return cls()
        loaded = cls.of(formats.read("derivation", version.derivation))
        steps = list(loaded.steps)
        for position, step in enumerate(steps):
            if isinstance(step, Holidays):
                calendar = pl.read_parquet(_calendar(version, position), glob=False)
                steps[position] = step.model_copy(update={"calendar": calendar})
        return replace(loaded, steps=steps)


def _calendar(version: VersionFolder, position: int) -> Path:
    return version.derived / f"step-{position}.parquet"
