"""The steps that try the staged columns on downstream models."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from latentab.data.rows import Rows
from latentab.data.target import Target
from latentab.evaluation.candidates import Candidate
from latentab.evaluation.comparison import Comparison, Contest, Trial
from latentab.evaluation.cross_validation import wants_cross_validation
from latentab.evaluation.predictor import Predictor
from latentab.evaluation.usage import recommend_usage
from latentab.evaluation.verdict import measure_lift
from latentab.learned.model import FeatureModel, Features
from latentab.models.base import Boosting
from latentab.pipeline.job import Job, log
from latentab.pipeline.ledger import load_rows, read_ledger, split_codes
from latentab.pipeline.memory import held_rows
from latentab.pipeline.spreading import Spread
from latentab.pipeline.training import aids_of, for_one_fit
from latentab.readers.source import open_source


def train(job: Job, target: Target, spread: Spread | None = None) -> None:
    """Fit every candidate, choose the champion and measure the lift."""
    contest, trials = _contest(job, target), None
    if spread:
        drafts = spread(try_candidate, [(job, target, each) for each in contest.candidates])
        trials = (_read_trial(draft, contest.model) for draft in drafts)
    comparison = contest.decide(trials)
    usage = recommend_usage(contest, comparison)
    del contest
    log.info(
        "Trained %d models in %.0f s",
        len(comparison.trials),
        sum(t.seconds for t in comparison.trials),
    )
    for position, trial in enumerate(comparison.trials):
        trial.predictor.save(candidate_folder(job, position))
    comparison.champion.predictor.save(job.staged.champion)
    rows = load_rows(job, target, held_rows(job), features=False)
    if wants_cross_validation(rows, job.config):
        rows = load_rows(job, target, held_rows(job))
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
        **lift.record(comparison.metric),
        "usage": asdict(usage),
        "boosting": asdict(comparison.boosting),
    }
    job.write("evaluation", evaluation)


def try_candidate(job: Job, target: Target, candidate: Candidate) -> Path:
    """On a worker: return the folder that holds the trial."""
    trial, draft = _contest(job, target).trial(candidate), job.draft()
    trial.predictor.save(draft / "predictor")
    np.savez(draft / "trial.npz", trial.validation_predictions, trial.test_predictions)
    (draft / "trial.json").write_text(json.dumps([trial.validation, trial.test, trial.seconds]))
    return draft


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


def _read_trial(draft: Path, model: FeatureModel) -> Trial:
    validation, test, seconds = json.loads((draft / "trial.json").read_bytes())
    with np.load(draft / "trial.npz") as arrays:
        first, second = arrays.values()
    return Trial(
        Predictor.load(draft / "predictor", model), validation, first, test, second, seconds
    )


def _contest(job: Job, target: Target) -> Contest:
    model = FeatureModel.load(job.staged.encoder)
    codes = split_codes(read_ledger(job))[held_rows(job)]
    return Contest.of(model, *_staged_rows(job, model, target), codes, for_one_fit(job))


def _staged_rows(job: Job, model: FeatureModel, target: Target) -> tuple[Rows, Features]:
    """The learned columns are read back, so that what is judged is what is published."""
    rows = load_rows(job, target, held := held_rows(job))
    learned = open_source(job.staged.data).take(held, model.embedding_columns + model.score_columns)
    embedding, scores = np.hsplit(learned.to_numpy(order="c"), [len(model.embedding_columns)])
    return rows, Features(model.preprocessor.columns.transform(rows.frame), embedding, scores)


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
