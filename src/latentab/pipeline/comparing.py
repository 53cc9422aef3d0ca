"""The steps that try the staged columns on downstream models."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab.data.rows import Rows
from latentab.data.target import Target
from latentab.downstream.base import Boosting
from latentab.evaluation.comparison import Comparison, Trial, compare
from latentab.evaluation.cross_validation import wants_cross_validation
from latentab.evaluation.predictor import Predictor
from latentab.evaluation.verdict import measure_lift
from latentab.features.model import FeatureModel, Features
from latentab.pipeline.job import Job, log
from latentab.pipeline.ledger import load_rows, read_ledger, split_codes
from latentab.pipeline.training import aids_of, for_one_fit


def train(job: Job, target: Target) -> None:
    """Fit every candidate, choose the champion and measure the lift."""
    model, codes = FeatureModel.load(job.staged.encoder), split_codes(read_ledger(job))
    rows, features = _staged_rows(job, model, target)
    comparison = compare(model, rows, features, codes, for_one_fit(job))
    log.info(
        "Trained %d models in %.0f s",
        len(comparison.trials),
        sum(t.seconds for t in comparison.trials),
    )
    for position, trial in enumerate(comparison.trials):
        trial.predictor.save(candidate_folder(job, position))
    comparison.champion.predictor.save(job.staged.champion)
    if wants_cross_validation(rows, job.config):
        log.info(
            "Cross-validating the whole procedure, since the test rows are too few to judge by"
        )
    lift = measure_lift(comparison, rows, for_one_fit(job), aids_of(job))
    scores = {id(trial): _score(comparison, trial) for trial in comparison.trials}
    evaluation = {
        "metric": comparison.metric.name,
        "scores": list(scores.values()),
        **{
            key: scores[id(getattr(comparison, key))]
            for key in ("champion", "best_raw", "best_learned")
        },
        "lift": asdict(lift),
        "verdict": lift.verdict,
        "sentence": lift.sentence(comparison.metric),
        "boosting": asdict(comparison.boosting),
    }
    job.write("evaluation", evaluation)


def refit_champion(job: Job, target: Target) -> None:
    """On every labelled row of the refitted version, with what it chose on validation rows."""
    model, boosting = (
        FeatureModel.load(job.staged.encoder),
        Boosting(**job.read("evaluation")["boosting"]),
    )
    earlier = Predictor.load(job.staged.champion, FeatureModel.load(job.folder / "evaluated"))
    rows = _staged_rows(job, model, target)
    predictor = Predictor.fit(earlier.candidate, model, rows, earlier, for_one_fit(job), boosting)
    shutil.rmtree(job.staged.champion)
    predictor.save(job.staged.champion)


def candidate_folder(job: Job, position: int) -> Path:
    return job.folder / "candidates" / str(position)


def _staged_rows(job: Job, model: FeatureModel, target: Target) -> tuple[Rows, Features]:
    """The learned columns are read back, so that what is judged is what is published."""
    rows = load_rows(job, target, np.ones(job.source().n_rows, bool))
    names = model.embedding_columns + model.score_columns
    learned = pl.scan_parquet(job.staged.parts, glob=False).select(pl.selectors.by_name(names))
    embedding, scores = np.hsplit(
        learned.collect().to_numpy(order="c"), [len(model.embedding_columns)]
    )
    return rows, Features(model.preparation.columns.transform(rows.frame), embedding, scores)


def _score(comparison: Comparison, trial: Trial) -> dict[str, Any]:
    name, model = comparison.metric.name, trial.predictor.model
    scores = {"validation": trial.validation, "test": trial.test}
    gain, margin = comparison.gain(trial), comparison.margin(trial)
    return {
        **asdict(trial.predictor.candidate),
        "validation": trial.validation[name],
        "test": trial.test[name],
        "gain_over_raw": gain,
        "gain_low": None if margin is None else gain - margin,
        "gain_high": None if margin is None else gain + margin,
        "rounds": model.n_rounds if model else 0,
        "seconds": round(trial.seconds, 2),
        "metrics": {
            f"{split}_{key}": value
            for split, found in scores.items()
            for key, value in found.items()
            if np.isfinite(value)
        },
    }
