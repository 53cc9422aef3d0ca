"""The pretrain step, which fits the networks and the trees behind the learned columns, and the
refit step, which fits them again on every row."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from latentab.applying.loaded_version import LoadedVersion
from latentab.config import Learning, Roles
from latentab.data.kinds import kind_of
from latentab.data.rows import Rows
from latentab.data.split import GAP, SPLIT_NAMES, TRAIN, UNUSED, VALIDATION
from latentab.feature_store.manifest import EncoderRecord, WarmStartRecord
from latentab.learned.fitting import Aids, Choices, Fitted, fit_features
from latentab.learned.folds import (
    NO_FOLD,
    FoldPlan,
    folds_beside,
    is_cross_fitted,
    plan_folds,
    uses_labels,
)
from latentab.learned.model import FeatureModel
from latentab.learned.training_folds import TrainingFolds
from latentab.pipeline.state.result import StepResult, Warnings, files_in_step
from latentab.pipeline.steps.derive import Table
from latentab.pipeline.steps.prepare import Prepared, aids_for, for_one_fit
from latentab.pipeline.steps.split import Splits
from latentab.pipeline.steps.timing import time_for
from latentab.readers.source import blaming

log = logging.getLogger("latentab")
_FOLDS = "folds.npy"


@dataclass(frozen=True)
class Pretrained(StepResult):
    record: EncoderRecord
    curves: list[dict[str, int | float]]
    """The losses at each check during training."""

    @cached_property
    def model(self) -> FeatureModel:
        """Read back from its files, so that the run uses exactly what it publishes."""
        return LoadedVersion.of(self.files).model

    def model_on(self, device: str) -> FeatureModel:
        return self.model if device == "cpu" else LoadedVersion.of(self.files, device).model

    def folds(self) -> np.ndarray:
        """Return each row's fold, or ``NO_FOLD`` if the encoder was not cross-fitted on it."""
        return np.load(self.folder / _FOLDS)


def pretrain(table: Table, splits: Splits, prepared: Prepared, config: Learning) -> Pretrained:
    warn, is_train = Warnings(), splits.codes == TRAIN
    plan = _deal_folds(table, splits, is_train, config)
    train, validation = (splits.sample(table, config, code) for code in (TRAIN, VALIDATION))
    aids, budgeted = (
        _resuming(table, splits, config, "pretrain"),
        for_one_fit(table, splits, config),
    )
    with blaming(table.snapshot.label), time_for("pretrain", table, splits, config):
        own = plan[splits.in_sample[is_train]]
        fitted = fit_features(prepared.preprocessor, train, validation, budgeted, aids, own)
    warm = _with_layers(prepared.warm_start, fitted.model, aids)
    record = _describe(fitted, [train, validation], warm, config, warn, refitted=False)
    if uses_labels(config) and not is_cross_fitted(config):
        warn(
            "label-exposed: with cross-fitting off, each training row's embedding has seen its own "
            "label, and models fitted on those rows will trust it too much."
        )
    folds = np.full(len(is_train), NO_FOLD, np.int8)
    folds[is_train] = plan.folds
    if (kept := np.isin(splits.codes, (TRAIN, GAP, UNUSED))).sum() > is_train.sum():
        rows = splits.read(table, config, kept, features=False)
        folds[kept] = folds_beside(rows, is_train[kept], plan)
    _save(folder := table.work.new_folder("pretrain"), fitted.model, table, train, folds, config)
    _save_learned_keys(folder, table, splits, config, (TRAIN, VALIDATION))
    return Pretrained(table.work, folder, warn, record, fitted.trace.checks)


def refit(table: Table, splits: Splits, first: Pretrained, config: Learning) -> Pretrained:
    """Fit again on every row, for as long as the first fit trained."""
    warn, every = Warnings(), np.ones_like(splits.in_sample)
    plan, rows = _deal_folds(table, splits, every, config), splits.sample(table, config)
    aids, budgeted = _resuming(table, splits, config, "refit"), for_one_fit(table, splits, config)
    choices = Choices(first.record.kept_checks, first.model.scorer)
    preprocessor = aids.prepare(rows, config)
    with time_for("refit", table, splits, config):
        fitted = fit_features(preprocessor, rows, choices, budgeted, aids, plan[splits.in_sample])
    warm = _with_layers(first.record.warm_start, fitted.model, aids)
    record = _describe(fitted, [rows], warm, config, warn, refitted=True)
    _save(folder := table.work.new_folder("refit"), fitted.model, table, rows, plan.folds, config)
    _save_learned_keys(folder, table, splits, config, range(len(SPLIT_NAMES)))
    return Pretrained(table.work, folder, warn, record, first.curves)


def _deal_folds(table: Table, splits: Splits, mask: np.ndarray, config: Learning) -> FoldPlan:
    """Give a fold to every masked row, also to one outside the sample. Without one, its values
    would come from a model that has seen labels from its group or its future."""
    with blaming(table.snapshot.label):
        if splits.in_sample[mask].all():
            return plan_folds(splits.sample(table, config).where(mask[splits.in_sample]), config)
        return plan_folds(splits.read(table, config, mask, features=False), config)


def _resuming(table: Table, splits: Splits, config: Learning, fit: str) -> Aids:
    """A checkpoint is named after the split, so it is never scored on rows that it trained on."""
    name = f"{fit}-{hashlib.sha256(splits.codes.tobytes()).hexdigest()[:16]}.pt"
    return replace(aids_for(table, config), checkpoint=table.snapshot.checkpoints / name)


def _save(
    folder: Path, model: FeatureModel, table: Table, train: Rows, folds: np.ndarray, config: Roles
) -> None:
    files, seen = files_in_step(folder), train.frame.filter(train.labelled)
    model.apart_from(table.source.schema).save(files.encoder)
    np.save(files.training_hashes, np.unique(model.preprocessor.columns.hashes(seen)))
    known = TrainingFolds.of_table(model, table.source, folds, config)
    known.with_times(table.source, folds, config).save(files.encoder)
    np.save(folder / _FOLDS, folds.astype(np.int8))


def _save_learned_keys(
    folder: Path, table: Table, splits: Splits, config: Roles, codes: Sequence[int]
) -> None:
    """Record whose labels were used. The stored rows cannot tell, once more labels have arrived."""
    used = splits.sample(table, config).labelled & np.isin(splits.codes[splits.in_sample], codes)
    keys = splits.keys()["_key"].to_numpy()[splits.in_sample][used]
    np.save(files_in_step(folder).learned_keys, np.unique(keys))


def _with_layers(
    warm: WarmStartRecord | None, model: FeatureModel, aids: Aids
) -> WarmStartRecord | None:
    if not (warm and aids.warm_start and model.network):
        return warm
    network, columns = model.network.encoder, model.preprocessor.columns
    return warm.replace(layers=aids.warm_start.carries_layers(network, columns, model.target))


def _describe(
    fitted: Fitted,
    consulted: list[Rows],
    warm: WarmStartRecord | None,
    config: Learning,
    warn: Warnings,
    refitted: bool,
) -> EncoderRecord:
    """Tell the user how the fit went, and return the same for the manifest."""
    model, trace = fitted.model, fitted.trace
    assert model.network is not None
    network, epochs = model.network.encoder, trace.checks[-1]["epoch"]
    if trace.resumed_at:
        log.info("Training went on from its checkpoint at step %d", trace.resumed_at)
    if trace.n_halvings:
        size = network.settings.batch_size
        warn(f"the device ran out of memory, so batches were cut to {size:,} rows.")
    log.info(
        "%s %s for %.3g epochs in %.0f s%s",
        "Refitted" if refitted else "Pretrained",
        config.encoder,
        epochs,
        trace.seconds,
        ", as the time budget allowed" if trace.cut_short else "",
    )
    label_times: list[Any] = [
        _latest_label_time(config, consulted),
        warm and warm.latest_label_time,
    ]
    losses = (check["validation_loss"] for check in trace.checks if "validation_loss" in check)
    sees_own_label = uses_labels(config) and not is_cross_fitted(config)
    return EncoderRecord(
        name=config.encoder,
        settings=asdict(network.settings),
        uses_labels=uses_labels(config),
        cross_fitted=is_cross_fitted(config),
        label_exposed=sees_own_label or bool(warm and warm.exposed),
        warm_start=warm,
        latest_label_time=max((time for time in label_times if time is not None), default=None),
        refitted=refitted,
        network_share=model.scorer.network_share if model.scorer else None,
        dropped_columns=model.preprocessor.columns.dropped,
        input_weights=model.input_weights(consulted[-1].frame),
        device=next(network.parameters()).device.type,
        epochs=round(epochs, 2),
        validation_loss=min(losses, default=None),
        kept_checks=trace.kept,
        seconds=round(trace.seconds, 1),
        cut_short=trace.cut_short,
        resumed_at_step=trace.resumed_at or None,
    )


def _latest_label_time(config: Learning, consulted: list[Rows]) -> float | str | None:
    """Validation labels count, since they decided when to stop."""
    if config.time is None or not uses_labels(config):
        return None
    latest = max(
        float(rows.times[rows.labelled].max()) for rows in consulted if rows.times is not None
    )
    if kind_of(consulted[0].frame.schema[config.time]) == "number":
        return latest
    return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=latest)).isoformat()
