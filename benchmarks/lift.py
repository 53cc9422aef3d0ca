"""The lift benchmark: train as a default run does, and record every candidate's test error.

The main suite has up to 30,000 rows of each table, and the small suite 4,000. The benchmark
resumes where it stopped, and report.py turns its results into the tables of docs/figures.md.
"""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import (
    DEVELOPMENT_SEED,
    MULTICLASS_TABLE,
    QUICK_TABLES,
    REPORTED_SEEDS,
    SMALL_ROWS,
    TABLES,
    Record,
    error,
    parser_for,
    read_catalogue,
    read_results,
    run_cases,
)
from report import headline, verdicts
from simple_models import simple_errors
from tables import MAX_ROWS, load_table

from latentab.data.split import TRAIN, VALIDATION
from latentab.evaluation.candidates import plain_candidates
from latentab.evaluation.comparison import Contest, Trial
from latentab.evaluation.usage import recommend_usage
from latentab.evaluation.verdict import measure_lift
from latentab.learned.fitting import fit_features
from latentab.learned.folds import NO_FOLD
from latentab.preprocessing.preprocessor import Preprocessor

SUITES = {"main": {}, "small": {"rows": SMALL_ROWS}}


def measure(folder: Path, case: Record) -> Record:
    settings = dict(pair.split("=") for pair in case["set"])
    if read_catalogue(folder)[case["table"]]["task"] == "multiclass":
        settings["metric"] = "log_loss"  # the error that is reported
    n_rows = case.get("rows", MAX_ROWS)
    rows, split, config = load_table(folder, case["table"], case["seed"], settings, n_rows)
    assert rows.target is not None
    hidden = np.random.default_rng(config.seed).random(len(rows)) >= case["labels"]
    rows = replace(rows, labels=np.where(hidden & (split <= VALIDATION), np.nan, rows.labels))

    started = time.process_time()
    train, validation = rows.where(split == TRAIN), rows.where(split == VALIDATION)
    fitted = fit_features(Preprocessor.fit(train.frame, config), train, validation, config)
    folds = np.full(len(rows), NO_FOLD)
    folds[split == TRAIN] = fitted.folds
    features = fitted.model.features(rows.frame, folds)
    contest = Contest.of(fitted.model, rows, features, split, config)
    comparison = contest.decide()
    lift, usage = measure_lift(comparison, rows, config), recommend_usage(contest, comparison)
    seconds = time.process_time() - started

    untuned = replace(contest, boosting=replace(contest.boosting, n_settings=1))
    fixed = [untuned.trial(candidate) for candidate in plain_candidates(contest.has_scores)]
    trials = {_name(trial): trial for trial in comparison.trials}
    trials |= {f"fixed {_name(trial)}": trial for trial in fixed}
    task, labels = rows.target.task, comparison.test_rows.labels
    errors = {name: error(task, labels, trial.test_predictions) for name, trial in trials.items()}
    errors["recommended"] = 1 - usage.test if task == "binary" else usage.test
    scorer = fitted.model.scorer
    return {
        "seconds": round(seconds, 1),
        "errors": errors if "rows" in case else errors | simple_errors(fitted, rows, split),
        "champion": _name(comparison.champion),
        "champion_half_width": comparison.margin(comparison.champion, fixed[0]),
        "way": usage.way,
        "categories": scorer and scorer.categories,
        **lift.record(comparison.metric),
    }


def _name(trial: Trial) -> str:
    return f"{trial.predictor.candidate.model} on {trial.predictor.candidate.features}"


def main() -> None:
    parser = parser_for(__doc__, REPORTED_SEEDS, "lift.jsonl")
    parser.set_defaults(tables=[*TABLES, MULTICLASS_TABLE])
    parser.add_argument("data", type=Path, help="a folder with catalogue.tsv and its tables")
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--quick", action="store_true", help="four tables, one development seed")
    parser.add_argument("--labels", nargs="+", type=float, default=[1.0], help="the shares to keep")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if options.quick:
        options.tables, options.seeds = QUICK_TABLES, [DEVELOPMENT_SEED]
        if options.out == parser.get_default("out"):
            parser.error("--quick needs an --out of its own, apart from the reported results")
    # One seed of both suites comes before the next, so that partial results can be read.
    cases = [
        {"table": table, "seed": seed, "labels": labels, "set": options.set, **SUITES[suite]}
        for seed in options.seeds
        for suite in options.suites
        for labels in options.labels
        for table in options.tables
    ]
    run_cases(partial(measure, options.data), cases, options.out, options.jobs)
    runs = [run for run in read_results(options.out) if run["case"] in cases]
    for suite in options.suites:
        own = [run for run in runs if run["case"].get("rows") == SUITES[suite].get("rows")]
        print(f"\nThe {suite} suite\n\n{headline(own)}\n\n{verdicts(own)}")


if __name__ == "__main__":
    main()
