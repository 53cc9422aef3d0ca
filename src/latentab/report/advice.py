"""The one thing that a run advises, in the terminal and in the report alike."""

import re

from latentab.feature_store.manifest import Evaluation, GainRecord
from latentab.report.snippets import usage_advice


def the_advice(evaluation: Evaluation) -> tuple[str, str]:
    """Return the simplest columns that are not clearly worse than the best, and how or why."""

    def is_clear(gain: GainRecord | None) -> bool:
        return gain is not None and (gain.low or 0) > 0

    is_question = evaluation.last_time is not None
    if is_question:  # a gain over a model is no gain if a rule of thumb is as good
        if not (is_clear(evaluation.last_time_lift) or is_clear(evaluation.quick_lift)):
            return "Use no model.", "None is clearly better than the same as last time."
        if "The model predicts no better than a constant" in evaluation.sentence:
            return "Use no model.", "None is clearly better than a constant."
    if evaluation.verdict == "helps":
        how = usage_advice(evaluation.usage) if evaluation.usage else ""
        return "Use the learned columns.", how
    effect = "hurt" if evaluation.verdict == "hurts" else "add nothing clear"
    if "History helps" in evaluation.sentence or is_clear(evaluation.total_lift):
        return "Use the history columns.", f"The learned columns {effect}."
    if evaluation.history_lift is None:
        return "Use your own columns alone.", f"The learned columns {effect}."
    if is_question:
        return "Use the quick aggregates.", "Neither more history nor learned columns clearly help."
    return "Use your own columns alone.", "Neither history nor learned columns clearly help."


def short_verdict(sentence: str) -> str:
    """Leave out the details of the verdict that the report has."""
    parts = re.split(r"(?<=\.) (?=[A-Z])", sentence)
    return " ".join(p for p in parts if not p.startswith(("Simply added", "The champion")))
