"""Convert between margins (logits or transformed values) and probabilities or plain values."""

import numpy as np
from scipy import special

from latentab.data.target import Target

_SMALLEST = 1e-7


def to_predictions(margins: np.ndarray, target: Target) -> np.ndarray:
    if target.task == "regression":
        return target.untransformed(margins)
    return special.expit(margins) if target.task == "binary" else special.softmax(margins, axis=1)


def to_scores(margins: np.ndarray, target: Target) -> np.ndarray:
    """Return predictions as float32. Those of a rescaled target stay so, to keep their digits."""
    return (margins if target.is_rescaled else to_predictions(margins, target)).astype(np.float32)


def to_margins(predictions: np.ndarray, target: Target) -> np.ndarray:
    """The inverse of ``to_scores``."""
    if target.is_rescaled:
        return predictions.astype(np.float64)
    if target.task == "regression":
        return target.transformed(predictions.astype(np.float64))
    shares = np.clip(predictions.astype(np.float64), _SMALLEST, 1 - _SMALLEST)
    return special.logit(shares) if target.task == "binary" else np.log(shares)


def votes_to_margins(shares: np.ndarray, n_votes: int) -> np.ndarray:
    """Turn ``[rows, classes]`` vote shares into logits, smoothed by half a vote to stay finite."""
    smoothed = (shares * n_votes + 0.5 / shares.shape[1]) / (n_votes + 0.5)
    return special.logit(smoothed[:, 1:]) if shares.shape[1] == 2 else np.log(smoothed)
