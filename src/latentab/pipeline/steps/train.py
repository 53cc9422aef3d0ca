"""The train step, which fits every candidate model and measures the lift, and the step that fits
the champion again after a refit."""

import logging
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from latentab.config import Learning, Roles
from latentab.data.rows import Rows
from latentab.derived.derivation import Derivation
from latentab.evaluation.comparison import Comparison, Contest, Trial
from latentab.evaluation.cross_validation import wants_cross_validation
from latentab.evaluation.history_lift import measure_history_lift
from latentab.evaluation.predictor import Predictor
from latentab.evaluation.usage import recommend_usage
from latentab.evaluation.verdict import HistoryLift, measure_lift
from latentab.feature_store.files import share_folder
from latentab.feature_store.manifest import Evaluation, Score
from latentab.learned.model import Features
from latentab.models.base import Boosting
from latentab.pipeline.state.result import StepResult, Warnings, files_in_step
from latentab.pipeline.steps.derive import Table
from latentab.pipeline.steps.embed import Embedded
from latentab.pipeline.steps.prepare import aids_for, for_one_fit
from latentab.pipeline.steps.pretrain import Pretrained
from latentab.pipeline.steps.split import Splits
from latentab.pipeline.steps.timing import time_for
from latentab.readers.source import open_source
from latentab.runtime.budget import share, unlimited

log = logging.getLogger("latentab")


@dataclass(frozen=True)
class Champion(StepResult):
    """The model that ``predict`` uses."""

    def load(self, encoder: Pretrained) -> Predictor:
        return Predictor.load(self.files.champion, encoder.model)


@dataclass(frozen=True)
class Trained(Champion):
    evaluation: Evaluation

    @property
    def candidates(self) -> list[Path]:
        """Each candidate's folder, in the order of the evaluation's scores."""
        return [self.folder / str(i) for i in range(len(self.evaluation.scores))]


def train(
    table: Table, splits: Splits, encoder: Pretrained, embedded: Embedded, config: Learning
) -> Trained:
    folder, inputs = table.work.new_folder("train"), (table, splits, encoder, embedded, config)
    started, contest = time.monotonic(), contest_of(*inputs)
    with time_for("candidates", table, splits, config):
        comparison = contest.decide()
    with time_for("extras", table, splits, config):
        with share(0.5 if (names := table.history_columns) else 1):
            usage = recommend_usage(contest, comparison)
        history = _history_lift(table, contest, comparison) if names else None
    del contest
    log.info("Trained %d models in %.0f s", len(comparison.trials), time.monotonic() - started)
    for position, trial in enumerate(comparison.trials):
        trial.predictor.save(folder / str(position))
    place = [id(trial) for trial in comparison.trials].index(id(comparison.champion))
    share_folder(folder / str(place), files_in_step(folder).champion)
    rows = splits.sample(table, config)
    if wants_cross_validation(rows, config):
        log.info("Cross-validating the whole procedure, since there are too few test rows")
    with time_for("folds", table, splits, config):
        budgeted = for_one_fit(table, splits, config)
        lift = measure_lift(comparison, rows, budgeted, aids_for(table, config))
    lift = replace(lift, notes=(*lift.notes, *question_notes(rows, config)))
    scores = {id(trial): _score(comparison, trial) for trial in comparison.trials}
    evaluation = Evaluation(
        metric=comparison.metric.name,
        scores=list(scores.values()),
        champion=scores[id(comparison.champion)],
        best_raw=scores[id(comparison.best_raw)],
        best_learned=scores[id(comparison.best_learned)],
        **replace(lift, history=history).record(comparison.metric),
        usage=asdict(usage),
        boosting={k: v for k, v in asdict(comparison.boosting).items() if k != "own"},
    )
    warn = Warnings()
    if cut := [score.title for score in evaluation.scores if score.cut_short]:
        warn(f"the time budget cut these models short: {', '.join(cut)}.")
    return Trained(table.work, folder, warn, evaluation)


def question_notes(rows: Rows, config: Roles) -> list[str]:
    """Say so if a question has no answer for some rows although their windows have closed."""
    if not config.label or rows.times is None:
        return []
    if not (share := 1 - rows.labelled[rows.times <= rows.times[rows.labelled].max()].mean()):
        return []
    return [
        f"The score is for entities that had an event: for {share:.1%} of the rows, the label "
        "found none to sum up."
    ]


def _history_lift(table: Table, contest: Contest, comparison: Comparison) -> HistoryLift:
    derivation = Derivation.of(table.derivation or {})
    last_time = derivation.asked and derivation.asked.name_of("last_time", has_window=True)
    last_time = last_time if last_time in contest.test[0].frame.columns else None
    features = (f for history in derivation.histories for f in history.features)
    names = {feature.name for feature in features if not (last_time and feature.quick)}
    return measure_history_lift(contest, comparison, names, last_time)


def refit_champion(
    table: Table,
    splits: Splits,
    first: Pretrained,
    trained: Trained,
    refitted: Pretrained,
    embedded: Embedded,
    config: Learning,
) -> Champion:
    """Fit the champion on every labelled row, with the choices that it made on validation rows."""
    earlier, boosting = trained.load(first), Boosting(**trained.evaluation.boosting)
    rows = _stored_sample(table, splits, refitted, embedded, config)
    budgeted = for_one_fit(table, splits, config)
    with unlimited():  # it repeats a fit that kept to the budget
        predictor = Predictor.fit(
            earlier.candidate, refitted.model, rows, earlier, budgeted, boosting
        )
    predictor.save(files_in_step(folder := table.work.new_folder("refit-champion")).champion)
    return Champion(table.work, folder, [])


def contest_of(
    table: Table, splits: Splits, encoder: Pretrained, embedded: Embedded, config: Learning
) -> Contest:
    rows, features = _stored_sample(table, splits, encoder, embedded, config)
    codes = splits.codes[splits.in_sample]
    return Contest.of(encoder.model, rows, features, codes, for_one_fit(table, splits, config))


def _stored_sample(
    table: Table, splits: Splits, encoder: Pretrained, embedded: Embedded, config: Roles
) -> tuple[Rows, Features]:
    """Read the learned columns back from their files, so that we evaluate what we publish."""
    rows, model = splits.sample(table, config), encoder.model
    names = model.embedding_columns + model.score_columns
    learned = open_source(embedded.files.data).take(splits.in_sample, names)
    return rows, model.features_in(rows.frame, learned)


def _score(comparison: Comparison, trial: Trial) -> Score:
    name, predictor = comparison.metric.name, trial.predictor
    scores = {"validation": trial.validation, "test": trial.test}
    low, high = comparison.bounds(trial)
    return Score(
        model=predictor.candidate.model,
        features=predictor.candidate.features,
        validation=trial.validation[name],
        test=trial.test[name],
        gain_over_raw=comparison.gain(trial),
        gain_low=low,
        gain_high=high,
        rounds=predictor.model.n_rounds if predictor.model else 0,
        seconds=round(trial.seconds, 2),
        cut_short=trial.cut_short,
        metrics={
            f"{split}_{key}": value
            for split, found in scores.items()
            for key, value in found.items()
            if np.isfinite(value)
        },
    )
