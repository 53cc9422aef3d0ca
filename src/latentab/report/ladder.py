"""The verdict as a ladder: a baseline, then history, then learned columns."""

from typing import Any

from latentab.feature_store.manifest import Evaluation, GainRecord
from latentab.report.numbers import change, signed, span


def ladder(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Return each rung's test score, and its gain over the rung before. Empty without history."""
    if evaluation.history_lift is None:
        return []
    rungs: list[tuple[str, float | None, GainRecord | None]] = [
        ("same as last time", evaluation.last_time, None),
        ("quick aggregates", evaluation.without_history, evaluation.quick_lift),
        ("with history", evaluation.best_raw.test, evaluation.history_lift),
        ("with learned columns", evaluation.best_learned.test, evaluation.lift),
    ]
    if evaluation.last_time is None:
        rungs[:2] = [("source columns", evaluation.without_history, None)]
    return [
        {"columns": name, "test": test}
        | {key: gain and getattr(gain, key) for key in ("value", "low", "high")}
        for name, test, gain in rungs
    ]


def gain_text(rung: dict[str, Any]) -> str:
    """Return a rung's gain with its interval, as in ``0.02 better (+0.01 to +0.03)``."""
    if rung["value"] is None:
        return ""
    interval = span(rung["low"], rung["high"], signed)
    return change(rung["value"]) + (f" ({interval})" if interval else "")
