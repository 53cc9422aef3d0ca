"""One self-contained HTML page for a version."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import polars as pl
from matplotlib.figure import Figure

from latentab.applying.loaded_version import LoadedVersion
from latentab.config.durations import span_in_words
from latentab.explanation.record import ClassDiagnostics, Explanation
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import pick, scan_some
from latentab.feature_store.sent_scores import SentScores
from latentab.learned.model import FeatureModel
from latentab.learned.warm_start import lookups_of
from latentab.models.metrics import METRICS
from latentab.report import bars, numbers, plots, words
from latentab.report.advice import the_advice
from latentab.report.images import data_url, diagnostic_figures
from latentab.report.ladder import gain_text, ladder
from latentab.report.snippets import reading_snippets, usage_advice, usage_snippet

_MAP_ROWS, _SENDINGS = 2000, 60
_COLUMNS, _VALUES, _NEIGHBOURS, _MISTAKES = 6, 6, 3, 10


def render(version: Version) -> str:
    manifest, model = version.manifest, (loaded := LoadedVersion.of(version)).model
    evaluation, found = manifest.evaluation, Explanation.load(version.explanation)
    metric = METRICS[evaluation.metric] if evaluation else None
    figures = {"map": _map(version, model), **diagnostic_figures(found)}
    if metric and (series := manifest.performance_history):
        figures["performance"] = plots.plot_performance(series, metric.title)
    sent = SentScores.of(version.feature_set)
    judged = [s for s in sent.judged if metric and s.outcome and s.outcome.metric == metric.name]
    backtest = (
        sent.backtest if metric and (sent.backtest or {}).get("metric") == metric.name else None
    )
    if metric and judged:
        figures["sent"] = plots.plot_sent(judged[-_SENDINGS:], backtest, metric.title)
    if curves := manifest.curves:
        figures["curves"] = plots.plot_curves(curves)
    usage = evaluation.usage if evaluation else None
    return template("page.html").render(
        manifest=manifest,
        evaluation=evaluation,
        found=found,
        sent=judged[-_SENDINGS:],
        backtest=backtest,
        question=manifest.settings.question,
        span=span_in_words,
        metric=metric,
        numbers=numbers,
        the_advice=the_advice,
        words=words,
        bars=bars,
        mistakes=_mistakes(found.classes) if found and found.classes else [],
        ladder=ladder(evaluation) if evaluation else [],
        gain_text=gain_text,
        history=loaded.derivation.history_columns,
        figures={name: data_url(figure) for name, figure in figures.items()},
        neighbours=list(_neighbours(model)),
        way=usage and usage_advice(usage),
        script=usage and usage_snippet(version.location(), usage),
        snippets=reading_snippets(version.location()),
    )


@cache
def template(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template(name)


def _mistakes(found: ClassDiagnostics) -> list[tuple[str, str, int]]:
    """Return the commonest confusions, as the true class, the predicted one and their count."""
    cells = [(n, i, j) for (i, j), n in np.ndenumerate(found.confusion) if n and i != j]
    commonest = sorted(cells, key=lambda cell: -cell[0])[:_MISTAKES]
    return [(found.classes[i], found.classes[j], int(n)) for n, i, j in commonest]


def _map(version: Version, model: FeatureModel) -> Figure:
    target = model.target
    names = [*model.embedding_columns, *([target.column] if target else []), "_split"]
    rows = pick(scan_some(version), names, "").collect()
    held_out = rows.filter(pl.col("_split") != "train")
    rows = held_out if len(held_out) >= 200 else rows
    rows = rows.sample(min(len(rows), _MAP_ROWS), seed=0)
    labels = target.encode(rows.get_column(target.column)) if target else np.full(len(rows), np.nan)
    classes = target.class_names if target and target.classes else []
    return plots.plot_map(rows[model.embedding_columns].to_numpy(), labels, classes)


def _neighbours(model: FeatureModel) -> Iterator[tuple[str, dict[str, Any]]]:
    """For the columns with the most categories, find the neighbours of the commonest ones."""
    assert model.network is not None
    lookups = [
        found
        for found in lookups_of(model, model.network.serving).values()
        if len(found.values) > 4
    ]
    for lookup in sorted(lookups, key=lambda found: -len(found.values))[:_COLUMNS]:
        values = lookup.values.drop_nulls().head(_VALUES)
        yield lookup.values.name, {value: lookup.nearest(value, _NEIGHBOURS) for value in values}
