"""Mapping every member's output into one space, without letting labels pass between members.

The obvious way, fitting each member to the others' mean, leaks: the others have seen the labels
of the rows that the member will embed, and a least-squares map learns those from them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from latentab.encoders.inputs import Inputs

# As a share of the strongest direction's variance. Members agree on strong directions only.
_RIDGE = 0.3
# Small beside the margins, so that distances between rows follow the target first.
_SPREAD = 0.25


@dataclass(frozen=True)
class Alignment:
    """One affine map for each member, of its margins and hidden values side by side."""

    weights: np.ndarray
    """``[members, margins + hidden, size]``."""
    offsets: np.ndarray
    """``[members, 1, size]``."""

    @classmethod
    def principal(cls, hidden: np.ndarray, margins: np.ndarray, size: int) -> Self:
        """For a single member: the leading principal components of its hidden values."""
        centred = hidden[0] - hidden[0].mean(axis=0, dtype=np.float64)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        leading = axes[:, ::-1][:, :size] / np.sqrt(max(variances[-1], 1e-12))
        weights = np.vstack([np.zeros((margins.shape[2], size)), leading])
        return cls._of([weights], [-hidden[0].mean(axis=0) @ leading])

    @classmethod
    def shared(
        cls, hidden: np.ndarray, margins: np.ndarray, inputs: Inputs, size: int, seed: int
    ) -> Self:
        """For cross-fitted members. Each one's map depends on that member and the inputs alone.

        Margins mean the same in every member, so they are the first columns, if they fit in half.
        Each other column is a member's ridge regression of one fixed random signal of the inputs.
        Ridge regression does not care how a member has rotated its hidden values, so members that
        have learned the same structure give the same column.
        """
        n_margins = margins.shape[2]
        n_leading = n_margins if 2 * n_margins <= size else 0
        signals, weights, offsets = _signals(inputs, size - n_leading, seed), [], []
        for own in np.concatenate([margins, hidden], axis=2):
            mean = own.mean(axis=0, dtype=np.float64)
            centred, identity = own - mean, np.eye(own.shape[1])
            # What the leading columns already say is taken out of the hidden values.
            explained = np.linalg.lstsq(centred[:, :n_leading], centred[:, n_margins:], rcond=1e-4)[
                0
            ]
            to_rest = identity[:, n_margins:] - identity[:, :n_leading] @ explained
            rest = centred @ to_rest
            gram = rest.T @ rest
            ridge = (_RIDGE * np.linalg.eigvalsh(gram)[-1] + 1e-9) * np.eye(len(gram))
            fitted = np.linalg.solve(gram + ridge, rest.T @ signals)
            sketch = to_rest @ fitted * _SPREAD / np.maximum((rest @ fitted).std(axis=0), 1e-6)
            weights.append(np.hstack([identity[:, :n_leading], sketch]))
            offsets.append(np.concatenate([np.zeros(n_leading), -mean @ sketch]))
        return cls._of(weights, offsets)

    def apply(self, hidden: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """In torch, since numpy's own threads would go on spinning and slow the next batch."""
        given, made, weights, offsets = (
            torch.as_tensor(x, dtype=torch.float32)
            for x in (margins, hidden, self.weights, self.offsets)
        )
        n_margins = margins.shape[2]
        mapped = torch.baddbmm(offsets, made, weights[:, n_margins:])
        return mapped.baddbmm_(given, weights[:, :n_margins]).numpy()

    @classmethod
    def _of(cls, weights: list[np.ndarray], offsets: list[np.ndarray]) -> Self:
        return cls(np.array(weights, np.float32), np.array(offsets, np.float32)[:, None])


def _signals(inputs: Inputs, n_signals: int, seed: int) -> np.ndarray:
    """``[rows, n_signals]``: centred random mixtures of the standardised columns."""
    rng, numbers = (
        np.random.default_rng(seed),
        np.ma.masked_invalid(inputs.numbers.astype(np.float64)),
    )
    standard = ((numbers - numbers.mean(axis=0)) / numbers.std(axis=0)).filled(0).clip(-3, 3)
    signals = standard @ rng.normal(size=(standard.shape[1], n_signals))
    for codes, cardinality in zip(inputs.codes.T, inputs.cardinalities, strict=True):
        signals += rng.normal(size=(cardinality, n_signals))[codes]
    return signals - signals.mean(axis=0)
