"""What the report tells its reader to do, in plain words."""

import re

from latentab.evaluation.candidates import BAGGED, BLEND, FROM_SCORES
from latentab.feature_store.manifest import Evaluation, GainRecord, Manifest, Score
from latentab.models import FINE_TUNED
from latentab.report.snippets import usage_advice

_TITLES = {
    "lightgbm": "LightGBM",
    "xgboost": "XGBoost",
    "catboost": "CatBoost",
    "linear": "a linear model",
    "mlp": "a small neural network",
    "random-forest": "a random forest",
    "knn": "nearest neighbours",
    "tabnet": "TabNet",
    BAGGED: "the mean of several LightGBM models",
}
_WHOLE = {
    BLEND: "the stored scores, as they are",
    FROM_SCORES: "a LightGBM that starts from the stored scores and corrects them",
    FINE_TUNED: "the network behind the embedding, trained further on the target",
}
METRIC_MEANINGS = {
    "auroc": "AUROC is the chance that a positive row is ranked above a negative one.",
    "average_precision": "It is the mean precision over all levels of recall.",
    "log_loss": "Log loss is the penalty for giving the true class a low probability.",
    "macro_f1": "Macro-F1 balances precision and recall, and counts every class alike.",
    "rmse": "RMSE is the root of the mean squared error, in the target's units.",
    "mae": "MAE is the mean size of the error, in the target's units.",
    "mape": "MAPE is the mean size of the error, as a share of the true value.",
    "rmspe": "RMSPE is the root of the mean squared error, as a share of the true value.",
}
_INPUTS = {"raw": "the raw columns", "embedding": "the embedding", "scores": "the scores"}


def describe_model(score: Score) -> str:
    *first, last = (_INPUTS[part] for part in score.features.split("+"))
    inputs = f"{', '.join(first)} and {last}" if first else last
    return _WHOLE.get(score.model) or f"{_TITLES[score.model]} on {inputs}"


def the_advice(evaluation: Evaluation) -> tuple[str, str]:
    """Return the simplest columns that are not clearly worse than the best, and how or why."""

    def is_clear(gain: GainRecord | None) -> bool:
        return gain is not None and (gain.low or 0) > 0

    if evaluation.verdict == "helps":
        return "Use the learned columns.", usage_advice(
            evaluation.usage
        ) if evaluation.usage else ""
    learned = "The learned columns " + (
        "hurt" if evaluation.verdict == "hurts" else "add nothing clear"
    )
    if evaluation.history_lift is None:
        return "Use your own columns alone.", f"{learned}."
    if "History helps" in evaluation.sentence or is_clear(evaluation.total_lift):
        return "Use the history columns.", f"{learned}."
    if evaluation.last_time is None:
        return "Use your own columns alone.", "Neither history nor learned columns clearly help."
    if is_clear(evaluation.quick_lift) or is_clear(evaluation.last_time_lift):
        if "The model predicts no better than a constant" in evaluation.sentence:
            return "Use no model.", "None is clearly better than a constant."
        return "Use the quick aggregates.", "Neither more history nor learned columns clearly help."
    return "Use no model.", "None is clearly better than the same as last time."


def short_verdict(sentence: str) -> str:
    """Leave out the details of the verdict that the report has."""
    parts = re.split(r"(?<=\.) (?=[A-Z])", sentence)
    return " ".join(p for p in parts if not p.startswith(("Simply added", "The champion")))


def budget_notes(manifest: Manifest) -> list[str]:
    """Say what a time budget cut short."""
    notes, encoder = [], manifest.encoder
    if encoder.cut_short:
        notes.append(
            f"The time budget cut the encoder's training short, at {encoder.epochs:g} epochs. With "
            "more time, the learned columns might do better."
        )
    if (
        cut := [s.title for s in manifest.evaluation.scores if s.cut_short]
        if manifest.evaluation
        else []
    ):
        notes.append(f"The time budget cut these models short: {', '.join(cut)}.")
    return notes
