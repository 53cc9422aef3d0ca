"""What each part of the ``auto`` encoder pays: its networks alone, on development seeds."""

import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import DEVELOPMENT_SEED, Record, error, parser_for, run_cases
from tables import load_table

from latentab.data.split import TRAIN, VALIDATION
from latentab.learned.folds import NO_FOLD, plan_folds
from latentab.learned.network import Network
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.lightgbm_model import LightGBM
from latentab.models.links import to_predictions
from latentab.preprocessing.columns import Columns

BASELINE = "lightgbm"
VARIANTS = (
    "",
    "bins=0",
    "frequency_scale=0",
    "max_exact_values=0",
    "max_crosses=0",
    "muon=false",
    "reconstruction=1",
)


def measure(folder: Path, case: Record) -> Record:
    pairs = [pair.split("=") for pair in case["variant"].split(",") if "=" in pair]
    settings = {key if "." in key else f"pretrain.{key}": value for key, value in pairs}
    rows, split, config = load_table(folder, case["table"], case["seed"], settings)
    assert rows.target is not None
    train, validation, held_out = split == TRAIN, split == VALIDATION, split != TRAIN
    typed = Columns.fit(rows.frame.filter(train), config).transform(rows.frame)
    started = time.process_time()
    if case["variant"] == BASELINE:
        every = Sample(Matrix.raw(typed), rows.labels, rows.weights)
        boosting = Boosting.scaled(config.boosting, every.matrix[train], rows.target, config.seed)
        trees = LightGBM.fit(every[train], every[validation], rows.target, boosting)
        margins = trees.margins(every.matrix[held_out])
    else:
        parts = [(rows.where(mask), typed[mask]) for mask in (train, validation)]
        network, _ = Network.fit(parts[0], parts[1], plan_folds(parts[0][0], config), config)
        _, margins = network.run(typed[held_out], np.full(held_out.sum(), NO_FOLD))
    found = error(rows.target.task, rows.labels[held_out], to_predictions(margins, rows.target))
    return {"error": found, "seconds": round(time.process_time() - started, 1)}


def main() -> None:
    parser = parser_for(__doc__, [DEVELOPMENT_SEED], "ablation.jsonl")
    parser.add_argument("data", type=Path, help="a folder with catalogue.tsv and its tables")
    parser.add_argument("--variants", nargs="+", default=VARIANTS, metavar="KEY=VALUE,...")
    options = parser.parse_args()
    cases = [
        {"variant": variant, "table": table, "seed": seed}
        for variant in (BASELINE, *options.variants)
        for seed in options.seeds
        for table in options.tables
    ]
    run_cases(partial(measure, options.data), cases, options.out, options.jobs)


if __name__ == "__main__":
    main()
