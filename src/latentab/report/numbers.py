"""Numbers as people read them, in the terminal, the report and MLflow."""

from collections.abc import Callable


def signed(value: float) -> str:
    """A gain, in a metric's units: thousandths of AUROC, or thousands of a currency."""
    return f"{value:+,.0f}" if abs(value) >= 100 else f"{value:+.3g}"


def change(gain: float) -> str:
    """A gain in words that hold for an error as for a score."""
    return f"{signed(gain)[1:]} {'better' if gain >= 0 else 'worse'}"


def span(low: float | None, high: float | None, shown: Callable[[float], str]) -> str:
    return "" if low is None or high is None else f"{shown(low)} to {shown(high)}"


def score(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.1f}"
    return f"{value:.4f}" if abs(value) >= 0.01 else f"{value:.4g}"


def parts_of_lift(from_embeddings: float, from_scores: float, method: str) -> str:
    """Say how much of the lift comes from each kind of learned column."""
    text = f"With the embedding columns alone, the result is {change(from_embeddings)}."
    if from_scores:
        text += f" With the score columns too, it is {change(from_scores)} than that."
    return f"{text} The interval comes from a {method}."
