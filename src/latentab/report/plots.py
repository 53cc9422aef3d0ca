"""The figures that runs carry. They are drawn without pyplot, so they need no display."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentab.explanation.record import ClassDiagnostics, NumberDiagnostics
from latentab.feature_store.manifest import Performance
from latentab.feature_store.sent_scores import Sending
from latentab.report.bars import Bars

_BLUE, _GREY, _ORANGE = "#1f63b5", "#6b7280", "#d9730d"
_COLOURS = {"plain": _BLUE, "muted": _GREY, "marked": _ORANGE}
# In inches. At this size the text can still be read on a phone.
_PANEL = (4.4, 3.3)
_MAX_ROWS, _MAX_LEGEND, _MAX_NAMED_CLASSES = 30, 8, 30


def plot_bars(found: Bars, meaning: str) -> Figure:
    """Draw each value with its interval. One that is off the axis becomes an arrow."""
    bars = found.bars[:_MAX_ROWS]
    figure = Figure((8, height := 0.8 + 0.36 * len(bars)))
    axes = figure.add_axes((0.4, 0.6 / height, 0.57, 1 - 0.7 / height))
    axes.axvline(found.reference, color="black", linewidth=0.8)
    for place, bar in enumerate(bars):
        colour = _COLOURS[bar.kind]
        if bar.value is not None:
            shown = np.interp(
                np.clip(found.place(bar.value), 1, 99), (0, 100), (found.start, found.end)
            )
            mark = "<" if bar.value < found.start else ">" if bar.value > found.end else "o"
            axes.plot(
                np.array([bar.low, bar.high], float),
                [place, place],
                shown,
                place,
                mark,
                color=colour,
            )
    axes.set_yticks(range(len(bars)), [_wrapped(b.label, 42) for b in bars], parse_math=False)
    axes.locator_params(axis="x", nbins=5)
    axes.tick_params(labelsize=9)
    axes.set(xlim=(found.start, found.end), ylim=(len(bars) - 0.4, -0.6), xlabel=meaning)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def plot_calibration(found: ClassDiagnostics) -> Figure:
    is_binary = len(found.classes) == 2
    stated = "predicted probability" + ("" if is_binary else " of the predicted class")
    figure, axes = _panel(stated, "share that happened" if is_binary else "share that were right")
    x, y = np.array([(each.predicted, each.observed) for each in found.calibration]).T
    ends = [min(*x, *y), max(*x, *y)]
    axes.plot(ends, ends, "--", color=_GREY, linewidth=1, label="perfect")
    axes.plot(x, y, "o-", color=_BLUE, label="the champion")
    _in_percent(axes).legend(frameon=False)
    return figure


def plot_thresholds(found: ClassDiagnostics) -> Figure:
    figure, axes = _panel("threshold", "")
    x = [cut.threshold for cut in found.thresholds]
    for name, colour in (("precision", _BLUE), ("recall", _ORANGE)):
        axes.plot(x, [getattr(cut, name) for cut in found.thresholds], color=colour, label=name)
    axes.axvline(found.threshold or 0.5, color=_GREY, linestyle="--", linewidth=1, label="in use")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    _in_percent(axes).legend(frameon=False)
    return figure


def plot_gain(found: ClassDiagnostics) -> Figure:
    figure, axes = _panel("share of rows, from the highest probability", "share of the class found")
    points = sorted(
        {(0, 0), (1, 1), *((c.flagged, c.recall) for c in found.thresholds + found.top)}
    )
    axes.plot((0, 1), (0, 1), "--", color=_GREY, linewidth=1, label="at random")
    axes.plot(*zip(*points, strict=True), color=_BLUE, label="the champion")
    _in_percent(axes).legend(frameon=False)
    return figure


def plot_confusion(found: ClassDiagnostics) -> Figure:
    """Shade each cell by its share of the true class."""
    counts, size = np.array(found.confusion), len(found.classes)
    figure = Figure((6.4, 5.6))
    axes = figure.add_axes((0.24, 0.26, 0.73, 0.71), xlabel="predicted", ylabel="true")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if size <= _MAX_NAMED_CLASSES:
        names = [_wrapped(name, 18) for name in found.classes]
        axes.set_xticks(range(size), names, parse_math=False, rotation=90, fontsize=8)
        axes.set_yticks(range(size), names, parse_math=False, fontsize=8)
    for (row, column), count in np.ndenumerate(counts) if size <= 10 else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    return figure


def plot_residuals(found: NumberDiagnostics) -> Figure:
    figure, axes = _panel("predicted value", "true value less the prediction")
    x, quantiles = zip(*((b.predicted, b.quantiles) for b in found.residuals), strict=True)
    lowest, low, middle, high, highest = np.array(quantiles).T
    axes.axhline(0, color="black", linewidth=0.8)
    axes.vlines(x, lowest, highest, color=_BLUE, linewidth=1, label="90% of rows")
    axes.vlines(x, low, high, color=_BLUE, linewidth=5, label="half of rows")
    axes.plot(x, middle, "o", color=_ORANGE, markersize=4, label="median")
    axes.legend(frameon=False, fontsize=8)
    return figure


def plot_errors(found: NumberDiagnostics) -> Figure:
    figure, axes = _panel("true value less the prediction", "rows")
    axes.stairs(found.histogram, found.edges, fill=True, color=_BLUE)
    axes.axvline(0, color="black", linewidth=0.8)
    return figure


def plot_performance(series: Sequence[Performance], metric: str) -> Figure:
    """Draw the champion's score on each update's new labels, beside its score at training."""
    figure, axes = _panel("day of the update", metric)
    axes.axhline(series[-1].at_training, color=_GREY, linestyle="--", label="at training")
    values = np.array([[point.low, point.value, point.high] for point in series]).T
    errors = np.abs(values[[0, 2]] - values[1])
    places = range(len(series))
    axes.errorbar(
        places, values[1], errors, fmt="o-", color=_BLUE, capsize=3, label="on new labels"
    )
    named = places[:: -(-len(series) // 3)]
    axes.set_xticks(named, [series[i].measured_at[:10] for i in named])
    axes.set_xlim(-0.5, len(series) - 0.5)
    axes.legend(frameon=False)
    return figure


def plot_periods(
    starts: Sequence[str], scores: np.ndarray, overall: Mapping[str, Any], metric: str, other: str
) -> Figure:
    """Draw a backtest. ``scores`` has a row for the model and one for the ``other``."""
    figure, axes = _panel("start of the period", metric)
    if overall["low"] is not None:
        band = "95% interval of its mean"
        axes.axhspan(overall["low"], overall["high"], color=_BLUE, alpha=0.15, lw=0, label=band)
    axes.plot(scores[0], "o-", color=_BLUE, label="the model")
    axes.plot(scores[1], "o--", color=_GREY, label=other)
    named = range(len(starts))[:: -(-len(starts) // 3)]
    axes.set_xticks(named, [starts[i] for i in named], parse_math=False, fontsize=8)
    axes.set_xlim(-0.5, len(starts) - 0.5)
    axes.legend(frameon=False, fontsize=8)
    return figure


def plot_sent(judged: Sequence[Sending], backtest: Mapping[str, Any] | None, metric: str) -> Figure:
    """Draw how the scores that were sent out did, after the periods of the backtest."""
    figure, axes = _panel("time of the scores", metric)
    if backtest:
        own, overall = backtest["periods"], backtest["score"]
        axes.plot(range(-len(own), 0), own, "o--", color=_GREY, label="the backtest's periods")
        if overall["low"] is not None:
            band = "95% interval of its mean"
            axes.axhspan(overall["low"], overall["high"], color=_GREY, alpha=0.2, lw=0, label=band)
    outcomes = [each.outcome for each in judged if each.outcome]
    values, lows, highs = np.array([[own.value, own.low, own.high] for own in outcomes], float).T
    axes.plot(values, "o-", color=_BLUE, label="the scores that were sent")
    axes.vlines(range(len(values)), lows, highs, color=_BLUE, lw=1)
    named = range(len(judged))[:: -(-len(judged) // 2)]
    axes.set_xticks(named, [str(judged[i].time)[:10] for i in named], fontsize=8)
    axes.legend(frameon=False, fontsize=8)
    return figure


def plot_curves(checks: Sequence[Mapping[str, float]]) -> Figure:
    figure, axes = _panel("epoch", "loss")
    for key, colour in (("train_loss", _GREY), ("validation_loss", _BLUE)):
        if points := [(check["epoch"], check[key]) for check in checks if key in check]:
            axes.plot(*zip(*points, strict=True), ".-", color=colour, label=key.replace("_", " "))
    if judged := [check for check in checks if "validation_loss" in check]:
        best = min(judged, key=lambda check: check["validation_loss"])
        axes.plot(best["epoch"], best["validation_loss"], "o", color=_ORANGE, label="lowest")
    axes.legend(frameon=False)
    return figure


def plot_map(embedding: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> Figure:
    """The first two principal components. ``labels`` are class positions, numbers or NaN."""
    centred = np.pad(np.nan_to_num(embedding - np.nanmean(embedding, axis=0)), ((0, 0), (0, 1)))
    x, y = (centred @ np.linalg.eigh(centred.T @ centred)[1][:, [-1, -2]]).T
    figure = Figure(_PANEL)
    axes, known = figure.add_axes((0.02, 0.02, 0.88, 0.96)), ~np.isnan(labels)
    style: dict[str, Any] = {"s": 7, "linewidths": 0, "alpha": 0.7, "rasterized": True}
    axes.scatter(x[~known], y[~known], color=_GREY, **style)
    if classes:
        counts = np.bincount(labels[known].astype(int), minlength=len(classes))
        order = np.argsort(-counts, kind="stable")
        dots = [axes.scatter(x[labels == c], y[labels == c], **style) for c in order]
        if len(classes) <= _MAX_LEGEND:
            names = [_wrapped(classes[c], 24) for c in order]
            for text in axes.legend(dots, names, markerscale=2.5, fontsize=8).get_texts():
                text.set_parse_math(False)
    elif known.any():
        low, high = np.quantile(labels[known], [0.02, 0.98])
        figure.colorbar(
            axes.scatter(x[known], y[known], c=labels[known], vmin=low, vmax=high, **style)
        )
    axes.set(xticks=[], yticks=[])
    return figure


def plot_sweep(summary: Sequence[Mapping[str, Any]], keys: Sequence[str], metric: str) -> Figure:
    """A line for each candidate, on validation rows and on test rows."""
    labels = [
        "\n".join(_wrapped(str(point["settings"][key]), 20) for key in keys) for point in summary
    ]
    figure = Figure((max(11, 1.2 * len(labels)), 5), layout="constrained")
    names = dict.fromkeys(name for point in summary for name in point["scores"])
    for axes, split in zip(figure.subplots(1, 2), ("validation", "test"), strict=True):
        for order, name in enumerate(names):
            places, scores = zip(
                *((i, p["scores"][name]) for i, p in enumerate(summary) if name in p["scores"]),
                strict=True,
            )
            axes.errorbar(
                places,
                [score[split] for score in scores],
                [score[f"{split}_error"] or 0 for score in scores],
                marker="os^D"[order // 10 % 4],
                color=f"C{order % 10}",
                label=name,
            )
        axes.set_xticks(range(len(labels)), labels, parse_math=False)
        axes.set_xlabel("\n".join(keys), parse_math=False)
        axes.set_title(f"{split} {metric}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", fontsize="small")
    return figure


def _panel(x: str, y: str) -> tuple[Figure, Axes]:
    """The margins are fixed, since working them out would draw every figure twice."""
    figure = Figure(_PANEL)
    axes = figure.add_axes((0.2, 0.15, 0.75, 0.79), xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=5)
    axes.ticklabel_format(scilimits=(-2, 4))
    return figure, axes


def _in_percent(axes: Axes) -> Axes:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda share, place: f"{100 * share:.6g}%")
    return axes


def _wrapped(name: str, width: int) -> str:
    """Break a name into two lines at most. A longer one loses its middle, since names that are
    alike mostly differ at one end."""
    if len(name) > 2 * width:
        return f"{name[: width - 1]}…\n{name[-width:]}"
    lines = textwrap.wrap(name, width)
    return "\n".join(lines if len(lines) <= 2 else (name[:width], name[width:]))
