"""Numbers as people read them, in the terminal, the report and MLflow."""

import math
from collections.abc import Callable, Iterable


def signed(value: float) -> str:
    """A gain, in a metric's units: thousandths of AUROC, or thousands of a currency."""
    return f"{value:+,.0f}" if abs(value) >= 100 else f"{value:+.3g}"


def signed_alike(values: Iterable[float]) -> Callable[[float], str]:
    """Return a ``signed`` that gives all these values the same decimals, enough for most."""
    sizes = sorted(abs(value) for value in values if value)
    decimals = max(1 - math.floor(math.log10(sizes[len(sizes) // 2])), 0) if sizes else 0
    return signed if decimals > 8 else lambda value: f"{value:+,.{decimals}f}"


def change(gain: float, shown: Callable[[float], str] = signed) -> str:
    """A gain in words that hold for an error as for a score."""
    return f"{shown(gain)[1:]} {'better' if gain >= 0 else 'worse'}"


def span(low: float | None, high: float | None, shown: Callable[[float], str]) -> str:
    return "" if low is None or high is None else f"{shown(low)} to {shown(high)}"


def score(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.1f}"
    return f"{value:.4f}" if abs(value) >= 0.01 else f"{value:.4g}"


def parts_of_lift(from_embeddings: float, from_scores: float, method: str) -> str:
    """Say how much of the lift comes from each kind of learned column."""
    shown = signed_alike([from_embeddings, from_scores])
    text = f"With the embedding columns alone, the result is {change(from_embeddings, shown)}."
    if from_scores:
        text += f" With the score columns too, it is {change(from_scores, shown)} than that."
    return f"{text} The interval comes from a {method}."
