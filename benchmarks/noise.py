"""How often a run claims a lift when the target is pure noise."""

import argparse
import os

import numpy as np
import polars as pl
from harness import RESULTS, Record, run_cases

from latentab.config import load_config
from latentab.data.rows import Rows
from latentab.data.split import split_rows
from latentab.data.target import Target
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.evaluation.verdict import measure_lift

# Design → rows, and settings. Below 1,000 rows a run cross-validates, at eleven times the cost.
DESIGNS = {
    "rows": (1000, {}),
    "groups": (1000, {"group": "unit"}),
    "time": (1000, {"time": "unit"}),
    "rare": (1000, {}),
    "small": (200, {}),
}


def measure(case: Record) -> Record:
    (n_rows, settings), rng = DESIGNS[case["design"]], np.random.default_rng(case["seed"])
    unit = np.arange(n_rows) // 10
    noise = rng.normal(size=n_rows)
    if settings:
        noise += rng.normal(size=n_rows)[unit]  # rows of one group or day share half their noise
    target = noise if case["seed"] % 2 else noise > 0
    if case["design"] == "rare":
        target = noise > np.quantile(noise, 0.985)  # three positive test rows
    frame = pl.DataFrame(rng.normal(size=(n_rows, 4))).with_columns(
        code=pl.Series(rng.integers(0, 30, n_rows)).cast(pl.String),
        y=target,
        **({"unit": unit} if settings else {}),
    )
    config = load_config({"data": "noise", "target": "y", "seed": case["seed"], **settings})
    rows = Rows.of(frame, config, Target.infer(frame["y"]))
    _, comparison = fit_and_compare(rows, split_rows(rows, config), config)
    return {"verdict": measure_lift(comparison, rows, config).verdict}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30, help="for each design; half for small")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    cases = [
        {"design": design, "seed": 1000 * position + run}
        for position, design in enumerate(DESIGNS)
        for run in range(options.runs // (2 if design == "small" else 1))
    ]
    run_cases(measure, cases, RESULTS / "noise.jsonl", options.jobs)


if __name__ == "__main__":
    main()
