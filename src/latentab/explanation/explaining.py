"""Explaining a champion on labelled rows that it has not learned from."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from latentab.config import Learning
from latentab.data.kinds import as_datetime, kind_of
from latentab.data.rows import Rows
from latentab.derived.derivation import Derivation
from latentab.evaluation.predictor import Predictor
from latentab.explanation.diagnostics import diagnose_classes, diagnose_numbers
from latentab.explanation.entity_kinds import entity_kinds
from latentab.explanation.importance import measure_importance
from latentab.explanation.record import Explanation, Importance
from latentab.explanation.slices import measure_slices
from latentab.explanation.sources import source_columns, whole_logs
from latentab.models.metrics import choose_metric
from latentab.preprocessing.columns import Columns
from latentab.readers.source import Source

_MIN_IMPORTANCE_ROWS = 200


@dataclass(frozen=True)
class Effort:
    """How much work an explanation may take."""

    rows: int
    shuffled_rows: int
    """How many rows may be predicted for the importance, over all columns and shuffles."""
    shuffles: int
    max_columns: int | None
    """A wider table gets no importance."""
    sliced_columns: int
    resamples: int


QUICK = Effort(20_000, 60_000, shuffles=1, max_columns=150, sliced_columns=16, resamples=100)
THOROUGH = Effort(
    100_000, 1_000_000, shuffles=5, max_columns=None, sliced_columns=50, resamples=300
)


def explain_champion(
    champion: Predictor, derivation: Derivation, rows: Rows, config: Learning, effort: Effort
) -> Explanation:
    """``rows`` must all be labelled, and have every source and derived column."""
    model, metric = champion.feature_model, choose_metric(config.metric, champion.target)
    columns, seed = model.preprocessor.columns, config.seed
    features = model.features(rows.frame)
    margins = champion.margins(features)
    predictions = champion.decision.predictions(margins, champion.tilt, champion.target)

    sources = source_columns(columns, derivation, Source.of(rows.frame, "the rows"))
    sources += whole_logs(sources, derivation)
    each = max(effort.shuffled_rows // len(sources), _MIN_IMPORTANCE_ROWS)
    some, importance = np.random.default_rng(seed).permutation(len(rows))[:each], []
    if effort.max_columns is None or len(sources) <= effort.max_columns:
        given = rows.where(some), features.typed[some], metric
        n_shuffles = min(each // len(some), effort.shuffles)
        importance = measure_importance(
            champion, sources, *given, n_shuffles, effort.resamples, seed
        )

    sliced = _to_slice(rows.frame, columns, derivation, importance, config, effort.sliced_columns)
    scored, has_classes = champion.decision.as_scored(predictions, metric), champion.target.classes
    slices = measure_slices(sliced, config.slices, rows, scored, metric, effort.resamples, seed)
    score = metric.score(rows.labels, scored, rows.weights)
    return Explanation(
        metric=metric.name,
        score=None if np.isnan(score) else score,
        rows=len(rows),
        importance=importance,
        importance_rows=len(some) if importance else 0,
        slices=slices,
        classes=diagnose_classes(champion, rows, predictions) if has_classes else None,
        numbers=None if has_classes else diagnose_numbers(champion, rows, margins),
    )


def _to_slice(
    frame: pl.DataFrame,
    columns: Columns,
    derivation: Derivation,
    importance: list[Importance],
    config: Learning,
    most: int,
) -> list[tuple[pl.Series, bool]]:
    """Return the named columns, the time, the features that matter most, and entity kinds."""
    roles = {column.name: column.role for column in columns.columns}
    ranked = dict.fromkeys([*(found.column for found in importance), *roles])
    own = [
        name
        for name in ranked
        if roles.get(name, "text") != "text" and name not in derivation.columns
    ]
    chosen = []
    for name in dict.fromkeys([*config.slices, *filter(None, [config.time]), *own[:most]]):
        if kind_of((values := frame.get_column(name)).dtype) == "text":
            is_time = roles.get(name) == "datetime" or name == config.time
            values = as_datetime(values) if is_time else values
        chosen.append((values, roles.get(name) == "category" or name in (config.id, config.group)))
    kinds = entity_kinds(frame, derivation.asked) if derivation.asked else None
    return chosen if kinds is None else [*chosen, (kinds, True)]
