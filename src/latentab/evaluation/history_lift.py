"""What the history columns gain: the best raw model, against the same model without them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from latentab.data.rows import Rows
from latentab.encoders.inputs import MISSING
from latentab.evaluation.candidates import BAGGED
from latentab.evaluation.comparison import Comparison, Contest, Trial
from latentab.evaluation.intervals import gain_bounds
from latentab.evaluation.last_time import from_last_time
from latentab.evaluation.verdict import FirstSteps, Gain, HistoryLift
from latentab.learned.folds import plan_folds
from latentab.learned.model import Features
from latentab.learned.scorer import Scorer
from latentab.models.base import Sample
from latentab.models.threads import limited_threads
from latentab.runtime.budget import allowing


def measure_history_lift(
    contest: Contest, comparison: Comparison, history: Collection[str], last_time: str | None = None
) -> HistoryLift:
    """For a question, ``last_time`` names the column that holds its label a horizon earlier."""
    best = comparison.best_raw
    with allowing(None) as allowance:
        without = _without(contest, best, history)
    skill, margin = comparison.over_constant(best)
    learned, is_real = comparison.best_learned, margin is not None and skill > margin
    total = Gain(comparison.gain(learned, without), *comparison.bounds(learned, without))
    return HistoryLift(
        comparison.gain(best, without),
        *comparison.bounds(best, without),
        baseline=without.test[comparison.metric.name],
        other_was_cut_short=allowance.cut_short,
        beats_constant=is_real,
        total=total if is_real and not allowance.cut_short else None,
        question=_first_steps(contest, comparison, without, last_time) if last_time else None,
    )


def _first_steps(contest: Contest, comparison: Comparison, quick: Trial, column: str) -> FirstSteps:
    train, test, metric = contest.train[0], contest.test[0], comparison.metric
    assert train.target is not None
    theirs, last = (train.target.encode(rows.frame[column]) for rows in (train, test))
    predictions = from_last_time(train, theirs, last, metric)

    def gain_of(trial: Trial) -> Gain:
        gain, margin, score = comparison.over(trial, predictions)
        return Gain(gain, *gain_bounds(metric, gain, margin, score), baseline=score)

    skill, margin = comparison.over_constant(comparison.champion)
    has_skill = margin is not None and skill > margin
    return FirstSteps(gain_of(quick), gain_of(comparison.champion), has_skill)


@limited_threads()
def _without(contest: Contest, best: Trial, history: Collection[str]) -> Trial:
    """Fit and tune the candidate again, on rows whose history columns hold one constant."""
    model, config = contest.model, contest.config
    columns = model.preprocessor.columns

    def blanked(rows: Rows, features: Features) -> tuple[Rows, Features]:
        typed = features.typed
        is_number = np.array([columns.names[i] in history for i in typed.sources], bool)
        is_code = np.array([name in history for name in typed.category_names], bool)
        numbers = np.where(is_number, np.float32(0), typed.numbers)
        typed = replace(typed, numbers=numbers, codes=np.where(is_code, MISSING, typed.codes))
        return rows, Features(typed, features.embedding, features.scores)

    train, validation, test = (
        blanked(*given) for given in (contest.train, contest.validation, contest.test)
    )
    if best.predictor.candidate.model == BAGGED:
        assert model.target is not None
        fitting, stopping = (Sample(f.raw, r.fit_labels, r.weights) for r, f in (train, validation))
        plan = plan_folds(train[0], config)
        scorer = Scorer.fit(fitting, stopping, plan, model.target, contest.boosting)
        model = replace(model, scorer=scorer)
    blind = replace(contest, model=model, train=train, validation=validation, test=test)
    return blind.trial(best.predictor.candidate)
