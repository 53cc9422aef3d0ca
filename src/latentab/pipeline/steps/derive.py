"""The derive step: add the derived columns, and collapse each group to one row if asked."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from latentab.budget import share
from latentab.config import RunConfig
from latentab.derived import history_steps
from latentab.derived.derivation import history_columns
from latentab.derived.rows import DerivedRows
from latentab.pipeline.state.result import StepResult, Warnings, files_in_step
from latentab.pipeline.steps.history import with_history
from latentab.pipeline.steps.snapshot import Snapshot
from latentab.readers.source import Source, open_source

log = logging.getLogger("latentab")
_TABLE, _MEMBERS = "table.parquet", "members.parquet"
# Of ``total_time_budget``, for the trees that choose the history columns.
_HISTORY_SHARE = 0.25


@dataclass(frozen=True)
class Table(StepResult):
    """The rows that the version will hold, without their learned columns."""

    snapshot: Snapshot
    derivation: dict[str, Any] | None
    derived_columns: list[str]
    dated_columns: list[str]
    """The derived columns that follow the calendar."""
    history_columns: list[str]

    @cached_property
    def source(self) -> Source:
        if self.derivation is None:
            return self.snapshot.source
        return open_source(self.folder / _TABLE, label=self.snapshot.label)

    @cached_property
    def members(self) -> Source | None:
        """The rows from before groups were collapsed, if the encoder is to be trained on them."""
        return open_source(path) if (path := self.folder / _MEMBERS).exists() else None


def derive(snapshot: Snapshot, config: RunConfig) -> Table:
    folder, warn = snapshot.work.new_folder("derive"), Warnings()
    rows = DerivedRows.declared(config, snapshot.source, warn)
    if history_steps(config):
        earlier = snapshot.base if snapshot.has_history else None
        given = rows, snapshot.source, snapshot.target, earlier
        with share(_HISTORY_SHARE):
            rows = with_history(*given, config, folder, warn, snapshot.deleted)
    if not (derivation := rows.derivation.without(snapshot.deleted, folder / "kept")):
        return Table(snapshot.work, folder, warn, snapshot, None, [], [], [])
    derivation.save(files_in_step(folder).derived)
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
    described, history = derivation.describe(), history_columns(derivation.histories)
    return Table(snapshot.work, folder, warn, snapshot, described, columns, dated, history)
