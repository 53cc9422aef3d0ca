"""Nearest neighbours, weighted by distance. The model is its training rows."""

from typing import Self

import numpy as np

from latentab.data.target import Target
from latentab.models.base import ArrayModel, Boosting, Matrix, Sample
from latentab.models.dense import fit_dense, to_dense
from latentab.models.links import votes_to_margins
from latentab.models.metrics import training_loss

_COUNTS = (5, 10, 30, 100)


class Neighbours(ArrayModel):
    @classmethod
    def parameter_names(cls) -> dict[str, str]:
        return {"n_neighbors": "n_neighbors"}

    @classmethod
    def fit(
        cls, train: Sample, validation: Sample | None, target: Target, boosting: Boosting
    ) -> Self:
        if validation is None or boosting.own:
            return cls._of(train, target, boosting.own.get("n_neighbors", _COUNTS[1]))
        widest = cls._of(train, target, _COUNTS[-1])
        distances, rows = widest._nearest(validation.matrix)
        count = min(
            _COUNTS,
            key=lambda k: training_loss(
                widest._vote(distances[:, :k], rows[:, :k]), validation, target
            ),
        )
        return cls._of(train, target, count)

    def refit(self, train: Sample, target: Target, boosting: Boosting) -> Self:
        return self._of(train, target, int(self.arrays["count"]))

    def margins(self, matrix: Matrix) -> np.ndarray:
        return self._vote(*self._nearest(matrix))

    @classmethod
    def _of(cls, train: Sample, target: Target, count: int) -> Self:
        return cls(
            **fit_dense(train.matrix),
            rows=train.matrix.values,
            labels=train.labels,
            weights=train.unit_weights,
            n_classes=len(target.classes),
            count=count,
        )

    def _nearest(self, matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
        known = to_dense(Matrix(self.arrays["rows"], matrix.n_categories), self.arrays)
        count = min(int(self.arrays["count"]), len(known))
        if not len(matrix.values):
            return np.empty((0, count)), np.empty((0, count), int)
        from sklearn.neighbors import NearestNeighbors

        index = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(known)
        return index.kneighbors(to_dense(matrix, self.arrays))

    def _vote(self, distances: np.ndarray, rows: np.ndarray) -> np.ndarray:
        # The second term keeps one identical row from silencing all the others.
        nearness = 1 / (distances + 0.1 * distances[:, -1:] + 1e-3)
        votes, labels = nearness * self.arrays["weights"][rows], self.arrays["labels"][rows]
        votes /= votes.sum(axis=1, keepdims=True)
        if not (n_classes := int(self.arrays["n_classes"])):
            return (votes * labels).sum(axis=1, keepdims=True)
        shares = np.column_stack([(votes * (labels == c)).sum(axis=1) for c in range(n_classes)])
        return votes_to_margins(shares, rows.shape[1])
