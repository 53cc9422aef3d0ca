"""The figures that runs carry. They are drawn without pyplot, so they need no display."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

_MAX_BARS, _MAX_LABEL = 40, 40


def plot_input_weights(weights: Mapping[str, float]) -> Figure:
    """``weights`` are ranked already."""
    names = list(weights)[:_MAX_BARS]
    figure = Figure((7, 1.2 + 0.22 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(names)), [weights[name] for name in names])
    axes.set_yticks(range(len(names)), [name[:_MAX_LABEL] for name in names], parse_math=False)
    axes.set_ylim(len(names) - 0.4, -0.6)
    shown = f": the top {len(names)} of {len(weights):,}" if len(names) < len(weights) else ""
    axes.set(title=f"Learned input weights{shown}", xlabel="mean size of a column's weights")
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
