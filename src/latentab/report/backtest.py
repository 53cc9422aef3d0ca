"""A backtest's plot, and its self-contained HTML page."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from latentab.models.metrics import METRICS
from latentab.report import numbers
from latentab.report.images import data_url
from latentab.report.page import template
from latentab.report.plots import plot_periods


def plot_backtest(result: Mapping[str, Any]) -> Figure:
    periods = result["periods"]
    scores = np.array([[period["score"], period["baseline"]] for period in periods], float).T
    starts = [str(period["start"])[:16] for period in periods]
    title, other = METRICS[result["metric"]].title, result["baseline"]["name"]
    return plot_periods(starts, scores, result["score"], title, other)


def render_backtest(result: Mapping[str, Any], figure: Figure) -> str:
    return template("backtest.html").render(
        {**result, "metric": METRICS[result["metric"]]}, numbers=numbers, plot=data_url(figure)
    )
