"""Find the best way for an analyst to use the stored columns, and measure it.

An analyst has the Parquet files but not latentab's preparation of the raw columns. So the chosen
way is fitted once more, on the columns as they are stored. ``report/snippets.py`` writes the same
steps as a script, and a test checks that the two give the same score.
"""

import warnings
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from latentab.data.kinds import kind_of
from latentab.data.rows import Rows
from latentab.data.target import Target
from latentab.evaluation.comparison import Comparison, Contest, Trial
from latentab.evaluation.decision import Decision
from latentab.evaluation.predictor import Given
from latentab.learned.model import Features
from latentab.models.base import Matrix, Sample
from latentab.models.lightgbm_model import LightGBM, lightgbm_parameters
from latentab.models.links import to_margins, to_predictions
from latentab.models.threads import limited_threads

Way = Literal["columns", "start", "linear"]

_PENALTIES = (1.0, 100.0)
_MAX_ITERATIONS = 300
# Rows × embedding columns × outputs, beyond which a linear model takes too long to try.
_MAX_LINEAR_WORK = 1e8
_CATEGORY_KINDS = ("text", "number", "boolean")


@dataclass(frozen=True)
class Usage:
    """A way of using the store, with everything that a script needs to repeat it."""

    way: Way
    """``columns``: LightGBM on raw and stored columns. ``start``: LightGBM on raw columns and the
    embedding, with the scores as its ``init_score``. ``linear``: a linear model on ``emb_*``."""
    metric: str
    test: float
    """The score on test rows, which the script prints."""
    target: dict[str, Any]
    weight: str | None
    tilt: list[float] | None
    """What ``balance_classes`` adds to the logits."""
    categories: list[str]
    numbers: list[str]
    start: list[str]
    """The score columns that boosting starts from."""
    parameters: dict[str, Any]
    """For ``lightgbm.train``, or for scikit-learn's ``LogisticRegression`` or ``Ridge``."""
    threshold: float | None = None
    """Chosen as the champion's is, but for this model's own probabilities."""


@limited_threads()
def recommend_usage(contest: Contest, comparison: Comparison) -> Usage:
    """Choose a way on the validation rows, then score it on the test rows.

    Starting from the scores is the default, or extra columns where there are no scores. Another
    way is chosen only if it is clearly better.
    """
    target, metric = _target(contest), comparison.metric
    tilt = comparison.plain_stored.predictor.tilt
    trials: dict[Way, Trial] = {"columns": comparison.plain_stored}
    if comparison.from_scores:
        trials["start"] = comparison.from_scores
    default: Way = "start" if "start" in trials else "columns"
    found = {way: trial.validation_predictions for way, trial in trials.items()}

    def decision(predictions: np.ndarray) -> Decision:
        return Decision().with_threshold(predictions, comparison.validation_rows, contest.config)

    def merit(predictions: np.ndarray) -> float:
        rows = comparison.validation_rows
        return metric.sign * metric.score(rows.labels, predictions, rows.weights)

    def predicted(margins: np.ndarray) -> np.ndarray:
        return to_predictions(margins + (tilt or 0), target)

    def by_linear(model: Any, features: Features) -> np.ndarray:
        predict = model.decision_function if target.classes else model.predict
        return predicted(
            predict(features.embedding.astype(np.float64)).reshape(-1, target.n_outputs)
        )

    def as_scored(model: Any) -> np.ndarray:
        return decision(own := by_linear(model, contest.validation[1])).as_scored(own, metric)

    linear = [(*each, as_scored(each[0])) for each in _linear(contest)]
    if linear:
        model, parameters, found["linear"] = max(linear, key=lambda each: merit(each[2]))
    way = max(found, key=lambda each: merit(found[each]))
    if not comparison.clearly_beats(found[way], found[default]):
        way = default

    if way == "linear":
        recipe = _Recipe([], contest.model.embedding_columns, [])
        seen, predictions = (by_linear(model, f) for _, f in (contest.validation, contest.test))
    else:
        recipe = _recipe(contest, way)
        parameters, margins = _boost(contest, trials[way], recipe)
        seen, predictions = map(predicted, margins)
    test, chosen = comparison.test_rows, decision(seen)
    return Usage(
        way,
        metric.name,
        metric.score(test.labels, chosen.as_scored(predictions, metric), test.weights),
        {**asdict(target), "classes": list(target.classes)},
        contest.config.weight,
        tilt,
        **vars(recipe),
        parameters=parameters,
        threshold=chosen.threshold,
    )


@dataclass(frozen=True)
class _Recipe:
    """The columns that a way reads, as in ``Usage``."""

    categories: list[str]
    numbers: list[str]
    start: list[str]


def _target(contest: Contest) -> Target:
    assert contest.model.target is not None
    return contest.model.target


def _linear(contest: Contest) -> list[tuple[Any, dict[str, Any]]]:
    """Return a model on the embedding, with its parameters, for each penalty that can be tried."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    (rows, features), classes = contest.train, _target(contest).classes
    lacks_a_class = classes and len(np.unique(rows.labels)) < len(classes)
    too_large = features.embedding.size * _target(contest).n_outputs > _MAX_LINEAR_WORK
    parts = contest.train, contest.validation, contest.test
    if lacks_a_class or too_large or not all(np.isfinite(f.embedding).all() for _, f in parts):
        return []
    kind, fitted = LogisticRegression if classes else Ridge, []
    given = features.embedding.astype(np.float64), rows.fit_labels
    for penalty in _PENALTIES:
        own = {"C": 1 / penalty, "max_iter": _MAX_ITERATIONS} if classes else {"alpha": penalty}
        # numpy and scipy each have a pool of BLAS threads, and the two spin in each other's way.
        with (
            threadpool_limits(1, "blas"),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            fitted.append((kind(**own).fit(*given, rows.weights / rows.weights.mean()), own))
    return fitted


def _recipe(contest: Contest, way: Way) -> _Recipe:
    """List the columns that LightGBM can be given after a plain cast.

    Free text, and dates held as text, are left out. They still count through the learned columns.
    """
    model, schema = contest.model, contest.train[0].frame.schema
    categories, numbers = [], []
    for column in model.preprocessor.columns.columns:
        dtype = schema[column.name]
        if column.role == "category":
            if kind_of(dtype) in _CATEGORY_KINDS and not dtype.is_temporal():
                categories.append(column.name)
        elif column.role != "text" and kind_of(dtype) != "text":
            numbers.append(column.name)
    scores = model.score_columns if contest.has_scores else []
    numbers += model.embedding_columns + (scores if way == "columns" else [])
    return _Recipe(categories, numbers, scores if way == "start" else [])


def _boost(
    contest: Contest, trial: Trial, recipe: _Recipe
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Fit LightGBM as in the trial. Return its parameters, and its validation and test margins."""
    target = _target(contest)

    def usable(rows: Rows, features: Features) -> Given:
        if not recipe.start or (kept := ~np.isnan(features.scores[:, 0])).all():
            return rows, features
        return rows.where(kept), features[kept]

    train = usable(*contest.train)
    levels = {
        name: pl.Enum(train[0].frame[name].cast(pl.String).drop_nulls().unique().sort())
        for name in recipe.categories
    }

    def sample(rows: Rows, features: Features) -> Sample:
        stored = rows.frame.hstack(contest.model.as_columns(features))
        columns = [stored[c].cast(pl.String).cast(levels[c], strict=False) for c in levels]
        columns += [stored[name] for name in recipe.numbers]
        values = np.column_stack([column.to_physical().cast(pl.Float64) for column in columns])
        start = to_margins(features.scores, target) if recipe.start else None
        return Sample(Matrix(values, len(levels)), rows.fit_labels, rows.weights, start)

    boosting = trial.predictor.candidate.boosting(contest.boosting, contest.config)
    boosting = replace(boosting, **trial.predictor.tree_settings)
    given, *held_out = (sample(*part) for part in (train, contest.validation, contest.test))
    model = LightGBM.fit(given, held_out[0], target, boosting)
    parameters = {**lightgbm_parameters(given, target, boosting), "num_iterations": model.n_rounds}
    return parameters, [
        model.margins(s.matrix) + (0 if s.start is None else s.start) for s in held_out
    ]
