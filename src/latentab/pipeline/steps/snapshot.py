"""The snapshot step: check the request, copy its rows, pin its logs and side tables, and see
whether the work has been done."""

import hashlib
import json
import logging
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab import __version__, formats
from latentab.base.errors import DamageError
from latentab.config import Learning, Roles, RunConfig
from latentab.data.clock import written
from latentab.data.split import split_method
from latentab.data.target import Target, says_which
from latentab.databases.exports import mark_of, one_snapshot
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import SUITE, FeatureSet, Version, VersionFolder
from latentab.feature_store.manifest import DataRecord
from latentab.feature_store.state import State
from latentab.inputs.collection import NO_INPUTS, PinnedInputs
from latentab.inputs.pinning import pin
from latentab.pipeline.forgetting.incoming import without_deleted
from latentab.pipeline.question import asked_rows, stand_in_rows
from latentab.pipeline.request import check_request, open_input, planned
from latentab.pipeline.state.result import StepResult, Warnings, files_in_step
from latentab.pipeline.state.scratch import discard, unique_name
from latentab.pipeline.state.work import Work
from latentab.pipeline.stored.inherited import with_stored_rows
from latentab.pipeline.stored.inputs import since, with_roles
from latentab.pipeline.warm_start import WarmSource, open_sources
from latentab.places.paths import absolute
from latentab.readers.fetching import find_files, fingerprint_of
from latentab.readers.source import Source, blaming, open_source

log = logging.getLogger("latentab")
_INPUT = "input.parquet"
_NEARLY_HALF = 0.4


@dataclass(frozen=True)
class InputCopy(StepResult):
    """A private copy of the input, so that it does no harm if the file is replaced meanwhile."""

    label: str
    """What messages call the input: its path as the user gave it."""
    data: DataRecord

    @cached_property
    def source(self) -> Source:
        return open_source(self.folder / _INPUT, label=self.label)


@dataclass(frozen=True)
class Snapshot(InputCopy):
    """The input of a run, and the state of the feature set when the run began."""

    target: Target | None
    fingerprint: str
    suite_digest: str | None
    current: int | None
    keeps_rows: bool
    """Whether the current version's rows come before those of the input."""
    warm_start: list[str]
    """The config's warm start, with each version's number filled in."""
    checkpoints: Path
    plan: dict[str, Any]
    """The derivation as far as the tables' headers decide it."""
    deleted_digest: str | None = None
    base_is_damaged: bool = False
    read_at: str | None = None

    @cached_property
    def inputs(self) -> PinnedInputs:
        return PinnedInputs.load(self.files)

    @property
    def base(self) -> Version | None:
        """The version that was current, unless it is damaged or has been removed since."""
        feature_set = self.work.feature_set
        exists = not self.base_is_damaged and self.current in feature_set.numbers()
        return feature_set.find(self.current) if exists else None

    def alone(self, mask: np.ndarray, work: Work) -> "Snapshot":
        """Return some of the rows, with the same inputs, as if there were no current version."""
        folder = work.new_folder("snapshot")
        wanted = pl.Series(mask).to_frame(name := unique_name()).lazy()
        rows = pl.concat([self.source.rows, wanted], how="horizontal").filter(name).drop(name)
        rows.sink_parquet(folder / _INPUT, compression="lz4")
        self.inputs.save(files_in_step(folder))
        checkpoints = work.folder / "checkpoints"
        return replace(self, work=work, folder=folder, current=None, checkpoints=checkpoints)

    def needs_challenger(self, config: Learning) -> bool:
        """Whether promotion needs a fit of its own. ``challenger.py`` says why it may."""
        wanted = config.refit and config.promotion.compare and split_method(config) == "time"
        return bool(wanted and self.base and self.base.manifest.encoder.refitted)


def for_retraining(config: RunConfig) -> RunConfig:
    """Turn ``refit`` on for a split by time, unless it is set. Otherwise the newest labels, which
    are the validation and test rows, would never be learned from."""
    if config.refit is None and config.target and split_method(config) == "time":
        return config.model_copy(update={"refit": True})
    return config


def take_snapshot(work: Work, config: RunConfig, retraining: bool = False) -> Snapshot:
    """Copy the input. ``retraining`` puts the current version's rows before it.

    The result's ``work`` is a folder named after everything that decides the run's outcome. The
    later steps' results are cached in it, so only a run of the same work can find them.
    """
    with one_snapshot(config.places):
        return _take_snapshot(work, config, retraining)


def _take_snapshot(work: Work, config: RunConfig, retraining: bool) -> Snapshot:
    feature_set, arrival = work.feature_set, work.new_folder("arrival")
    read_at = datetime.now(UTC).isoformat()
    current, deleted, source = feature_set.current(), Deleted.of(feature_set), None
    State.of(feature_set)  # so that damage is found now, and not after training
    keeps_rows = retraining and current is not None and not config.groups.collapse
    damage = _damage_in(feature_set.version(current), fatal=keeps_rows) if current else []
    base, warn = None if damage or not current else feature_set.version(current), Warnings(damage)
    if config.label:
        source = stand_in_rows(config, base if keeps_rows else None)
    else:
        if keeps_rows:
            source = with_stored_rows(
                feature_set.find(current), open_input(config), config, arrival
            )
        if deleted:
            source = without_deleted(source or open_input(config), deleted)
        source, target = check_request(config, work.home, source)
        data = copy_input(source, config, arrival)
    plan, scratch = planned(config, source, warn)[0], arrival / "pinning"
    wanted = with_roles(plan.sources, config)
    inputs = (
        pin(wanted, since(base, deleted, scratch), scratch, warn, not retraining)
        if wanted
        else NO_INPUTS
    )
    if config.label:
        source, target = check_request(config, work.home, asked_rows(config, plan, inputs, source))
        data = copy_input(source, config, arrival)
    if base and target and not config.positive:
        target = _with_earlier_positive(target, base, source)
    inputs.save(VersionFolder(arrival / "version"))
    warm, suite = open_sources(config, work.home), suite_digest(feature_set)
    fingerprint = _fingerprint(open_source(arrival / _INPUT), inputs, config, warm)
    # Checkpoints stay valid when the store changes, but finished steps do not.
    work = work.within(fingerprint[:16], spare=arrival)
    circumstances = [
        formats.newest("manifest"),
        current,
        keeps_rows,
        feature_set.numbers()[-1:],
        suite,
        deleted.digest,
    ]
    checkpoints = work.folder / "checkpoints"
    work = work.within(_digest(circumstances)[:16], spare=checkpoints)
    for spent in (path for path in arrival.glob("*/") if path.name != "version"):
        discard(spent)
    discard(folder := work.folder / "snapshot")
    arrival.rename(folder)
    return Snapshot(
        work,
        folder,
        warnings=warn,
        label=config.data,
        data=data,
        target=target,
        fingerprint=fingerprint,
        suite_digest=suite,
        current=current,
        keeps_rows=keeps_rows,
        warm_start=[source.label for source in warm],
        checkpoints=checkpoints,
        plan=plan.describe(),
        deleted_digest=deleted.digest,
        base_is_damaged=bool(damage),
        read_at=read_at,
    )


def find_unchanged(snapshot: Snapshot, config: RunConfig) -> int | None:
    """Return the last run's version, if that run had the same data, settings and suite.

    If that version was rolled back or held back, it stays so. If gc has removed it, the earliest
    update of it is returned.
    """
    feature_set = snapshot.work.feature_set
    if config.force or snapshot.base_is_damaged:
        return None
    if (last := feature_set.latest_encoder(feature_set.numbers())) is None:
        return None
    if (last.fingerprint, last.suite_digest) != (snapshot.fingerprint, snapshot.suite_digest):
        return None
    log.info("The data and settings are those of version %d; --force runs anyway", last.version)
    return last.version


def copy_input(source: Source, config: RunConfig, folder: Path) -> DataRecord:
    """Write the rows where an ``InputCopy`` of that folder reads them."""
    location = absolute(config.data)
    data = DataRecord(
        location=location, fingerprint=fingerprint_of(source.files), n_rows=source.n_rows
    )
    with blaming(source.label):
        source.rows.sink_parquet(folder / _INPUT, compression="lz4", row_group_size=125_000)
    if config.label:
        data = data.replace(last_date=written(source.read([str(config.time)]).to_series().max()))
    elif mark := mark_of(config.data):
        data = data.replace(cursor=mark.model_dump())
    return data.replace(notes=list(source.notes)) if source.notes else data


def suite_digest(feature_set: FeatureSet) -> str | None:
    suite = feature_set.storage.read(SUITE)
    return None if suite is None else hashlib.sha256(suite).hexdigest()


def _with_earlier_positive(target: Target, base: Version, source: Source) -> Target:
    """If two classes are about as common, the score's name must not change with each retrain."""
    if target.task != "binary" or says_which(target) or base.manifest.settings.positive:
        return target
    other = target.with_positive(target.class_names[0])
    share = np.nanmean(target.encode(source.read([target.column]).to_series()))
    is_earlier = any(name in base.manifest.types for name in other.score_columns)
    return other if is_earlier and share > _NEARLY_HALF else target


def _damage_in(base: Version, fatal: bool) -> list[str]:
    """A run needs nothing of the current version, so it can take the place of a damaged one."""
    try:
        base.check()
    except DamageError as error:
        if fatal:
            raise
        log.warning("%s", message := f"{error} This run takes nothing from that version.")
        return [message]
    return []


def _fingerprint(rows: Source, inputs: PinnedInputs, config: Roles, warm: list[WarmSource]) -> str:
    """Hash the rows, the settings and the inputs, but not the places where their files are."""
    elsewhere = {"data", "dask", "force", "derive", "warm_start", "append", "resent"}
    elsewhere |= {"retention", "scoring"}
    settings = config.model_dump(mode="json", exclude=elsewhere)
    del settings["monitor"]["retrain_cooldown"]  # it has no bearing on a run
    parts: list[Any] = [__version__, settings, rows.content_digest()]
    if steps := config.steps:
        places: Any = {"table": True, "lookups": {"__all__": {"table"}}}
        parts += [[s.title, s.model_dump(mode="json", exclude=places)] for s in steps]
        parts.append(inputs.digest())
    for source in warm:
        content = source.label if source.model else fingerprint_of(find_files(source.label))
        parts += [source.spaces, content]
    return _digest(parts)


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
