"""``Derivation``, which applies, saves and replays all of a run's derive steps."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from operator import is_
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.kinds import as_flag, as_text
from latentab.data.spelling import in_own_type, zone_note
from latentab.derived import declared_steps, parse_step
from latentab.derived.aggregate import Aggregate
from latentab.derived.base import DatedStep, Step, Warn
from latentab.derived.history.fitted import History
from latentab.derived.join import Join
from latentab.derived.workspace import Workspace
from latentab.errors import InputError, check_format, quoted
from latentab.feature_store.deleted import Deleted
from latentab.places import absolute
from latentab.readers.fetching import find_files
from latentab.readers.source import Source, blaming

# Format 2 added ``histories``, each with a folder of events. Format 3 added ``folds`` to those and
# to crosses.
FORMAT_VERSION = 3
_DESCRIPTION, _SIZES = "derivation.json", "group_sizes.parquet"


@dataclass(frozen=True)
class Derivation:
    """The resolved steps of a version, with the calendars and side tables that they need.

    It is false if there is nothing to replay.
    """

    steps: Sequence[Step] = ()
    references: Mapping[int, pl.DataFrame] = field(default_factory=dict)
    """The calendar or side table of each step that has one, keyed by the step's position."""
    needs: Mapping[str, str] = field(default_factory=dict)
    """The source columns that a replay reads, each with its type in the first run."""
    columns: Sequence[str] = ()
    """The names of the derived columns."""
    group: str | None = None
    """The group column, if each group is collapsed into one row (``groups.collapse``)."""
    lead: str | None = None
    """The column that flags which row represents its group (``groups.lead``)."""
    sizes: pl.DataFrame | None = None
    """The number of rows in each group seen so far, if groups are aggregated or collapsed."""
    dated: Sequence[str] = ()
    """The derived columns that change with the date, and so are expected to drift. Not saved."""
    histories: Sequence[History] = ()

    def __bool__(self) -> bool:
        return bool(self.steps or self.group or self.histories)

    @classmethod
    def declared(cls, config: RunConfig, source: Source, warn: Warn) -> tuple[Self, pl.DataFrame]:
        """Resolve the config's steps on ``source``, and return the derivation and its columns.

        History steps are left to ``with_histories``.
        """
        group = config.group if config.groups.collapse else None
        work, steps, references = Workspace(source, warn), [], dict[int, pl.DataFrame]()
        dated: list[str] = []
        for position, step in enumerate(declared_steps(config)):
            with blaming(step.label):
                steps.append(step := step.resolved(config, work))
                if config.target in step.reads:
                    raise InputError(
                        f"it reads the target {config.target!r}, which would leak into the "
                        "features."
                    )
                made = work.run(step, position, references)
                if isinstance(step, DatedStep) and not isinstance(step, Join):
                    dated += made
                if taken := [name for name in made if name in source.schema]:
                    raise InputError(
                        f"the table has a column {taken[0]!r} already. Rename it, or give the step "
                        "another name."
                    )
        read = (*(name for step in steps for name in step.reads), group, config.groups.lead)
        needs = {
            name: str(source.schema[name]) for name in filter(None, read) if name in source.schema
        }
        grouped = config.group and (group or any(isinstance(step, Aggregate) for step in steps))
        sizes = _sizes(source, str(config.group)) if grouped else None
        return cls(
            steps, references, needs, list(work.made), group, config.groups.lead, sizes, dated
        ), work.frame

    def replay(self, source: Source, warn: Warn) -> tuple[Self, pl.DataFrame]:
        """Apply the saved steps to new rows, and return an updated derivation and the columns.

        The updated derivation also contains the flagged dates and the groups found in these rows.
        """
        source = self._in_own_types(source, warn)
        work, references = Workspace(source, warn), dict(self.references)
        for position, step in enumerate(self.steps):
            with blaming(step.label):
                work.run(step, position, references)
        sizes = self.sizes
        if sizes is not None:
            name = sizes.columns[0]
            sizes = pl.concat([_sizes(source, name), sizes]).unique(
                pl.first(), keep="first", maintain_order=True
            )
        rows, made, histories = source.beside(work.frame), work.frame, []
        for history in self.histories:
            with blaming(rows.label):
                histories.append(
                    history := history.including(rows) if history.is_own_past else history
                )
                made = pl.DataFrame([*made, *history.columns(history.place(rows))])
        return replace(self, references=references, sizes=sizes, histories=histories), made

    def _in_own_types(self, source: Source, warn: Warn) -> Source:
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

    def missing_members(self, source: Source) -> str | None:
        """Return a message if any known group has fewer rows in ``source`` than it had before."""
        if self.sizes is None:
            return None
        name = self.sizes.columns[0]
        now, before = (
            sizes.rename({name: "group"}) for sizes in (_sizes(source, name), self.sizes)
        )
        both = now.join(before, on="group", maintain_order="left")
        short = both.filter(pl.nth(1) < pl.nth(2))["group"]
        if short.is_empty():
            return None
        return (
            f"{len(short):,} groups of {name!r} come with fewer rows than they had, such as "
            f"{quoted(short, 3)}. A group's values need all its members, so send all "
            "of its rows together."
        )

    def with_histories(self, histories: Sequence[History], source: Source) -> Self:
        """Return the derivation with history steps, which follow all of its other steps."""
        read = (name for history in histories for name in history.reads if name in source.schema)
        return replace(
            self,
            histories=histories,
            needs={**self.needs, **{name: str(source.schema[name]) for name in read}},
            columns=[*self.columns, *history_columns(histories)],
        )

    def reread(
        self, paths: Mapping[str, str | None], scratch: Path, warn: Warn, anew: bool = False
    ) -> Self:
        """Return a copy with some steps' side tables and logs as they are now.

        ``paths`` gives the file for each of those steps' names, or None for the file that it had.
        With ``anew``, a log is read even if its files are the same.
        """
        steps, references, histories = list(self.steps), dict(self.references), []
        for position, step in enumerate(self.steps):
            if not isinstance(step, Join) or step.name not in paths:
                continue
            if (path := paths[str(step.name)]) is None and not find_files(step.table):
                warn(f"the side table {step.table} is gone, so the saved copy is used.")
                continue
            table = absolute(path or step.table)
            steps[position] = step = step.model_copy(update={"table": table})
            with blaming(step.label):
                references[position] = step.reread(references[position])
        for position, history in enumerate(self.histories):
            if history.definition.name in paths and not history.is_own_past:
                with blaming(history.definition.label):
                    folder = scratch / f"log-{position}"
                    history = replace(history, fingerprint="") if anew else history
                    history = history.reread(paths[history.definition.name], folder, warn)
            histories.append(history)
        return replace(self, steps=steps, references=references, histories=histories)

    def has_tables_of(self, earlier: Self) -> bool:
        """Whether ``reread`` found every side table and log as it was in ``earlier``."""
        pairs = zip(self.histories, earlier.histories, strict=True)
        logs = ((now.log, before.log) for now, before in pairs)
        return all(now is before or now.has_same_events(before) for now, before in logs) and all(
            table.equals(earlier.references[position])
            for position, table in self.references.items()
        )

    def without(self, deleted: Deleted, scratch: Path) -> Self:
        """Drop the deleted entities from the saved tables and logs. With none, return self."""
        references, sizes = dict(self.references), self.sizes
        for position, table in self.references.items():
            for name, own in self.steps[position].reference_keys.items():
                references[position] = table = table.filter(~deleted.among(name, table[own]))
        if sizes is not None:
            sizes = sizes.filter(~deleted.among(sizes.columns[0], sizes.to_series()))
        histories = [h.without(deleted, scratch / str(i)) for i, h in enumerate(self.histories)]
        is_same = (
            all(len(references[i]) == len(table) for i, table in self.references.items())
            and (sizes is None or self.sizes is None or len(sizes) == len(self.sizes))
            and all(map(is_, histories, self.histories))
        )
        changes: dict[str, Any] = {"references": references, "sizes": sizes, "histories": histories}
        return self if is_same else replace(self, **changes)

    def with_side_tables_of(self, newer: Self) -> Self:
        """Take the place and the saved copy of each side table that ``newer`` joins alike."""

        def placeless(step: Step) -> dict[str, Any]:
            return step.model_dump(exclude={"table"})

        steps, references = list(self.steps), dict(self.references)
        for (i, ours), (j, theirs) in product(enumerate(self.steps), enumerate(newer.steps)):
            if isinstance(ours, Join) and placeless(ours) == placeless(theirs):
                steps[i], references[i] = theirs, newer.references[j]
        return replace(self, steps=steps, references=references)

    def with_sizes_of(self, source: Source) -> Self:
        """Count the groups in a whole table. If the counts are the saved ones, return self."""
        assert self.sizes is not None
        sizes = _sizes(source, self.sizes.columns[0])
        return self if sizes.equals(self.sizes.sort(pl.first())) else replace(self, sizes=sizes)

    def in_memory(self) -> Self:
        """Return a copy that no longer needs the folder that it was loaded from."""
        return replace(self, histories=[replace(h, log=h.log.in_memory()) for h in self.histories])

    def without_own_past(self) -> Self:
        """Return a copy for a replay that is given the whole table, and so needs no saved rows."""
        return replace(
            self, histories=[h.forgetting() if h.is_own_past else h for h in self.histories]
        )

    @property
    def table_places(self) -> dict[str, str]:
        """For each step that reads a side table or a log, where it last read that."""
        joins = {str(step.name): step.table for step in self.steps if isinstance(step, Join)}
        logs = (h.definition for h in self.histories if not h.is_own_past)
        return joins | {each.name: str(each.settings.table) for each in logs}

    @property
    def optional(self) -> list[str]:
        """The source columns that rows may bring for the sake of later rows' history."""
        names = (n for h in self.histories if h.is_own_past for n in h.definition.inputs)
        return [name for name in dict.fromkeys(names) if name not in self.columns]

    def needed_for(self, features: Mapping[str, str]) -> dict[str, str]:
        """Return the source columns, with their types, that are needed to compute ``features``."""
        own = {name: dtype for name, dtype in features.items() if name not in self.columns}
        return {**own, **self.needs}

    def origins(self, source: Source) -> dict[str, list[str]]:
        """Return the source columns behind each derived column.

        A column of a side table or a log is called ``STEP.COLUMN``, and so are earlier labels. The
        steps name their columns only as they make them, so they are applied to the first row.
        """
        found: dict[str, list[str]] = {}

        def traced(names: Iterable[str]) -> list[str]:
            return list(dict.fromkeys(own for name in names for own in found.get(name, [name])))

        first = Source.of(source.rows.head(1).collect(), source.label)
        first = self._in_own_types(first, lambda message: None)
        work, references = Workspace(first, lambda message: None), dict(self.references)
        for position, step in enumerate(self.steps):
            made = work.run(step, position, references)
            found |= {name: traced(step.inputs_of(name)) for name in made}
        for history in self.histories:
            log = history.definition
            for feature in log.features:
                is_label = feature.column is not None and feature.column == log.target
                found[feature.name] = (
                    traced([feature.column or log.row_time])
                    if history.is_own_past and not is_label
                    else [f"{log.name}.{feature.column or log.settings.time}"]
                )
        return found

    def leads(self, source: Source) -> np.ndarray:
        """For each row, return the index of the row that represents its group.

        That is the group's first row whose ``lead`` column is true, or else its first row.
        """
        assert self.group is not None
        rows = source.read(list(filter(None, (self.group, self.lead))))
        groups = as_text(rows.get_column(self.group))
        if n_missing := groups.null_count():
            raise InputError(
                f"{source.label}: group column {self.group!r} is missing in {n_missing:,} rows."
            )
        with blaming(source.label):
            flags = as_flag(rows.get_column(self.lead)) if self.lead else groups.is_null()
        table = pl.DataFrame({"group": groups, "flag": flags}).with_row_index("row")
        first = pl.coalesce(pl.col("row").filter("flag").first(), pl.col("row").first())
        return table.select(first.over("group")).to_series().to_numpy()

    def describe(self) -> dict[str, Any]:
        """Return the steps and their columns in a JSON-serialisable form."""
        fields = {key: getattr(self, key) for key in ("needs", "columns", "group", "lead")}
        if self.histories:
            fields["histories"] = [history.describe() for history in self.histories]
        return {"steps": [step.model_dump(mode="json") for step in self.steps], **fields}

    def save(self, folder: Path) -> None:
        """Write the derivation to a new folder. If there is nothing to replay, write nothing."""
        if self:
            folder.mkdir(parents=True)
            for position, table in self.references.items():
                table.write_parquet(folder / f"step-{position}.parquet")
            for position, history in enumerate(self.histories):
                history.log.save(folder / f"history-{position}")
            if self.sizes is not None:
                self.sizes.write_parquet(folder / _SIZES)
            stored = {
                "format_version": FORMAT_VERSION,
                **self.describe(),
                "references": list(self.references),
            }
            (folder / _DESCRIPTION).write_text(json.dumps(stored))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what ``save`` wrote. A missing folder gives an empty derivation."""
        if not folder.exists():
            return cls()
        stored = json.loads((folder / _DESCRIPTION).read_bytes())
        check_format(folder / _DESCRIPTION, stored.pop("format_version"), FORMAT_VERSION)
        stored["steps"] = [parse_step(step, i) for i, step in enumerate(stored["steps"])]
        stored["references"] = {
            i: pl.read_parquet(folder / f"step-{i}.parquet", glob=False)
            for i in stored["references"]
        }
        stored["histories"] = [
            History.load(described, folder / f"history-{i}")
            for i, described in enumerate(stored.get("histories", ()))
        ]
        sizes = pl.read_parquet(folder / _SIZES, glob=False) if (folder / _SIZES).exists() else None
        return cls(**stored, sizes=sizes)


def history_columns(histories: Sequence[History]) -> list[str]:
    return [feature.name for history in histories for feature in history.definition.features]


def _sizes(source: Source, group: str) -> pl.DataFrame:
    groups = as_text(source.read([group]).to_series()).drop_nulls()
    return groups.value_counts(name=f"{group}_rows").sort(pl.first())
