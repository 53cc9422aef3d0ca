"""How many epochs a warm start saves on a later slice of Rossmann."""

from dataclasses import replace
from datetime import date
from functools import cache, partial
from pathlib import Path

import numpy as np
from harness import Record, parser_for, run_cases
from tables import load_example

from latentab.config import RunConfig, load_config
from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, VALIDATION, split_rows
from latentab.learned.fitting import Aids, fit_features
from latentab.learned.folds import NO_FOLD
from latentab.learned.model import FeatureModel
from latentab.learned.warm_start import WarmStart, lookups_of
from latentab.models.links import to_predictions
from latentab.models.metrics import METRICS

CUT = date(2014, 7, 1)
SETTINGS = {"pretrain.width": 256, "split.max_train_rows": 50_000, "split.validation": 0.05}
EPOCHS, STARTS = (1, 2, 4, 8), ("cold", "lookups", "version")


def fit(rows: Rows, config: RunConfig, aids: Aids) -> tuple[FeatureModel, Rows]:
    split = split_rows(rows, config)
    train, validation, test = (rows.where(split == code) for code in (TRAIN, VALIDATION, TEST))
    return fit_features(aids.prepare(train, config), train, validation, config, aids).model, test


@cache
def earlier(data: Path, seed: int) -> tuple[WarmStart, Rows, RunConfig]:
    """What the months before the cut have taught, and the rows after it."""
    rows, _, config = load_example("rossmann", data, {"seed": seed, **SETTINGS})
    before = (rows.frame["Date"] < CUT).to_numpy()
    model, _ = fit(rows.where(before), config, Aids())
    lookups = lookups_of(model, [0])
    return WarmStart(lookups, dict.fromkeys(lookups, "earlier"), model), rows.where(~before), config


def measure(data: Path, case: Record) -> Record:
    whole, later, config = earlier(data, case["seed"])
    start = {"cold": None, "lookups": replace(whole, whole=None), "version": whole}[case["start"]]
    config = load_config(config.model_dump(), {"pretrain.epochs": case["epochs"]})
    model, test = fit(later, config, Aids(warm_start=start))
    assert model.network is not None
    assert model.target is not None
    _, margins = model.network.run(
        model.preprocessor.columns.transform(test.frame), np.full(len(test), NO_FOLD)
    )
    return {
        "mape": METRICS["mape"].score(
            test.labels, to_predictions(margins, model.target), test.weights
        )
    }


def main() -> None:
    parser = parser_for(__doc__, [0, 1, 2], "warm_start.jsonl")
    parser.add_argument("data", type=Path, help="a folder with rossmann.parquet")
    options = parser.parse_args()
    cases = [
        {"seed": seed, "start": start, "epochs": n}
        for seed in options.seeds
        for start in STARTS
        for n in EPOCHS
    ]
    run_cases(partial(measure, options.data / "rossmann.parquet"), cases, options.out, options.jobs)


if __name__ == "__main__":
    main()
