"""How well an embedding predicts a column that its encoder never saw.

Two columns of each table are drawn at random and hidden, one at a time. The same LightGBM predicts
each from the other raw columns, and from the embedding alone.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import Record, error, parser_for, run_cases
from tables import load_table

from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, VALIDATION
from latentab.data.target import Target
from latentab.learned.fitting import fit_features
from latentab.learned.folds import NO_FOLD
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.lightgbm_model import LightGBM
from latentab.models.links import to_predictions
from latentab.preprocessing.preprocessor import Preprocessor

MAX_ROWS, MAX_CLASSES = 6000, 12


def hidden_columns(rows: Rows, preprocessor: Preprocessor, seed: int) -> list[tuple[str, Target]]:
    """Return, in random order, the numbers and the small categories that vary enough."""
    found = []
    for column in preprocessor.columns.columns:
        values = rows.frame[column.name]
        varies = values.value_counts()["count"].max() < 0.9 * len(values) and not values.has_nulls()
        if varies and column.role == "number":
            found.append((column.name, Target.infer(values, "regression")))
        elif varies and 2 <= len(column.levels) <= MAX_CLASSES:
            found.append((column.name, Target.infer(values, "multiclass")))
    return [found[i] for i in np.random.default_rng(seed).permutation(len(found))]


def measure(folder: Path, case: Record) -> Record:
    settings = {"encoder": case["encoder"], "boosting.max_rounds": 1, **case.get("settings", {})}
    rows, split, config = load_table(folder, case["table"], case["seed"], settings, MAX_ROWS)
    options = hidden_columns(rows, Preprocessor.fit(rows.frame, config), case["seed"])
    if case["column"] >= len(options):
        return {}
    name, target = options[case["column"]]
    labels, rows = target.encode(rows.frame[name]), replace(rows, frame=rows.frame.drop(name))
    train, validation = rows.where(split == TRAIN), rows.where(split == VALIDATION)
    fitted = fit_features(Preprocessor.fit(train.frame, config), train, validation, config)
    folds = np.full(len(rows), NO_FOLD)
    folds[split == TRAIN] = fitted.folds
    features = fitted.model.features(rows.frame, folds)
    unbounded = config.boosting.model_copy(update={"max_rounds": 600, "learning_rate": 0.08})
    boosting, errors = Boosting.scaled(unbounded, features.raw, target, config.seed), {}
    for kind, matrix in (("raw", features.raw), ("embedding", Matrix(features.embedding))):
        sample = Sample(matrix, labels, np.ones(len(labels)))
        model = LightGBM.fit(sample[split == TRAIN], sample[split == VALIDATION], target, boosting)
        predictions = to_predictions(model.margins(matrix[split == TEST]), target)
        errors[kind] = _error(target, labels[split == TEST], predictions)
    variances = np.linalg.eigvalsh(np.cov(features.embedding.T))
    shape = {"size": len(variances), "first_component": float(variances[-1] / variances.sum())}
    return {"hidden": name, **errors, **shape}


def _error(target: Target, labels: np.ndarray, predictions: np.ndarray) -> float:
    """RMSE or log loss. A column that the others determine has an AUROC of 1, and so no ratio."""
    if target.task == "binary":
        return error("multiclass", labels, np.hstack([1 - predictions, predictions]))
    return error(target.task, labels, predictions)


def main() -> None:
    parser = parser_for(__doc__, [0], "reuse.jsonl")
    parser.add_argument("data", type=Path, help="the folder with catalogue.tsv and the tables")
    parser.add_argument("--encoders", nargs="+", default=["reusable", "auto"])
    options = parser.parse_args()
    cases = [
        {"table": table, "seed": seed, "encoder": encoder, "column": column}
        for encoder in options.encoders
        for table in options.tables
        for seed in options.seeds
        for column in (0, 1)
    ]
    run_cases(partial(measure, options.data), cases, options.out, options.jobs)


if __name__ == "__main__":
    main()
