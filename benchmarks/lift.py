"""The lift benchmark: a default run's learning steps on each table and seed, and every
candidate's test error. It resumes where it stopped; report.py makes the tables."""

import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import (
    DEVELOPMENT_SEED,
    QUICK_TABLES,
    REPORTED_SEEDS,
    Record,
    error,
    parser_for,
    read_results,
    run_cases,
)
from report import headline
from simple_models import simple_errors
from tables import load_table

from latentab.data.split import VALIDATION
from latentab.evaluation.candidates import Candidate
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.evaluation.intervals import paired_bootstrap
from latentab.evaluation.verdict import measure_lift


def measure(folder: Path, case: Record) -> Record:
    settings = dict(pair.split("=") for pair in case["set"])
    rows, split, config = load_table(folder, case["table"], case["seed"], settings)
    assert rows.target is not None
    hidden = np.random.default_rng(config.seed).random(len(rows)) >= case["labels"]
    rows = replace(rows, labels=np.where(hidden & (split <= VALIDATION), np.nan, rows.labels))
    started = time.process_time()
    fitted, comparison = fit_and_compare(rows, split, config)
    lift = measure_lift(comparison, rows, config)
    seconds = time.process_time() - started

    test, champion = comparison.test_rows, comparison.champion
    baseline = comparison.leader(lambda candidate: candidate == Candidate("lightgbm", "raw"))
    predictions = champion.test_predictions, baseline.test_predictions
    return {
        "seconds": round(seconds, 1),
        "errors": {
            _name(trial.predictor.candidate): error(
                rows.target.task, test.labels, trial.test_predictions
            )
            for trial in comparison.trials
        }
        | simple_errors(fitted, rows, split),
        "champion": _name(champion.predictor.candidate),
        "champion_half_width": paired_bootstrap(
            comparison.metric, test, *predictions, 1000, config.seed
        ),
        "lift": asdict(lift),
        "verdict": lift.verdict,
    }


def _name(candidate: Candidate) -> str:
    return f"{candidate.model} on {candidate.features}"


def main() -> None:
    parser = parser_for(__doc__, REPORTED_SEEDS, "lift.jsonl")
    parser.add_argument("data", type=Path, help="a folder with catalogue.tsv and its tables")
    parser.add_argument("--quick", action="store_true", help="four tables, one development seed")
    parser.add_argument("--labels", nargs="+", type=float, default=[1.0], help="the shares to keep")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if options.quick:
        options.tables, options.seeds = QUICK_TABLES, [DEVELOPMENT_SEED]
        if options.out == parser.get_default("out"):
            parser.error("--quick needs an --out of its own, apart from the reported results")
    cases = [
        {"table": table, "seed": seed, "labels": labels, "set": options.set}
        for seed in options.seeds
        for labels in options.labels
        for table in options.tables
    ]
    run_cases(partial(measure, options.data), cases, options.out, options.jobs)
    runs = [run for run in read_results(options.out) if run["case"] in cases]
    print(headline(runs))


if __name__ == "__main__":
    main()
