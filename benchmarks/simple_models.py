"""Linear models and nearest neighbours, on the raw columns and on the embedding alone."""

import numpy as np
from harness import error
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN
from latentab.learned.fitting import Fitted
from latentab.learned.folds import NO_FOLD

NEIGHBOURS = 30


def simple_errors(fitted: Fitted, rows: Rows, split: np.ndarray) -> dict[str, float]:
    """Raw columns are standardised or one-hot; the embedding is used as the store holds it."""
    assert rows.target is not None
    folds = np.full(len(rows), NO_FOLD)
    folds[split == TRAIN] = fitted.folds
    train, test = (split == TRAIN) & rows.labelled, split == TEST
    typed, blocks = fitted.model.preprocessor.columns.transform(rows.frame), []
    if typed.numbers.size:
        blocks.append(
            np.nan_to_num(StandardScaler().fit(typed.numbers[train]).transform(typed.numbers))
        )
    if typed.codes.size:
        hot = OneHotEncoder(
            handle_unknown="ignore", max_categories=200, sparse_output=False, dtype=np.float32
        )
        blocks.append(hot.fit(typed.codes[train]).transform(typed.codes))
    assert fitted.model.network is not None
    embedding, _ = fitted.model.network.run(fitted.model.preprocessor.for_encoder(typed), folds)
    classes, errors = bool(rows.target.classes), {}
    for features, x in (("raw", np.hstack(blocks)), ("embedding", embedding)):
        linear = LogisticRegression(max_iter=300) if classes else Ridge()
        neighbours = (KNeighborsClassifier if classes else KNeighborsRegressor)(
            NEIGHBOURS, weights="distance"
        )
        for name, model in (("linear", linear), ("neighbours", neighbours)):
            model.fit(x[train], rows.labels[train])
            found = (
                model.predict_proba(x[test])[:, -rows.target.n_outputs :]
                if classes
                else model.predict(x[test])
            )
            errors[f"{name} on {features}"] = error(rows.target.task, rows.labels[test], found)
    return errors
