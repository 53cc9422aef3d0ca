"""Guo and Berkhahn's comparison on Rossmann: models on integer codes and on entity embeddings."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import Record, parser_for, run_cases
from tables import load_example

from latentab.data.split import TEST, TRAIN, UNUSED, VALIDATION, split_rows
from latentab.encoders.inputs import FIRST_LEVEL, Inputs
from latentab.evaluation.candidates import Candidate
from latentab.evaluation.predictor import Predictor
from latentab.learned.fitting import Choices, fit_features
from latentab.learned.folds import NO_FOLD
from latentab.models import FINE_TUNED
from latentab.models.base import Boosting
from latentab.models.links import to_predictions
from latentab.models.metrics import METRICS
from latentab.preprocessing.columns import Columns
from latentab.preprocessing.preprocessor import Preprocessor

SAVED, N_NETWORKS = Path(tempfile.gettempdir(), "latentab-rossmann"), 5
# "codes" are the categories as plain integers, as in their baseline; "raw" has native categories.
CANDIDATES = {
    "rossmann": (
        *(
            f"{model} on {x}"
            for model in ("knn", "random-forest", "xgboost")
            for x in ("codes", "embedding")
        ),
        "lightgbm on raw",
        "lightgbm on embedding",
        f"{FINE_TUNED} on embedding",
    ),
    "rossmann-dates": (
        "lightgbm on raw",
        "lightgbm on raw+embedding",
        f"{FINE_TUNED} on embedding",
    ),
    "rossmann-lags": ("lightgbm on raw", "lightgbm on raw+embedding"),
}


def as_integers(typed: Inputs, columns: Columns) -> Inputs:
    """Each category as its rank in sorted order, with numbers sorted as numbers."""
    ranks = []
    for column, codes in zip(columns.categories, typed.codes.T, strict=True):
        ordered = sorted(column.levels, key=lambda level: (len(level), level))
        by_code = np.array(
            [np.nan] * FIRST_LEVEL + [ordered.index(level) for level in column.levels]
        )
        ranks.append(by_code[codes])
    return replace(
        typed,
        numbers=np.column_stack([typed.numbers, *ranks]).astype(np.float32),
        codes=typed.codes[:, :0],
    )


def without_a_gap(split: np.ndarray, n_train: int) -> np.ndarray:
    """They sample their training rows from all that precede the test rows, and validate on none.

    Here 10,000 others stop XGBoost's rounds. The networks make no use of them.
    """
    earlier = np.random.default_rng(0).permutation(np.flatnonzero(split != TEST))
    split = np.where(split == TEST, TEST, UNUSED)
    split[earlier[:n_train]], split[earlier[n_train : n_train + 10_000]] = TRAIN, VALIDATION
    return split


def averaged(data: Path, case: Record) -> Record:
    """Score the mean of the recipe's networks."""
    rows, _, config = load_example("rossmann", data, {})
    test = rows.where(split_rows(rows, config) == TEST)
    mean = np.mean([np.load(SAVED / f"{n}.npy") for n in range(case["networks"])], axis=0)
    scores = {m: METRICS[m].score(test.labels, mean, test.weights) for m in ("mape", "rmspe")}
    return {f"test_{metric}": {"network": score} for metric, score in scores.items()}


def measure(data: Path, case: Record) -> Record:
    started, pairs = time.process_time(), (pair.split("=") for pair in case["set"])
    settings = {key: None if value == "null" else value for key, value in pairs}
    rows, _, config = load_example(case["example"], data, {"seed": case["seed"], **settings})
    if share := case.get("share"):
        rows = rows.where(rows.times <= np.quantile(rows.times, share))
    split, target = split_rows(rows, config), rows.target
    if case.get("recipe"):
        split = without_a_gap(split, config.split.max_train_rows)
    assert target is not None
    parts = [rows.where(split == code) for code in (TRAIN, VALIDATION, TEST)]
    seeded = config.model_copy(update={"seed": case.get("network", config.seed)})
    fitted = fit_features(Preprocessor.fit(parts[0].frame, config), parts[0], parts[1], seeded)
    if config.refit:  # unlike a run's refit, it leaves out the test rows, which then still score it
        both = rows.where(np.isin(split, (TRAIN, VALIDATION)))
        kept = Choices(fitted.trace.kept, fitted.model.scorer)
        fitted = fit_features(Preprocessor.fit(both.frame, config), both, kept, config)
    model = fitted.model
    assert model.network is not None
    features = [model.features(part.frame) for part in parts]
    coded = [
        replace(each, typed=as_integers(each.typed, model.preprocessor.columns))
        for each in features
    ]
    boosting = Boosting.scaled(config.boosting, features[0].raw, target, config.seed)
    margins = (
        model.network.run(each.typed, np.full(len(each.typed), NO_FOLD))[1] for each in features[1:]
    )
    predictions = {"network": [to_predictions(each, target) for each in margins]}
    if case.get("recipe"):
        np.save(SAVED / f"{case['network']}.npy", predictions["network"][1])
    for name in case["candidates"]:
        kind, _, columns = name.partition(" on ")
        given = list(zip(parts, coded if columns == "codes" else features, strict=True))
        candidate = Candidate(kind, columns.replace("codes", "raw"))
        predictor = Predictor.fit(candidate, model, given[0], given[1], config, boosting)
        predictions[name] = [predictor.predictions(each) for _, each in given[1:]]
    return {
        **{
            f"{which}_{metric}": {
                name: METRICS[metric].score(part.labels, found[i], part.weights)
                for name, found in predictions.items()
            }
            for i, (which, part) in enumerate(zip(("validation", "test"), parts[1:], strict=True))
            for metric in ("mape", "rmspe")
        },
        "seconds": round(time.process_time() - started, 1),
    }


def main() -> None:
    parser = parser_for(__doc__, [0], "rossmann.jsonl")
    parser.add_argument("data", type=Path, help="a folder with rossmann.parquet")
    parser.add_argument("--examples", nargs="+", default=list(CANDIDATES))
    options = parser.parse_args()
    SAVED.mkdir(exist_ok=True)

    def case(example: str, *settings: str, others: Sequence[str] = (), **more: object) -> Record:
        return {"example": example, "seed": 0, "set": [*settings], "candidates": [*others], **more}

    theirs, fixed = CANDIDATES["rossmann"][:-1], "pretrain.patience=null"
    cases = [
        case("rossmann", fixed, others=() if n else theirs, recipe=True, network=n)
        for n in range(N_NETWORKS)
    ]
    # Does early stopping cost anything? These leave the last tenth, the test rows above, unseen.
    cases += [
        case("rossmann", "pretrain.width=256", f"split.validation={held}", stopping, share=share)
        for share in (0.7, 0.8, 0.9)
        for held in (0.02, 0.15)
        for stopping in ("pretrain.patience=6", fixed)
    ]
    cases += [case(name, others=CANDIDATES[name]) for name in options.examples]
    data = options.data / "rossmann.parquet"
    run_cases(partial(measure, data), cases, options.out, options.jobs)
    run_cases(partial(averaged, data), [case("rossmann", networks=N_NETWORKS)], options.out, 1)


if __name__ == "__main__":
    main()
