"""A run's steps with the calendars and side tables that they need: applied, saved and replayed."""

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
    steps: Sequence[Step] = ()
    references: Mapping[int, pl.DataFrame] = field(default_factory=dict)
    """By the position of their step."""
    needs: Mapping[str, str] = field(default_factory=dict)
    """The source columns that a replay reads, with the types that they first had."""
    columns: Sequence[str] = ()
    group: str | None = None
    """Set where one row stands for each group."""
    lead: str | None = None
    sizes: pl.DataFrame | None = None
    """Where groups matter: each group that has been seen, and its number of rows."""
    dated: Sequence[str] = ()
    """The columns that follow the calendar. Not saved."""

    def __bool__(self) -> bool:
        return bool(self.steps or self.group)

    @classmethod
    def declared(cls, config: RunConfig, source: Source, warn: Warn) -> tuple[Self, pl.DataFrame]:
        """Resolve the config's steps on the source, and return their columns too."""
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
        """The derived columns, and this derivation with what the rows add to its calendars."""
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
        """A message, if groups come with fewer rows than they had."""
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
            f"{quoted(short, 3)}. A group's values need all its members."
        )

    def with_tables(self, paths: Mapping[int, str]) -> Self:
        """With these steps' side tables to be read afresh."""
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
        """The source columns, with their types, from which these features come."""
        own = {name: dtype for name, dtype in features.items() if name not in self.columns}
        return {**own, **self.needs}

    def leads(self, source: Source) -> np.ndarray:
        """For each row, the row that stands for its group: the first flagged, else the first."""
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
        fields = {key: getattr(self, key) for key in ("needs", "columns", "group", "lead")}
        return {"steps": [step.model_dump(mode="json") for step in self.steps], **fields}

    def save(self, folder: Path) -> None:
        """Nothing, where there is nothing to replay."""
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
