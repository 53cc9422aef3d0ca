"""Numbers as people read them, in the terminal, the report and MLflow."""


def signed(value: float) -> str:
    """A gain, in a metric's units: thousandths of AUROC, or thousands of a currency."""
    return f"{value:+,.0f}" if abs(value) >= 100 else f"{value:+.3g}"


def score(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.1f}"
    return f"{value:.4f}" if abs(value) >= 0.01 else f"{value:.4g}"
