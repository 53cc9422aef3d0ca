"""Numbers as people read them, in the terminal, the report and MLflow."""


def signed(value: float) -> str:
    """A gain, in a metric's units: thousandths of AUROC, or thousands of a currency."""
    return f"{value:+,.0f}" if abs(value) >= 100 else f"{value:+.3g}"


def score(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.1f}"
    return f"{value:.4f}" if abs(value) >= 0.01 else f"{value:.4g}"


def parts_of_lift(from_embeddings: float, from_scores: float, method: str) -> str:
    """Say how much of the lift comes from each kind of learned column."""
    outcome = "improved the score" if from_embeddings > 0 else "did not improve the score"
    text = f"The embedding columns alone {outcome} ({signed(from_embeddings)})."
    if from_scores:
        text += f" Using the score columns too changed it by a further {signed(from_scores)}."
    return f"{text} The interval comes from a {method}."
