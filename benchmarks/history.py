"""History features against an analyst's first hour, on event data sets that are split by time."""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from harness import Record, error, parser_for, run_cases
from history_tables import LARGER, EventSet

from latentab.config import RunConfig, load_config
from latentab.data.rows import Rows
from latentab.data.split import split_rows
from latentab.data.target import Target
from latentab.derived.rows import DerivedRows
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.pipeline.request import derived_afresh
from latentab.pipeline.steps.history import (
    candidates,
    checked_histories,
    fitting_split,
    with_history,
)
from latentab.readers.source import Source


def config_for(events: EventSet, seed: int, settings: dict[str, str]) -> RunConfig:
    """One default history step for each log and key, with the lookups that its columns reach."""
    steps: list[dict[str, Any]] = []
    for path, key in events.logs:
        reached = set(pl.read_parquet_schema(path)) - {key}
        lookups = [
            {"table": str(table), "key": own}
            for table, own, time in events.tables
            if not time and own in reached
        ]
        steps.append({"kind": "history", "table": str(path), "key": key, "lookups": lookups})
    roles = {"target": events.entry["target"], "id": events.entry["key"], "time": "cutoff"}
    metric = "log_loss" if events.entry["task"] == "multiclass" else None
    given = {"data": events.name, **roles, "metric": metric, "seed": seed, "derive": steps}
    return load_config(given, {"split.column": "split", **settings})


def time_candidates(source: Source, target: Target, config: RunConfig) -> Record:
    """Read the logs and make every candidate for every row, which is the work that a peer does."""
    started = time.process_time()
    with TemporaryDirectory() as scratch:
        rows, plan = derived_afresh(config, source, Path(scratch), print)
        codes, n_columns = fitting_split(rows, target, config)[0], 0
        for history in checked_histories(rows, plan, target, config, print):
            features = candidates(history, source, codes, config)
            n_columns += history.columns(history.definition.place(source), features).width
    return {"n_candidates": n_columns, "candidate_seconds": round(time.process_time() - started, 2)}


def measure(data: Path, case: Record) -> Record:
    events, seed = EventSet.open(data, case["table"]), case["seed"]
    labels = events.labels(case["development"])
    config = config_for(events, seed, dict(pair.split("=") for pair in case["set"]))
    source, target = Source.of(labels, events.name), Target.of(labels[str(config.target)], config)
    started = time.process_time()
    with TemporaryDirectory() as scratch:
        plain, plan = derived_afresh(config, source, Path(scratch), print)
        derived = with_history(plain, plan, target, None, config, print)
        table, seconds = derived.members.read(), time.process_time() - started
        DerivedRows.of(derived.derivation, source, derived.inputs, print)
    replay_seconds = time.process_time() - started - seconds
    errors = {
        "source": events.lightgbm_error(labels, seed),
        "first hour": events.lightgbm_error(events.with_first_hour(labels), seed),
        "history": events.lightgbm_error(table, seed),
    }
    if not case["columns_only"]:
        rows = Rows.of(table, config, target)
        comparison = fit_and_compare(rows, split_rows(rows, config), config)[1]
        trials = {"best raw": comparison.best_raw, "champion": comparison.champion}
        test = comparison.test_rows.labels
        errors |= {k: error(target.task, test, t.test_predictions) for k, t in trials.items()}
    return {
        "errors": errors,
        "n_rows": len(labels),
        **time_candidates(source, target, config),
        "columns": derived.derivation.columns,
        "choosing_seconds": round(seconds, 1),
        "replay_seconds": round(replay_seconds, 2),
    }


def main() -> None:
    parser = parser_for(__doc__, [0], "history.jsonl")
    parser.set_defaults(tables=[*LARGER, "berka"])
    parser.add_argument("data", type=Path, help="a folder with catalogue.tsv and its data sets")
    parser.add_argument("--development", action="store_true", help="leave the test rows out")
    parser.add_argument("--columns-only", action="store_true", help="train no encoder")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    shared = {key: getattr(options, key) for key in ("development", "columns_only", "set")}
    cases = [{"table": t, "seed": seed, **shared} for seed in options.seeds for t in options.tables]
    run_cases(partial(measure, options.data), cases, options.out, options.jobs)


if __name__ == "__main__":
    main()
