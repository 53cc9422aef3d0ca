"""The steps that fit the feature model: prepare, pretrain and refit."""

import shutil
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.kinds import kind_of
from latentab.data.rows import Rows
from latentab.data.source import blaming
from latentab.data.split import TRAIN, VALIDATION
from latentab.data.target import Target
from latentab.errors import quoted
from latentab.evaluation.cross_validation import n_fits
from latentab.features.fitting import Choices, Fitted, fit_features
from latentab.features.folds import is_cross_fitted, uses_labels
from latentab.features.model import FeatureModel
from latentab.pipeline.job import Job, log
from latentab.pipeline.ledger import load_rows, read_ledger, record_folds, split_codes
from latentab.preparation.preparation import Preparation


def prepare(job: Job, target: Target | None) -> None:
    train = load_rows(job, target, split_codes(read_ledger(job)) == TRAIN)
    with blaming(job.config.data):
        preparation = Preparation.fit(train.frame, job.config)
    preparation.save(job.staged.encoder)
    dropped = preparation.columns.dropped
    for cause in dict.fromkeys(dropped.values()):
        names = quoted(name for name in dropped if dropped[name] == cause)
        job.warn(f"stored, but not a feature since {cause}: {names}.")
    columns = preparation.columns
    log.info(
        "Prepared %s columns, %d of them categories",
        f"{len(columns.names):,}",
        len(columns.categories),
    )


def pretrain(job: Job, target: Target | None) -> None:
    codes = split_codes(read_ledger(job))
    train, validation = (load_rows(job, target, codes == code) for code in (TRAIN, VALIDATION))
    if target:
        every = load_rows(job, target, np.ones(len(codes), bool), features=False)
        job.write("n_fits", n_fits(every, job.config))
    with blaming(job.config.data):
        fitted = fit_features(
            Preparation.load(job.staged.encoder), train, validation, for_one_fit(job)
        )
    _keep(job, fitted, codes == TRAIN, train, [train, validation])
    job.write("curves", fitted.history.checks)
    if uses_labels(job.config) and not is_cross_fitted(job.config):
        job.warn(
            "label-exposed: with cross-fitting off, each training row's embedding has seen its own "
            "label, and models fitted on those rows will trust it too much."
        )


def refit(job: Job, target: Target) -> None:
    """Fit again on every row, stopping where the first fit stopped."""
    every = np.ones(len(read_ledger(job)), bool)
    rows = load_rows(job, target, every)
    choices = Choices(
        job.read("encoder")["kept_checks"], FeatureModel.load(job.staged.encoder).scorer
    )
    fitted = fit_features(Preparation.fit(rows.frame, job.config), rows, choices, for_one_fit(job))
    job.staged.encoder.rename(job.folder / "evaluated")
    shutil.rmtree(job.staged.data)
    _keep(job, fitted, every, rows, [rows])


def for_one_fit(job: Job) -> RunConfig:
    """The config with one fit's share of the time budget."""
    budget = job.config.time_budget
    return job.config.model_copy(update={"time_budget": budget and budget / job.read("n_fits", 1)})


def _keep(job: Job, fitted: Fitted, mask: np.ndarray, train: Rows, consulted: list[Rows]) -> None:
    config, model, history = job.config, fitted.model, fitted.history
    assert model.network is not None
    model.save(job.staged.encoder)
    record_folds(job, mask, fitted.folds)
    seen = train.frame.filter(train.labelled)
    np.save(job.staged.training_hashes, np.unique(model.preparation.columns.hashes(seen)))
    _write_input_weights(job, model)
    epochs = history.checks[-1]["epoch"]
    record = {
        "name": config.encoder,
        "settings": asdict(model.network.encoder.settings),
        "uses_labels": uses_labels(config),
        "cross_fitted": is_cross_fitted(config),
        "label_exposed": uses_labels(config) and not is_cross_fitted(config),
        "latest_label_time": _latest_label_time(config, consulted),
        "refitted": bool(mask.all()),
        "network_share": model.scorer and model.scorer.network_share,
        "dropped_columns": model.preparation.columns.dropped,
        "device": next(model.network.encoder.parameters()).device.type,
        "epochs": round(epochs, 2),
        "kept_checks": history.kept,
        "seconds": round(history.seconds, 1),
        "cut_short": history.cut_short,
    }
    job.write("encoder", record)
    log.info(
        "%s %s for %.3g epochs in %.0f s%s",
        "Refitted" if mask.all() else "Pretrained",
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


def _write_input_weights(job: Job, model: FeatureModel) -> None:
    """The mean size of each source column's learned input weights, largest first."""
    assert model.network is not None
    weights = model.network.encoder.input_weights()
    if weights is None:
        return
    shape, columns = model.network.encoder.shape, model.preparation.columns
    sources = [*shape.sources, *(columns.category_sources if shape.cardinalities else ())]
    sizes = weights[list(model.network.serving)].abs().mean(0).cpu().numpy()
    table = pl.DataFrame({"column": pl.Series(columns.names).gather(sources), "weight": sizes})
    ranked = table.group_by("column", maintain_order=True).mean().sort("weight", descending=True)
    job.write("input_weights", {"columns": ranked.columns, "data": ranked.rows()})
