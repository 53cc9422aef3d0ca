"""The figures that runs carry. They are drawn without pyplot, so they need no display."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from latentab.feature_store.manifest import Evaluation, Performance

_MAX_BARS, _MAX_LABEL = 40, 40
_BLUE, _GREY, _ORANGE = "#1f63b5", "#6b7280", "#d9730d"


def plot_input_weights(weights: Mapping[str, float]) -> Figure:
    """Draw a bar for each column. ``weights`` must be sorted, largest first."""
    names = list(weights)[:_MAX_BARS]
    figure = Figure((7, 1.2 + 0.22 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(names)), [weights[name] for name in names], color=_BLUE)
    axes.set_yticks(range(len(names)), [name[:_MAX_LABEL] for name in names], parse_math=False)
    axes.set_ylim(len(names) - 0.4, -0.6)
    shown = f": the top {len(names)} of {len(weights):,}" if len(names) < len(weights) else ""
    axes.set(title=f"Learned input weights{shown}", xlabel="mean size of a column's weights")
    return figure


def plot_gains(evaluation: Evaluation, metric: str) -> Figure:
    """Draw the lift, and below it each candidate's gain over the best raw model."""
    lift = evaluation.lift
    bars = [("the lift", lift.value, lift.low, lift.high, _ORANGE)]
    if stored := evaluation.stored_lift:
        title = "the stored lift (over plain LightGBM)"
        bars.append((title, stored.value, stored.low, stored.high, _ORANGE))
    n_lifts = len(bars)
    for score in evaluation.scores:
        colour = _GREY if score.features == "raw" else _BLUE
        roles = [key for key in ("champion", "best_raw") if getattr(evaluation, key) == score]
        marks = f" ({', '.join(roles).replace('_', ' ')})" if roles else ""
        ends = score.gain_low, score.gain_high
        bars.append((score.title + marks, score.gain_over_raw, *ends, colour))
    figure = Figure((10.3, 0.9 + 0.27 * len(bars)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=0.8)
    for place, (_, value, low, high, colour) in enumerate(bars):
        error = None if low is None or high is None else [[value - low], [high - value]]
        axes.errorbar(value, place, xerr=error, fmt="o", color=colour, capsize=3)
    axes.set_yticks(range(len(bars)), [bar[0] for bar in bars])
    axes.locator_params(axis="x", nbins=6)
    axes.axhline(n_lifts - 0.5, color=_GREY, linewidth=0.4)
    axes.get_yticklabels()[0].set(fontweight="bold", color=_ORANGE)
    axes.set(ylim=(len(bars) - 0.4, -0.6), xlabel=f"test {metric} gained over the best raw model")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def plot_performance(history: Sequence[Performance], metric: str) -> Figure:
    """Draw the champion's score on each update's new labels, beside its score at training."""
    figure = Figure((10.3, 3), layout="constrained")
    axes = figure.subplots()
    axes.axhline(history[-1].at_training, color=_GREY, linestyle="--", label="at training")
    values = np.array([[point.low, point.value, point.high] for point in history]).T
    errors = np.abs(values[[0, 2]] - values[1])
    places = range(len(history))
    axes.errorbar(
        places, values[1], errors, fmt="o-", color=_BLUE, capsize=3, label="on new labels"
    )
    named = places[:: -(-len(history) // 6)]
    axes.set_xticks(named, [history[i].measured_at[:16].replace("T", "\n") for i in named])
    axes.set(xlim=(-0.5, len(history) - 0.5), xlabel="time of the update (UTC)", ylabel=metric)
    axes.legend()
    return figure


def plot_curves(checks: Sequence[Mapping[str, float]]) -> Figure:
    figure = Figure((5, 3.8), layout="constrained")
    axes = figure.subplots()
    for key, colour in (("train_loss", _GREY), ("validation_loss", _BLUE)):
        if points := [(check["epoch"], check[key]) for check in checks if key in check]:
            axes.plot(*zip(*points, strict=True), ".-", color=colour, label=key.replace("_", " "))
    if judged := [check for check in checks if "validation_loss" in check]:
        best = min(judged, key=lambda check: check["validation_loss"])
        axes.plot(best["epoch"], best["validation_loss"], "o", color=_ORANGE, label="lowest")
    axes.set_xlabel("epoch")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def plot_map(embedding: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> Figure:
    """The first two principal components. ``labels`` are class positions, numbers or NaN."""
    centred = np.pad(np.nan_to_num(embedding - np.nanmean(embedding, axis=0)), ((0, 0), (0, 1)))
    x, y = (centred @ np.linalg.eigh(centred.T @ centred)[1][:, [-1, -2]]).T
    figure = Figure((5, 3.8), layout="constrained")
    axes, known = figure.subplots(), ~np.isnan(labels)
    style: dict[str, Any] = {"s": 7, "linewidths": 0, "alpha": 0.7, "rasterized": True}
    axes.scatter(x[~known], y[~known], color=_GREY, **style)
    if classes:
        counts = np.bincount(labels[known].astype(int), minlength=len(classes))
        order = np.argsort(-counts, kind="stable")
        dots = [axes.scatter(x[labels == c], y[labels == c], **style) for c in order]
        legend = axes.legend(dots[:10], [classes[c][:20] for c in order[:10]], markerscale=2.5)
        for text in legend.get_texts():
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
        "\n".join(str(point["settings"][key])[:_MAX_LABEL] for key in keys) for point in summary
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
