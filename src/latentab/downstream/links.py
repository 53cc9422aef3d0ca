"""Between margins (logits, or values) and predictions (probabilities, or values)."""

import numpy as np
from scipy import special

from latentab.data.target import Target

_SMALLEST = 1e-7


def to_predictions(margins: np.ndarray, target: Target) -> np.ndarray:
    if target.task == "regression":
        return margins
    return special.expit(margins) if target.task == "binary" else special.softmax(margins, axis=1)


def to_margins(predictions: np.ndarray, target: Target) -> np.ndarray:
    if target.task == "regression":
        return predictions.astype(np.float64)
    shares = np.clip(predictions.astype(np.float64), _SMALLEST, 1 - _SMALLEST)
    return special.logit(shares) if target.task == "binary" else np.log(shares)
