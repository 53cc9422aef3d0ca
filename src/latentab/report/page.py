"""One self-contained HTML page for a version."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
import polars as pl
from matplotlib.figure import Figure

from latentab.derived.derivation import history_columns
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import pick, scan
from latentab.learned.model import FeatureModel
from latentab.learned.warm_start import lookups_of
from latentab.loaded_version import LoadedVersion
from latentab.models.metrics import METRICS
from latentab.report import numbers, plots
from latentab.report.ladder import gain_text, ladder
from latentab.report.snippets import reading_snippets, usage_advice, usage_snippet

_MAP_ROWS, _MAP_PARTS = 2000, 4
_COLUMNS, _VALUES, _NEIGHBOURS = 6, 6, 3


def render(version: Version) -> str:
    manifest, model = version.manifest, (loaded := LoadedVersion.of(version)).model
    evaluation, figures = manifest.evaluation, {"map": _map(version, model)}
    metric = METRICS[evaluation.metric].title if evaluation else ""
    if evaluation:
        figures["gains"] = plots.plot_gains(evaluation, metric)
    if history := manifest.performance_history:
        figures["performance"] = plots.plot_performance(history, metric)
    if curves := manifest.curves:
        figures["curves"] = plots.plot_curves(curves)
    if weights := manifest.encoder.input_weights:
        figures["weights"] = plots.plot_input_weights(weights)
    usage = evaluation.usage if evaluation else None
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        manifest=manifest,
        evaluation=evaluation,
        metric=metric,
        numbers=numbers,
        ladder=ladder(evaluation) if evaluation else [],
        gain_text=gain_text,
        history=history_columns(loaded.derivation.histories),
        figures={name: _data_url(figure) for name, figure in figures.items()},
        neighbours=list(_neighbours(model)),
        advice=usage and usage_advice(usage),
        script=usage and usage_snippet(version.location(), usage),
        snippets=reading_snippets(version.location()),
    )


def _map(version: Version, model: FeatureModel) -> Figure:
    """Plot a sample from a few evenly spaced files, so that a large version takes no longer."""
    parts, target = version.locations(), model.target
    names = [*model.embedding_columns, *([target.column] if target else []), "_split"]
    rows = pick(
        scan(parts[:: max(len(parts) // _MAP_PARTS, 1)], version.storage.reader_options()),
        names,
        "",
    ).collect()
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


def _data_url(figure: Figure) -> str:
    """As an image, an SVG can run nothing; its text is left to the browser, which has the fonts."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg", dpi=130, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
