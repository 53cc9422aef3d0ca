"""Whether a staged version should become current."""

from typing import Any

import numpy as np
import polars as pl

from latentab.data.split import TEST, sample_mask
from latentab.data.target import Target
from latentab.derived.derivation import Derivation
from latentab.errors import InputError
from latentab.evaluation.intervals import paired_bootstrap
from latentab.evaluation.predictor import Predictor
from latentab.feature_store.layout import VersionFolder
from latentab.learned.model import FeatureModel
from latentab.models.metrics import choose_metric
from latentab.pipeline.comparing import candidate_folder
from latentab.pipeline.exposure import seen_by
from latentab.pipeline.job import Job
from latentab.pipeline.ledger import load_rows, read_ledger, split_codes
from latentab.readers.source import Source

_MIN_ROWS, _MAX_ROWS = 10, 100_000
Decision = dict[str, Any]


def decide(job: Job, target: Target | None) -> None:
    job.write("promotion", _decision(job, target))


def _decision(job: Job, target: Target | None) -> Decision:
    config, evaluation = job.config, job.read("evaluation")
    if config.require_lift:
        if evaluation["verdict"] != "helps":
            return _held(f"--require-lift is set, and the verdict is '{evaluation['verdict']}'.")
        if (warm := job.read("encoder")["warm_start"]) and warm["spoils_verdict"]:
            return _held("--require-lift is set, and the warm start may have seen held-out labels.")
    if (number := job.feature_set.current()) is None:
        return _promoted("There was no current version.")
    if target is None or not config.promotion.compare:
        return _promoted(f"It was not compared with version {number}.")
    current = job.feature_set.folder(number)
    old = FeatureModel.load(current.encoder)
    if not old.target or (old.target.column, bool(old.target.classes)) != (
        target.column,
        bool(target.classes),
    ):
        return _promoted(f"Version {number} was made for another target.")
    try:
        return {**_contest(job, target, current, old), "compared_with": number}
    except InputError as error:
        return _held(f"It cannot be compared with version {number}: {error}")


def _contest(job: Job, target: Target, current: VersionFolder, old: FeatureModel) -> Decision:
    """Champion against champion, on the test rows that the current version has not learned from."""
    config, number = job.config, current.manifest()["version"]
    metric = choose_metric(config.metric, target)
    unseen = (split_codes(read_ledger(job)) == TEST) & ~seen_by(current, job.source(), config)
    mask = sample_mask(unseen, _MAX_ROWS, config.seed)
    rows = load_rows(job, target, mask)
    theirs = _as_seen_by(current, job, old).take(mask).filter(rows.labelled)
    rows = rows.where(rows.labelled)
    if len(rows) < _MIN_ROWS or (target.classes and not np.ptp(rows.labels)):
        raise InputError(f"the {len(rows)} labelled rows that neither has trained on are too few.")
    before = _aligned(Predictor.load(current.champion, old).predict(theirs), target)
    after = _aligned(_evaluated_champion(job).predict(rows.frame), target)
    scores = [metric.score(rows.labels, found, rows.weights) for found in (after, before)]
    if np.isnan(scores).any():
        raise InputError(f"the rows that neither has trained on have no {metric.title}.")
    if (tolerance := config.promotion.tolerance) is None:
        # About one standard error: an equal version then passes five times in six.
        tolerance = (paired_bootstrap(metric, rows, after, before, 200, config.seed) or 0) / 2
    loss = metric.sign * (scores[1] - scores[0])
    told = (
        f"{metric.title} {scores[0]:.5g} against {scores[1]:.5g} for version {number}, on "
        f"{len(rows):,} rows that neither has trained on"
    )
    if loss > tolerance:
        decision = _held(f"It is worse: {told} (tolerance {tolerance:.2g}).")
    else:
        decision = _promoted(
            f"It is no worse{f' (tolerance {tolerance:.2g})' * (loss > 0)}: {told}."
        )
    return decision | {"score": scores[0], "current_score": scores[1], "n_rows": len(rows)}


def _as_seen_by(current: VersionFolder, job: Job, old: FeatureModel) -> Source:
    """The job's rows with the current version's derived columns."""
    given, derivation = job.given(), Derivation.load(current.derived)
    ours = Derivation.load(job.staged.derived)
    if (ours.group, ours.lead) != (derivation.group, derivation.lead):
        raise InputError("their rows stand for different groups.")
    for name in derivation.needed_for(old.preprocessor.columns.types):
        given.require(name, "which that version needs")
    table = given.beside(derivation.replay(given, lambda message: None)[1])
    if derivation.group:
        return Source.of(table.read()[np.unique(derivation.leads(table))], table.label)
    return table


def _evaluated_champion(job: Job) -> Predictor:
    """From before any refit, which has seen the test rows."""
    evaluation = job.read("evaluation")
    encoder = job.folder / "evaluated" if job.config.refit else job.staged.encoder
    folder = candidate_folder(job, evaluation["scores"].index(evaluation["champion"]))
    return Predictor.load(folder, FeatureModel.load(encoder))


def _aligned(predicted: pl.DataFrame, target: Target) -> np.ndarray:
    """By the new target's classes; one that a model has never met has probability 0."""
    names = [f"proba_{name}" for name in target.class_names[-target.n_outputs :]] or ["prediction"]
    zeros = np.zeros(len(predicted))
    return np.column_stack([predicted.get_column(name, default=zeros) for name in names])


def _promoted(reason: str) -> Decision:
    return {"promoted": True, "reason": reason}


def _held(reason: str) -> Decision:
    return {"promoted": False, "reason": reason}
