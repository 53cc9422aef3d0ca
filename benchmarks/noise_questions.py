"""How often a backtest claims a gain on a question that cannot be predicted."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from harness import RESULTS, Record, run_cases

from latentab.config import load_config
from latentab.pipeline.state.work import scratch_work
from latentab.pipeline.steps.backtest import conclude_backtest, plan_periods, score_period
from latentab.pipeline.steps.snapshot import take_snapshot

LABELS = ("count(*) = 0", "sum(amount)", "avg(amount)", "max(amount) >= 2")
N_ENTITIES, N_WEEKS, DAY = 100, 10, 86_400_000_000
# Training is shortened. The columns, the splits, the choice of model and the interval are not.
SETTINGS = {"pretrain.width": 64, "pretrain.epochs": 2, "cross_fit.folds": 2, "models": "lightgbm"}


def noise_log(seed: int) -> pl.DataFrame:
    """All entities are alike, and no week tells of the next. In half of the logs, weeks differ."""
    rng = np.random.default_rng(seed)
    rates, sizes = rng.lognormal(0, 0.3 * (seed // len(LABELS) % 2), (2, N_WEEKS))
    weeks = np.repeat(np.arange(N_WEEKS), rng.poisson(N_ENTITIES * rates))
    days = 19_723 + 7 * (weeks + rng.random(len(weeks)))  # from a Monday
    events = {
        "who": rng.integers(N_ENTITIES, size=len(weeks)),
        "time": pl.Series((days * DAY).astype(int), dtype=pl.Datetime),
        "amount": rng.gamma(2, sizes[weeks]),
    }
    return pl.DataFrame(events)


def measure(case: Record) -> Record:
    with TemporaryDirectory() as scratch, scratch_work(Path(scratch, "home"), "noise") as work:
        noise_log(seed := case["seed"]).write_parquet(path := Path(scratch, "noise.parquet"))
        question = {"id": "who", "time": "time", "label": case["label"], "horizon": "7d"}
        config = load_config({"data": str(path), "seed": seed, **question}, SETTINGS)
        periods = plan_periods(snapshot := take_snapshot(work, config), config, 4)
        scored = [score_period(snapshot, config, period, None) for period in periods]
        result = conclude_backtest(snapshot, config, periods, scored)
    return {key: result[key] for key in ("verdict", "score", "gain")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--out", type=Path, default=RESULTS / "noise_questions.jsonl")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    cases = [{"seed": n, "label": LABELS[n % len(LABELS)]} for n in range(options.runs)]
    run_cases(measure, cases, options.out, options.jobs)


if __name__ == "__main__":
    main()
