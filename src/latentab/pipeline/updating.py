"""``update``: new and changed rows, embedded with the frozen encoder, as a new version."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab import __version__
from latentab.config import RunConfig, step_name
from latentab.data.identity import row_hashes, with_copies
from latentab.data.kinds import as_text
from latentab.data.target import Target
from latentab.encoders.devices import choose_device
from latentab.errors import quoted
from latentab.feature_store.files import share
from latentab.feature_store.layout import FeatureSet, Manifest, VersionFolder
from latentab.feature_store.publishing import publish
from latentab.feature_store.scanning import scan
from latentab.learned.model import FeatureModel
from latentab.pipeline.applying import config_for
from latentab.pipeline.conforming import in_stored_types, outgrown_types, retyped, without_extras
from latentab.pipeline.deriving import replay_on_update, stored_derivation
from latentab.pipeline.embedding import next_part, stored_rows
from latentab.pipeline.intake import check_text, copy_input, open_input, validate_snapshot
from latentab.pipeline.job import Job, open_job, taking_turn
from latentab.pipeline.ledger import KEY
from latentab.pipeline.matching import Changes, replaced, stored_among, widened
from latentab.pipeline.monitoring import Monitor
from latentab.pipeline.releasing import announce
from latentab.readers.source import Source, blaming, fingerprint_of
from latentab.tracking.backend import check_reachable
from latentab.tracking.runs import log_update

# So many small files at the end of a version are merged, or frequent updates would pile them up.
_MAX_SMALL_PARTS, _SMALL_PART_BYTES = 32, 2**20


def update(home: Path, name: str, data: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Publish nothing if every row is in the store already."""
    feature_set = FeatureSet.existing(home, name)
    check_reachable(home)
    with taking_turn(feature_set, home):
        base = feature_set.find(None)
        manifest = base.manifest()
        number, details = manifest["version"], None
        with open_job(config_for(manifest, data, overrides, monitored=True), home) as job:
            if details := _stage(job, base, overrides):
                details["mlflow"] = manifest["mlflow"] | log_update(home, details)
                number = publish(feature_set, job.staged, details, replaces=number)
        counts, readings = (details["data"], details["monitor"]) if details else ({}, [])
        return {
            **announce(home, feature_set, number),
            **{key: counts.get(key, 0) for key in ("added", "changed")},
            "skipped": not details,
            "monitor": readings,
            "retrain": any(reading["action"] == "retrain" for reading in readings),
        }


def refresh(home: Path, name: str, config: RunConfig) -> dict[str, Any]:
    """``update``, with a config's data, side tables and monitors."""
    stored = FeatureSet.existing(home, name).find(None).manifest()["config"]["derive"]
    known = {step_name(step) for step in stored}
    tables = {
        f"derive.{step_name(step)}.table": step["table"]
        for step in config.derive
        if "table" in step and step_name(step) in known
    }
    settings = config.model_dump(mode="json", include={"csv", "device", "monitor"})
    return update(home, name, config.data, settings | tables)


def _stage(job: Job, base: VersionFolder, overrides: Mapping[str, Any]) -> Manifest | None:
    """Write the new version, and return its manifest's details; None if it would be the same."""
    manifest, config = base.manifest(), job.config
    source = open_input(config, manifest["schema"])
    read_alike = config.csv.model_dump() == manifest["config"]["csv"] and not any(
        key.startswith("derive.") for key in overrides
    )
    if read_alike and fingerprint_of(source.files) == manifest["data"]["fingerprint"]:
        return None
    model = FeatureModel.load(base.encoder, str(choose_device(config.device)))
    derivation, types = (
        stored_derivation(base, config, overrides),
        scan(base.parts).collect_schema(),
    )
    own = manifest["columns"]["source"]
    schema = {column: types[column] for column in (*own, *derivation.columns)}
    for column in (*derivation.needed_for(model.preprocessor.columns.types), *config.key_columns):
        source.require(column, f"which {config.name!r} needs")
    source = without_extras(source, own)
    with blaming(source.label):
        outgrown = outgrown_types(base, schema, source)
        schema |= outgrown
        source = in_stored_types(source, schema, job.folder / "typed")
    job.write("data", data := copy_input(job, source, job.snapshot))
    validate_snapshot(job, training=False)
    with blaming(source.label):
        derivation, table = replay_on_update(job, derivation)
        outgrown |= outgrown_types(base, schema, table)
        schema |= outgrown
        given = in_stored_types(table, schema, job.folder / "cast")
        changes = Changes.find(base, given, config.stored_key, own)
        n_added, n_changed = int(changes.added.sum()), len(changes.places)
        if not n_added + n_changed:
            return None
        _check_labels(job, model.target, given)
        check_text(given, model.preprocessor.columns.names)
        monitor = Monitor(job, base, model, n_added + n_changed)
        writer = _Writer(job, base, schema, outgrown, monitor)
        writer.revise(changes)
        writer.append(changes, own)
    readings = writer.monitor.conclude()
    derivation.save(job.staged.derived)
    for path in (base.encoder, base.champion, base.lookups):
        if path.exists():
            shutil.copytree(path, job.staged.path / path.name, copy_function=share)
    for path in (base.training_hashes, base.profile):
        if path.exists():
            share(path, job.staged.path / path.name)
    counts = manifest["split"]["rows"]
    return {
        **{
            k: v
            for k, v in manifest.items()
            if k not in ("version", "created_at", "format_version")
        },
        "made_by": "update",
        "latentab_version": __version__,
        "parent_version": manifest["version"],
        "trained_as": manifest.get("trained_as", manifest["version"]),
        "n_rows": manifest["n_rows"] + n_added,
        "schema": manifest["schema"] | {name: str(dtype) for name, dtype in outgrown.items()},
        "data": {**data, "added": n_added, "changed": n_changed},
        "validation": job.read("validation"),
        "derivation": derivation.describe() if derivation else None,
        "split": {**manifest["split"], "rows": {**counts, "new": counts.get("new", 0) + n_added}},
        "monitor": readings,
        "promotion": None,
        "warnings": job.warnings(),
    }


@dataclass
class _Writer:
    job: Job
    base: VersionFolder
    schema: dict[str, pl.DataType]
    outgrown: dict[str, pl.DataType]
    """The columns whose type changes, for which every file is written again."""
    monitor: Monitor
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    def revise(self, changes: Changes) -> None:
        """A changed row keeps its split and fold, so a training row is still embedded by the
        member that never saw its label."""
        job, keep = self.job, self.job.config.keep_superseded
        for part in self.base.superseded_parts if keep else ():
            self._carry(part, job.staged.superseded)
        touched = set(changes.places["part"].unique())
        for position, part in enumerate(self.base.parts):
            if position not in touched:
                self._carry(part, job.staged.data)
                continue
            old = retyped(scan([part]).collect(), self.outgrown)
            places, rows = changes.in_part(position, old[:, : len(self.schema)])
            fresh = self._embedded(rows, old[places].select(*KEY, "_split", "_fold"))
            replaced(old, places, fresh).write_parquet(next_part(job, job.staged.data))
            if keep:
                old[places].write_parquet(next_part(job, job.staged.superseded))
        _merge_small_parts(job.staged.superseded_parts)

    def append(self, changes: Changes, source: Sequence[str]) -> None:
        if not changes.added.any():
            return
        job, start = self.job, 0
        entries = self._entries(changes, [name for name in source if name in changes.given.schema])
        for rows in changes.given.marked_batches(changes.added):
            if len(rows):
                stored = self._embedded(widened(rows, self.schema), entries.slice(start, len(rows)))
                stored.write_parquet(next_part(job, job.staged.data))
                start += len(rows)
        _merge_small_parts(job.staged.parts)

    def _carry(self, part: Path, folder: Path) -> None:
        if self.outgrown:
            retyped(scan([part]).collect(), self.outgrown).write_parquet(
                next_part(self.job, folder)
            )
        else:
            share(part, next_part(self.job, folder))

    def _entries(self, changes: Changes, sent: list[str]) -> pl.DataFrame:
        """The added rows' keys, splits and folds."""

        def hashes(columns: list[str]) -> np.ndarray:
            batches = changes.given.marked_batches(changes.added, columns)
            return np.concatenate([row_hashes(batch) for batch in batches])

        key, target = self.job.config.stored_key, self.job.config.target
        own = hashes(key or sent)
        earlier = stored_among(self.base, own, [])["_key"].to_numpy().view(np.uint64)
        keys = with_copies(np.concatenate([earlier, own])).tail(len(own))
        folds = pl.Series(dtype=pl.Int8).clear(len(own))
        if target and not key:
            # A training row with another label is then a new row, but its fold still applies.
            twins = hashes([name for name in sent if name != target])
            fitted = stored_among(self.base, twins, [target]).drop_nulls("_fold")
            folds = pl.DataFrame({"_key": twins.view(np.int64)}).join(
                fitted.unique("_key", keep="first"), on="_key", how="left", maintain_order="left"
            )["_fold"]
        return keys.with_columns(_split=pl.lit("new"), _fold=folds)

    def _embedded(self, rows: pl.DataFrame, entries: pl.DataFrame) -> pl.DataFrame:
        stored = stored_rows(self.monitor.model, rows, entries.with_columns(_written_at=self.now))
        self.monitor.see(stored)
        return stored


def _merge_small_parts(parts: Sequence[Path]) -> None:
    small = list(takewhile(lambda p: p.stat().st_size < _SMALL_PART_BYTES, reversed(parts)))[::-1]
    if len(small) >= _MAX_SMALL_PARTS:
        rows = scan(small).collect()
        for part in small:
            part.unlink()
        rows.write_parquet(small[0])


def _check_labels(job: Job, target: Target | None, given: Source) -> None:
    if target and target.classes and target.column in given.schema:
        labels = given.read([target.column]).to_series()
        unknown = as_text(labels).filter(np.isnan(target.encode(labels))).drop_nulls()
        if len(unknown):
            examples = quoted(unknown.unique(maintain_order=True))
            job.warn(
                f"column {target.column!r} has a new class in {len(unknown):,} rows: {examples}."
            )
