"""The steps that fit the feature model: prepare, pretrain and refit."""

import hashlib
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from latentab.config import RunConfig
from latentab.data.kinds import kind_of
from latentab.data.rows import Rows
from latentab.data.split import TRAIN, VALIDATION
from latentab.data.target import Target
from latentab.errors import quoted
from latentab.evaluation.cross_validation import n_fits
from latentab.learned.fitting import Aids, Choices, Fitted, fit_features
from latentab.learned.folds import FoldPlan, is_cross_fitted, plan_folds, uses_labels
from latentab.learned.model import FeatureModel
from latentab.pipeline import warm_sources
from latentab.pipeline.advising import advise
from latentab.pipeline.job import Job, log
from latentab.pipeline.ledger import load_rows, read_ledger, record_folds, split_codes
from latentab.pipeline.memory import held_rows
from latentab.preprocessing.preprocessor import Preprocessor
from latentab.readers.source import blaming, open_source


def prepare(job: Job, target: Target | None) -> None:
    train = load_rows(job, target, (split_codes(read_ledger(job)) == TRAIN) & held_rows(job))
    with blaming(job.config.data):
        preprocessor = aids_of(job).prepare(train, job.config)
    preprocessor.save(job.staged.encoder)
    dropped = preprocessor.columns.dropped
    for cause in dict.fromkeys(dropped.values()):
        names = quoted(name for name in dropped if dropped[name] == cause)
        job.warn(f"stored, but not a feature since {cause}: {names}.")
    advise(job, train)
    columns = preprocessor.columns
    log.info(
        "Prepared %s columns, %d of them categories",
        f"{len(columns.names):,}",
        len(columns.categories),
    )
    job.write("warm_start", warm_sources.review(job, columns))


def pretrain(job: Job, target: Target | None) -> None:
    codes, held = split_codes(read_ledger(job)), held_rows(job)
    if target:
        job.write("n_fits", n_fits(load_rows(job, target, held, features=False), job.config))
    plan = _deal_folds(job, target, codes == TRAIN)
    train, validation = (
        load_rows(job, target, (codes == code) & held) for code in (TRAIN, VALIDATION)
    )
    with blaming(job.config.data):
        fitted = fit_features(
            Preprocessor.load(job.staged.encoder),
            train,
            validation,
            for_one_fit(job),
            _resuming(job, "pretrain"),
            plan[held[codes == TRAIN]],
        )
    record_folds(job, codes == TRAIN, plan.folds)
    _keep(job, fitted, train, [train, validation], refitted=False)
    job.write("curves", fitted.history.checks)
    if uses_labels(job.config) and not is_cross_fitted(job.config):
        job.warn(
            "label-exposed: with cross-fitting off, each training row's embedding has seen its own "
            "label, and models fitted on those rows will trust it too much."
        )


def refit(job: Job, target: Target) -> None:
    """Fit again on every row, stopping where the first fit stopped."""
    held = held_rows(job)
    plan = _deal_folds(job, target, every := np.ones_like(held))
    rows = load_rows(job, target, held)
    choices = Choices(
        job.read("encoder")["kept_checks"], FeatureModel.load(job.staged.encoder).scorer
    )
    aids = _resuming(job, "refit")
    preprocessor = aids.prepare(rows, job.config)
    fitted = fit_features(preprocessor, rows, choices, for_one_fit(job), aids, plan[held])
    record_folds(job, every, plan.folds)
    job.staged.encoder.rename(job.folder / "evaluated")
    _keep(job, fitted, rows, [rows], refitted=True)


def aids_of(job: Job) -> Aids:
    members = open_source(job.members).read() if job.members.exists() else None
    return Aids(members, warm_sources.combine(warm_sources.pinned(job)))


def for_one_fit(job: Job) -> RunConfig:
    """The config with one fit's share of the time budget."""
    budget = job.config.time_budget
    return job.config.model_copy(update={"time_budget": budget and budget / job.read("n_fits", 1)})


def _deal_folds(job: Job, target: Target | None, mask: np.ndarray) -> FoldPlan:
    """Among all the marked rows. One outside the sample that memory holds needs a fold too, or
    labels from its group or its future would reach it."""
    with blaming(job.config.data):
        return plan_folds(load_rows(job, target, mask, features=False), job.config)


def _resuming(job: Job, fit: str) -> Aids:
    """A checkpoint's name holds the split, so that it never meets held-out rows that it knows."""
    split = hashlib.sha256(split_codes(read_ledger(job)).tobytes()).hexdigest()[:16]
    return replace(aids_of(job), checkpoint=job.checkpoints / f"{fit}-{split}.pt")


def _keep(job: Job, fitted: Fitted, train: Rows, consulted: list[Rows], refitted: bool) -> None:
    config, history = job.config, fitted.history
    model = fitted.model.apart_from(job.source().schema)
    assert model.network is not None
    model.save(job.staged.encoder)
    seen = train.frame.filter(train.labelled)
    np.save(job.staged.training_hashes, np.unique(model.preprocessor.columns.hashes(seen)))
    epochs, warm = history.checks[-1]["epoch"], job.read("warm_start")
    if warm and (start := aids_of(job).warm_start):
        warm["layers"] = start.carries_layers(
            model.network.encoder, model.preprocessor.columns, model.target
        )
    label_times = _latest_label_time(config, consulted), warm and warm["latest_label_time"]
    record = {
        "name": config.encoder,
        "settings": asdict(model.network.encoder.settings),
        "uses_labels": uses_labels(config),
        "cross_fitted": is_cross_fitted(config),
        "label_exposed": (uses_labels(config) and not is_cross_fitted(config))
        or bool(warm and warm["exposed"]),
        "warm_start": warm,
        "latest_label_time": max((t for t in label_times if t is not None), default=None),
        "refitted": refitted,
        "network_share": model.scorer and model.scorer.network_share,
        "dropped_columns": model.preprocessor.columns.dropped,
        "input_weights": model.input_weights(consulted[-1].frame),
        "device": next(model.network.encoder.parameters()).device.type,
        "epochs": round(epochs, 2),
        "validation_loss": min(
            (c["validation_loss"] for c in history.checks if "validation_loss" in c), default=None
        ),
        "kept_checks": history.kept,
        "seconds": round(history.seconds, 1),
        "cut_short": history.cut_short,
        "resumed_at_step": history.resumed_at or None,
    }
    if history.resumed_at:
        log.info("Training went on from its checkpoint at step %d", history.resumed_at)
    if history.n_halvings:
        job.warn(
            f"the device ran out of memory, so batches were cut to "
            f"{model.network.encoder.settings.batch_size:,} rows."
        )
    job.write("encoder", record)
    log.info(
        "%s %s for %.3g epochs in %.0f s%s",
        "Refitted" if refitted else "Pretrained",
        config.encoder,
        epochs,
        history.seconds,
        ", as the time budget allowed" if history.cut_short else "",
    )


def _latest_label_time(config: RunConfig, consulted: list[Rows]) -> Any:
    """Validation labels count, since they decided when to stop."""
    if config.time is None or not uses_labels(config):
        return None
    latest = max(
        float(rows.times[rows.labelled].max()) for rows in consulted if rows.times is not None
    )
    if kind_of(consulted[0].frame.schema[config.time]) == "number":
        return latest
    return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=latest)).isoformat()
