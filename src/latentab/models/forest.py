"""scikit-learn's random forest, kept as the arrays of its nodes. Categories enter as codes."""

from typing import Self

import numpy as np

from latentab.data.target import Target
from latentab.models.base import ArrayModel, Boosting, Matrix, Sample, keywords_of
from latentab.models.links import votes_to_margins
from latentab.models.threads import thread_count

_N_TREES = 100
# The first bounds the time to fit. The second sets the least leaf size, to bound the size on disk.
_MAX_ROWS_A_TREE, _MAX_LEAF_VALUES = 100_000, 50_000


class RandomForest(ArrayModel):
    fixed_parameters = frozenset({"monotonic_cst", "warm_start"})
    rounds_parameter = "n_estimators"

    @classmethod
    def parameter_names(cls) -> dict[str, str]:
        from sklearn.ensemble import RandomForestClassifier

        return keywords_of(RandomForestClassifier)

    @classmethod
    def fit(
        cls, train: Sample, validation: Sample | None, target: Target, boosting: Boosting
    ) -> Self:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        n_rows, n_features = train.matrix.values.shape
        n_drawn = min(n_rows, _MAX_ROWS_A_TREE)
        root = round(n_features**0.5)
        forest = (RandomForestClassifier if target.classes else RandomForestRegressor)(
            min(_N_TREES, boosting.max_rounds),
            max_features=root if target.classes else min(max(2 * root, 8), n_features),
            max_samples=n_drawn if boosting.own.get("bootstrap", True) else None,
            min_samples_leaf=max(n_drawn * target.n_outputs // _MAX_LEAF_VALUES, 2),
            n_jobs=thread_count(),
            random_state=boosting.seed,
        )
        forest.set_params(**boosting.own).fit(train.matrix.values, train.labels, train.unit_weights)
        trees = [estimator.tree_ for estimator in forest.estimators_]

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        values = joined("value")[:, 0]
        if target.classes:
            values = (values @ np.eye(len(target.classes))[forest.classes_.astype(int)]).astype(
                np.float32
            )
        return cls(
            roots=np.cumsum([0, *(tree.node_count for tree in trees[:-1])]),
            children=np.column_stack([joined("children_left"), joined("children_right")]).astype(
                np.int32
            ),
            features=joined("feature").astype(np.int32),
            thresholds=joined("threshold"),
            missing_left=joined("missing_go_to_left").astype(bool),
            values=values,
            n_rounds=len(trees),
        )

    def margins(self, matrix: Matrix) -> np.ndarray:
        roots, values = self.arrays["roots"], self.arrays["values"]
        total = np.zeros((len(matrix.values), values.shape[1]))
        for root in roots:
            total += values[self._leaves(matrix.values, root)]
        mean = total / len(roots)
        return mean if values.shape[1] == 1 else votes_to_margins(mean, len(roots))

    def _leaves(self, x: np.ndarray, root: int) -> np.ndarray:
        """Return each row's leaf in one tree. scikit-learn marks a leaf by a negative feature."""
        arrays, nodes, moving = self.arrays, np.full(len(x), root), np.arange(len(x))
        while len(moving := moving[arrays["features"][nodes[moving]] >= 0]):
            here = nodes[moving]
            cells = x[moving, arrays["features"][here]]
            right = np.where(
                np.isnan(cells), ~arrays["missing_left"][here], cells > arrays["thresholds"][here]
            )
            nodes[moving] = root + arrays["children"][here, right.astype(np.intp)]
        return nodes
