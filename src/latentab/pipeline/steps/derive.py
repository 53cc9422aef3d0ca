"""The derive step: add the derived columns, and collapse each group to one row if asked."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from latentab.config import Learning
from latentab.derived.derivation import Derivation
from latentab.derived.rows import DerivedRows
from latentab.feature_store.manifest import InputRecord
from latentab.inputs.collection import NO_INPUTS, PinnedInputs
from latentab.pipeline.state.result import StepResult, Warnings, files_in_step
from latentab.pipeline.steps.history import with_history
from latentab.pipeline.steps.snapshot import Snapshot
from latentab.readers.source import Source, open_source
from latentab.runtime.budget import share

log = logging.getLogger("latentab")
_TABLE, _MEMBERS = "table.parquet", "members.parquet"
# Of ``total_time_budget``, for the trees that choose the history columns.
_HISTORY_SHARE = 0.25


@dataclass(frozen=True)
class Table(StepResult):
    """The rows that the version will hold, without their learned columns."""

    snapshot: Snapshot
    derivation: dict[str, Any] | None
    inputs: list[InputRecord]
    derived_columns: list[str]
    dated_columns: list[str]
    """The derived columns that follow the calendar."""
    history_columns: list[str]

    @cached_property
    def source(self) -> Source:
        if self.derivation is None:
            return self.snapshot.source
        return open_source(self.folder / _TABLE, label=self.snapshot.label)

    @property
    def made_columns(self) -> list[str]:
        """The derived columns that a step computes, and does not take from a side table."""
        steps = self.derivation["steps"] if self.derivation else ()
        joined = {f"{s['name']}_{n}" for s in steps if s["kind"] == "join" for n in s["columns"]}
        return [name for name in self.derived_columns if name not in joined]

    @cached_property
    def members(self) -> Source | None:
        """The rows from before groups were collapsed, if the encoder is to be trained on them."""
        return open_source(path) if (path := self.folder / _MEMBERS).exists() else None


def derive(snapshot: Snapshot, config: Learning) -> Table:
    folder, warn = snapshot.work.new_folder("derive"), Warnings()
    plan, base = Derivation.of(snapshot.plan), snapshot.base
    rows = DerivedRows.declared(config, snapshot.source, warn, plan, snapshot.inputs)
    if plan.histories:
        earlier = base if snapshot.keeps_rows else None
        with share(_HISTORY_SHARE):
            rows = with_history(rows, plan, snapshot.target, earlier, config, warn)
    rows.inputs.save(files := files_in_step(folder))
    records = rows.inputs.records(PinnedInputs.load(base) if base and plan.sources else NO_INPUTS)
    if not (derivation := rows.derivation):
        return Table(snapshot.work, folder, warn, snapshot, None, records, [], [], [])
    derivation.save(files)
    if derivation.columns:
        log.info("Derived %s columns", f"{len(derivation.columns):,}")
    if config.groups.pretrain_on_members:
        rows.members.rows.sink_parquet(folder / _MEMBERS, compression="lz4")
    rows.check_groups(config.target, warn)
    table = rows.one_per_group()
    if derivation.group:
        log.info("Collapsed %s rows to %s groups", f"{rows.members.n_rows:,}", f"{table.n_rows:,}")
    table.rows.sink_parquet(folder / _TABLE, compression="lz4", row_group_size=125_000)
    columns, dated = list(derivation.columns), list(derivation.dated)
    described, history = derivation.describe(), derivation.history_columns
    return Table(snapshot.work, folder, warn, snapshot, described, records, columns, dated, history)
