"""The step that adds derived columns and collapses groups, and its replay on later rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.kinds import as_flag, as_text
from latentab.derived import declared_steps
from latentab.derived.derivation import Derivation
from latentab.derived.join import Join
from latentab.errors import InputError
from latentab.feature_store.layout import VersionFolder
from latentab.pipeline.job import Job, log
from latentab.readers.source import Source


def derive(job: Job) -> None:
    given = job.given()
    derivation, columns = Derivation.declared(job.config, given, job.warn)
    job.write("derivation", derivation.describe() if derivation else None)
    if not derivation:
        return
    derivation.save(job.staged.derived)
    job.write("dated_columns", derivation.dated)
    table = given.beside(columns)
    if derivation.columns:
        log.info("Derived %s columns", f"{len(derivation.columns):,}")
    if derivation.group:
        if job.config.groups.pretrain_on_members:
            table.rows.sink_parquet(job.members, compression="lz4")
        table = Source.of(collapse(job, derivation, table), table.label)
        log.info("Collapsed %s rows to %s groups", f"{given.n_rows:,}", f"{table.n_rows:,}")
    table.rows.sink_parquet(job.table, compression="lz4", row_group_size=125_000)


def collapse(job: Job, derivation: Derivation, table: Source) -> pl.DataFrame:
    """One row for each group, with a warning where it is not clear which."""
    rows, leads = table.read(), derivation.leads(table)
    kept, target = rows[np.unique(leads)], job.config.target
    if derivation.lead:
        if n_leaderless := (~as_flag(kept.get_column(derivation.lead))).sum():
            job.warn(
                f"{n_leaderless:,} groups have no row flagged by {derivation.lead!r}; their first "
                "row stands for them."
            )
    elif target is not None and target in rows:
        labels = as_text(rows.get_column(target))
        if n_split := len(np.unique(leads[labels.ne_missing(labels[leads]).to_numpy()])):
            job.warn(
                f"the rows of {n_split:,} groups differ in {target!r}, and the first row's label "
                "is used. groups.lead can name a column that flags the row to use."
            )
    return kept


def replay_on_update(job: Job, derivation: Derivation) -> tuple[Derivation, Source]:
    """The job's rows as the store holds them, and the derivation with what they add to it."""
    if problem := derivation.missing_members(job.given()):
        raise InputError(f"{problem} If members have really gone, use run.")
    derivation, columns = derivation.replay(job.given(), job.warn)
    table = job.given().beside(columns)
    if derivation.group:
        table = Source.of(collapse(job, derivation, table), table.label)
    return derivation, table


def stored_derivation(
    version: VersionFolder, config: RunConfig, overrides: Mapping[str, Any]
) -> Derivation:
    """The version's own, but for the side tables that ``overrides`` has read afresh."""
    names = {key.split(".")[1] for key in overrides if key.startswith("derive.")}
    steps = enumerate(declared_steps(config))
    tables = {i: s.table for i, s in steps if isinstance(s, Join) and s.name in names}
    return Derivation.load(version.derived).with_tables(tables)
