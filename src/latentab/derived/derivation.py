"""``Derivation``, which applies, saves and replays all of a run's derive steps."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.kinds import as_flag, as_text
from latentab.derived import declared_steps, parse_step
from latentab.derived.aggregate import Aggregate
from latentab.derived.base import DatedStep, Step, Warn
from latentab.derived.join import Join
from latentab.derived.workspace import Workspace
from latentab.errors import InputError, check_format, quoted
from latentab.readers.source import Source, blaming

FORMAT_VERSION = 1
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

    def __bool__(self) -> bool:
        return bool(self.steps or self.group)

    @classmethod
    def declared(cls, config: RunConfig, source: Source, warn: Warn) -> tuple[Self, pl.DataFrame]:
        """Resolve the config's steps on ``source``, and return the derivation and its columns."""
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
        work, references = Workspace(source, warn, self.needs), dict(self.references)
        for position, step in enumerate(self.steps):
            with blaming(step.label):
                work.run(step, position, references)
        sizes = self.sizes
        if sizes is not None:
            name = sizes.columns[0]
            sizes = pl.concat([_sizes(source, name), sizes]).unique(
                pl.first(), keep="first", maintain_order=True
            )
        return replace(self, references=references, sizes=sizes), work.frame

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

    def with_tables(self, paths: Mapping[int, str]) -> Self:
        """Return a copy that reads these side tables from new files. Keys are step positions."""
        steps = list(self.steps)
        for position, path in paths.items():
            steps[position] = steps[position].model_copy(
                update={"table": str(Path(path).expanduser().absolute())}
            )
        kept = {
            position: table for position, table in self.references.items() if position not in paths
        }
        return replace(self, steps=steps, references=kept)

    def needed_for(self, features: Mapping[str, str]) -> dict[str, str]:
        """Return the source columns, with their types, that are needed to compute ``features``."""
        own = {name: dtype for name, dtype in features.items() if name not in self.columns}
        return {**own, **self.needs}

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
        return {"steps": [step.model_dump(mode="json") for step in self.steps], **fields}

    def save(self, folder: Path) -> None:
        """Write the derivation to a new folder. If there is nothing to replay, write nothing."""
        if self:
            folder.mkdir(parents=True)
            for position, table in self.references.items():
                table.write_parquet(folder / f"step-{position}.parquet")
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
        sizes = pl.read_parquet(folder / _SIZES, glob=False) if (folder / _SIZES).exists() else None
        return cls(**stored, sizes=sizes)


def _sizes(source: Source, group: str) -> pl.DataFrame:
    groups = as_text(source.read([group]).to_series()).drop_nulls()
    return groups.value_counts(name=f"{group}_rows").sort(pl.first())
