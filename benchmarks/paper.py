"""Table 1 of the ReConTab paper: its models and baselines on its tables, with the plain fit."""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from harness import Record, parser_for, run_cases
from paper_figures import FEATURES, MODELS, NETWORKS, TABLES
from tables import load_table

from latentab.config import RunConfig, load_config
from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, VALIDATION, split_rows
from latentab.data.target import Target
from latentab.evaluation.candidates import Candidate
from latentab.evaluation.predictor import Predictor
from latentab.learned.fitting import fit_features
from latentab.learned.folds import NO_FOLD
from latentab.learned.model import FeatureModel
from latentab.models import FINE_TUNED
from latentab.models.base import Boosting
from latentab.models.links import to_predictions
from latentab.models.metrics import choose_metric
from latentab.preprocessing.preprocessor import Preprocessor

MNIST_ROWS = 6000
N_SEEDS = {"arrhythmia": 10, "arcene": 10, "mnist": 1}


def load(
    folder: Path, volkert: Path | None, case: Record, settings: Record
) -> tuple[Rows, np.ndarray, RunConfig]:
    name, seed = case["table"], case["seed"]
    if name != "volkert":
        return load_table(folder, name, seed, settings, MNIST_ROWS if name == "mnist" else None)
    assert volkert is not None
    frame = pl.read_parquet(volkert)
    config = load_config(
        {"data": name, "seed": seed, "target": "class", "task": "multiclass"}, settings
    )
    rows = Rows.of(frame, config, Target.of(frame["class"], config))
    return rows, split_rows(rows, config), config


def measure(folder: Path, volkert: Path | None, case: Record) -> Record:
    method, started = case["method"], time.process_time()
    settings = {"cross_fit.enabled": False, **dict(pair.split("=") for pair in case["set"])}
    rows, split, config = load(
        folder, volkert, case, settings | ({} if method == "tabnet" else {"encoder": method})
    )
    target, masks = rows.target, [split == code for code in (TRAIN, VALIDATION, TEST)]
    assert target is not None
    train, validation, _ = parts = [rows.where(mask) for mask in masks]
    model, epochs = FeatureModel(Preprocessor.fit(train.frame, config), target, None, None), {}
    if method != "tabnet":
        fitted = fit_features(model.preprocessor, train, validation, config)
        model, epochs["pretraining"] = fitted.model, round(fitted.trace.checks[-1]["epoch"], 1)
    features = model.features(rows.frame)
    given = [(part, features[mask]) for part, mask in zip(parts, masks, strict=True)]
    boosting = Boosting.scaled(config.boosting, given[0][1].raw, target, config.seed)

    candidates, predictions = {}, {}
    if method in ("vime", "tabtransformer"):  # these are judged by their own predictors
        assert model.network is not None
        inputs = model.preprocessor.for_encoder(features.typed)
        every = to_predictions(model.network.run(inputs, np.full(len(rows), NO_FOLD))[1], target)
        predictions[method] = [every[mask] for mask in masks[1:]]
    else:
        candidates[method] = (
            Candidate("tabnet", "raw") if method == "tabnet" else Candidate(FINE_TUNED, "embedding")
        )
    if method == "recontab":
        candidates |= {f"{m} on {f}": Candidate(m, f) for m in case["models"] for f in FEATURES}
    for name, candidate in candidates.items():
        predictor = Predictor.fit(candidate, model, given[0], given[1], config, boosting)
        predictions[name] = [predictor.predictions(each) for _, each in given[1:]]
        if name == method and predictor.model:
            epochs["training"] = predictor.model.n_rounds
    metric = choose_metric(None, target)
    return {
        **{
            key: {
                name: metric.score(parts[i + 1].labels, found[i], parts[i + 1].weights)
                for name, found in predictions.items()
            }
            for i, key in enumerate(("validation", "test"))
        },
        "epochs": epochs,
        "seconds": round(time.process_time() - started, 1),
    }


def add_data_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(tables=TABLES)
    parser.add_argument("data", type=Path, help="a folder with catalogue.tsv and its tables")
    parser.add_argument(
        "--volkert", type=Path, help="OpenML 41166 as Parquet, with its 'class' column"
    )


def chosen_tables(options: argparse.Namespace) -> list[str]:
    return [table for table in options.tables if table != "volkert" or options.volkert]


def main() -> None:
    parser = parser_for(__doc__, [], "paper.jsonl")
    add_data_options(parser)
    parser.add_argument("--methods", nargs="+", default=NETWORKS[::-1])
    parser.add_argument("--models", nargs="*", default=list(MODELS))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    cases = [
        {"table": table, "seed": seed, "method": method, "set": options.set}
        | ({"models": options.models} if method == "recontab" else {})
        for table in chosen_tables(options)
        for seed in options.seeds or range(N_SEEDS.get(table, 3))
        for method in options.methods
    ]
    run_cases(partial(measure, options.data, options.volkert), cases, options.out, options.jobs)


if __name__ == "__main__":
    main()
