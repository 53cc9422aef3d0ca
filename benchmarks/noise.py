"""How often a run claims a lift when the target is pure noise."""

import argparse
import os
from pathlib import Path

import numpy as np
import polars as pl
from harness import RESULTS, Record, run_cases

from latentab.config import load_config
from latentab.data.rows import Rows
from latentab.data.split import split_rows
from latentab.data.target import Target
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.evaluation.verdict import measure_lift
from latentab.preprocessing.repeats import mark_copies

# Design → distinct rows, and settings. Below 1,000 rows a run cross-validates, which costs eleven
# times as much. A design's seeds follow from its position, so new ones go at the end.
DESIGNS = {
    "rows": (1000, {}),
    "groups": (1000, {"group": "unit"}),
    "time": (1000, {"time": "unit"}),
    "rare": (1000, {}),
    "small": (200, {}),
    "repeated": (1000, {}),
    "weights": (1000, {"weight": "weight"}),
    "snapshots": (1350, {"id": "customer", "time": "day", "label_delay": "28d"}),
}
N_CUSTOMERS = 150
# Training the networks is nearly all of a run's cost. The splits, the other models, the choice
# among them and the interval keep their defaults.
NETWORKS = {"small": {"pretrain.width": 64, "pretrain.epochs": 15}, "default": {}}


def noise_table(design: str, seed: int) -> pl.DataFrame:
    """Five features that tell nothing of ``y``, which is numeric for odd seeds and else binary."""
    n_rows, rng = DESIGNS[design][0], np.random.default_rng(seed)
    unit = np.arange(n_rows) // 10
    noise = rng.normal(size=n_rows)
    if design in ("groups", "time"):
        noise += rng.normal(size=n_rows)[unit]  # rows of one group or day share half their noise
    period, customer = np.divmod(np.arange(n_rows), N_CUSTOMERS)
    if design == "snapshots":
        noise += rng.normal(size=n_rows)[customer]  # and so do the rows of one customer
    target = noise if seed % 2 else noise > 0
    if design == "rare":
        target = noise > np.quantile(noise, 0.985)  # three positive test rows
    frame = pl.DataFrame(rng.normal(size=(n_rows, 4))).with_columns(
        code=pl.Series(rng.integers(0, 30, n_rows)).cast(pl.String), y=target
    )
    if design in ("groups", "time"):
        return frame.with_columns(unit=unit)
    if design == "repeated":
        return frame[rng.permutation(3 * n_rows) // 3]
    if design == "weights":
        return frame.with_columns(weight=rng.lognormal(0, rng.uniform(1, 3), n_rows))
    if design == "snapshots":  # nine dates: the newest has no labels, and two more are test dates
        return frame.with_columns(
            customer=customer,
            day=pl.Series(19_000 + 28 * period).cast(pl.Date),
            y=pl.when(pl.Series(period < period.max())).then("y"),
        )
    return frame


def measure(case: Record) -> Record:
    frame, settings = noise_table(case["design"], case["seed"]), DESIGNS[case["design"]][1]
    roles = {"data": "noise", "target": "y", "seed": case["seed"], **settings}
    config = load_config(roles, NETWORKS[case["networks"]])
    rows, _ = mark_copies(Rows.of(frame, config, Target.infer(frame["y"])), config)
    _, comparison = fit_and_compare(rows, split_rows(rows, config), config)
    lift = measure_lift(comparison, rows, config)
    return {"verdict": lift.verdict, "lift": lift.value, "low": lift.low, "high": lift.high}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40, help="for each design")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--networks", choices=NETWORKS, default="small")
    parser.add_argument("--first-run", type=int, default=0, help="use 500 or more for development")
    parser.add_argument("--out", type=Path, default=RESULTS / "noise.jsonl")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    first = {design: 1000 * i + options.first_run for i, design in enumerate(DESIGNS)}
    cases = [
        {"design": design, "seed": first[design] + run, "networks": options.networks}
        for design in options.designs
        for run in range(options.runs)
    ]
    run_cases(measure, cases, options.out, options.jobs)


if __name__ == "__main__":
    main()
