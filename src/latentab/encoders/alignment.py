"""Mapping the outputs of all members into one embedding space, without leaking labels.

Separately trained networks have unrelated hidden units, so their outputs cannot share columns as
they are. The obvious fix is to regress each member on the mean of the others, but that leaks. The
other members were trained on the labels of the very rows that this member will embed, and the
regression would learn those labels from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from latentab.encoders.base import Block
from latentab.encoders.inputs import Inputs

# The ridge penalty, as a fraction of the variance of the first principal component. It is large
# because members agree with each other only on the high-variance directions.
_RIDGE = 0.3
# The standard deviation of the columns that are not margins. It is small compared with that of the
# margins, so that distances between rows mostly reflect the predicted target.
_SPREAD = 0.25


@dataclass(frozen=True)
class Alignment:
    """For each member, an affine map from its margins and hidden activations to the embedding."""

    weights: np.ndarray
    """Shape ``[members, margins + hidden, size]``, where ``size`` is the embedding's width."""
    offsets: np.ndarray
    """Shape ``[members, 1, size]``."""

    @classmethod
    def principal(cls, hidden: np.ndarray, margins: np.ndarray, size: int) -> Self:
        """Fit the map for a single member, by PCA of its hidden activations."""
        centred = hidden[0] - hidden[0].mean(axis=0, dtype=np.float64)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        leading = axes[:, ::-1][:, :size] / np.sqrt(max(variances[-1], 1e-12))
        weights = np.vstack([np.zeros((margins.shape[2], size)), leading])
        return cls._of([weights], [-hidden[0].mean(axis=0) @ leading])

    @classmethod
    def by_blocks(cls, hidden: np.ndarray, blocks: Sequence[Block], size: int) -> Self:
        """Fit the map for a single member by PCA of each block, and of all if that is too wide."""
        mean = hidden[0].mean(axis=0, dtype=np.float64)
        edges, maps = np.cumsum([0, *(block.width for block in blocks)]), []
        for block, own in zip(blocks, np.hsplit(hidden[0] - mean, edges[1:-1]), strict=True):
            variances, axes = (x[..., ::-1][..., : block.size] for x in np.linalg.eigh(own.T @ own))
            total = variances.sum() / len(own)
            maps.append(axes * (np.sqrt(block.variance / total) if total > 1e-12 else 0))
        parts = zip(np.hsplit(hidden[0] - mean, edges[1:-1]), maps, strict=True)
        mapped = np.hstack([own @ axes for own, axes in parts])
        mix = np.eye(size)
        if mapped.shape[1] > size:
            given = torch.from_numpy(mapped)
            sketch = np.random.default_rng(0).normal(size=(mapped.shape[1], 2 * size))
            basis = torch.from_numpy(sketch)
            for _ in range(4):  # subspace iteration, since there may be thousands of columns
                basis = torch.linalg.qr(given.T @ (given @ basis)).Q
            turns = torch.linalg.eigh((given @ basis).T @ (given @ basis)).eigenvectors
            mix = (basis @ turns).numpy()[:, ::-1][:, :size]
        rows = np.vsplit(mix, np.cumsum([block.size for block in blocks])[:-1])
        weights = np.vstack([axes @ own for axes, own in zip(maps, rows, strict=True)])
        return cls._of([weights], [-mean @ weights])

    @classmethod
    def shared(
        cls, hidden: np.ndarray, margins: np.ndarray, inputs: Inputs, size: int, seed: int
    ) -> Self:
        """Fit the maps for cross-fitted members, each from that member and the inputs alone.

        Margins have the same meaning in every member, so they become the first columns of the
        embedding, unless they would take up more than half of it.

        For each remaining column, a fixed random combination of the inputs is used as a regression
        target, and every member predicts it from its hidden activations by ridge regression. Ridge
        predictions do not change when the regressors are rotated, so members that have learned the
        same structure produce the same column.
        """
        n_margins = margins.shape[2]
        n_leading = n_margins if 2 * n_margins <= size else 0
        signals, weights, offsets = _signals(inputs, size - n_leading, seed), [], []
        for own in np.concatenate([margins, hidden], axis=2):
            mean = own.mean(axis=0, dtype=np.float64)
            centred, identity = own - mean, np.eye(own.shape[1])
            # Regress the margins out of the hidden activations, so that the remaining columns do
            # not repeat what the first ones say.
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

    def apply(self, hidden: torch.Tensor, margins: torch.Tensor) -> torch.Tensor:
        """Return each member's embedding, of shape ``[members, rows, size]``."""
        weights, offsets = (
            torch.as_tensor(x, device=hidden.device) for x in (self.weights, self.offsets)
        )
        n_margins = margins.shape[2]
        mapped = torch.baddbmm(offsets, hidden, weights[:, n_margins:])
        return mapped.baddbmm_(margins, weights[:, :n_margins])

    @classmethod
    def _of(cls, weights: list[np.ndarray], offsets: list[np.ndarray]) -> Self:
        return cls(np.array(weights, np.float32), np.array(offsets, np.float32)[:, None])


def _signals(inputs: Inputs, n_signals: int, seed: int) -> np.ndarray:
    """Return ``[rows, n_signals]`` centred random combinations of the standardised inputs."""
    rng, numbers = (
        np.random.default_rng(seed),
        np.ma.masked_invalid(inputs.numbers.astype(np.float64)),
    )
    standard = ((numbers - numbers.mean(axis=0)) / numbers.std(axis=0)).filled(0).clip(-3, 3)
    signals = standard @ rng.normal(size=(standard.shape[1], n_signals))
    for codes, cardinality in zip(inputs.codes.T, inputs.cardinalities, strict=True):
        signals += rng.normal(size=(cardinality, n_signals))[codes]
    return signals - signals.mean(axis=0)
