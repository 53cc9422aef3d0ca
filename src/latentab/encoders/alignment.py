"""Mapping every member's hidden values into one space."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_RIDGE = 1e-3


@dataclass(frozen=True)
class Alignment:
    weights: np.ndarray
    """``[members, hidden, size]``."""
    offsets: np.ndarray
    """``[members, 1, size]``."""

    @classmethod
    def fit(
        cls, hidden: np.ndarray, folds: np.ndarray, serving: tuple[int, ...], size: int
    ) -> Self:
        """The space is the leading principal components of what the serving members compute.

        Each member gets a least-squares map into it, without labels. The map leaves out the rows
        that the member will embed: the others have seen those rows' labels, and on a small table
        a map fitted to their outputs would pass the labels on.
        """
        hidden = hidden.astype(np.float64)
        joint = np.hstack(list(hidden[list(serving)])) / np.sqrt(len(serving))
        joint -= joint.mean(axis=0)
        variances, axes = np.linalg.eigh(joint.T @ joint / len(joint))
        shared = joint @ axes[:, ::-1][:, :size] / np.sqrt(max(variances[-1], 1e-12))
        weights, offsets = [], []
        for member, values in enumerate(hidden):
            x, y = values[folds != member], shared[folds != member]
            centred = x - x.mean(axis=0)
            gram = centred.T @ centred
            ridge = (_RIDGE * np.trace(gram) / len(gram) + 1e-12) * np.eye(len(gram))
            weights.append(np.linalg.solve(gram + ridge, centred.T @ y))
            offsets.append([y.mean(axis=0) - x.mean(axis=0) @ weights[-1]])
        return cls(np.array(weights, np.float32), np.array(offsets, np.float32))

    def apply(self, hidden: np.ndarray) -> np.ndarray:
        return hidden @ self.weights + self.offsets
