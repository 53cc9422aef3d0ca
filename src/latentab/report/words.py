"""The report's plain words for models, metrics and budgets."""

from latentab.evaluation.candidates import BAGGED, BLEND, FROM_SCORES
from latentab.feature_store.manifest import Manifest, Score
from latentab.models import FINE_TUNED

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
