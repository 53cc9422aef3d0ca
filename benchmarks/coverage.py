"""How often the 95% intervals hold the true value, on simulated test rows.

No model is fitted. Two equally good models predict a known signal plus errors of their own, so
their true difference is 0, and their true score comes from one very large sample.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from harness import RESULTS, Record, read_results, run_cases
from pages import markdown

from latentab.data.rows import Rows
from latentab.data.target import Target
from latentab.evaluation.intervals import metric_interval, paired_bootstrap
from latentab.models.metrics import METRICS


@dataclass(frozen=True)
class Design:
    """One row for each entity and date. The shares are of the variance of every random term."""

    n_entities: int
    n_dates: int = 1
    entity_share: float = 0.0
    date_share: float = 0.0
    n_copies: int = 1
    weight_sigma: float = 0.0
    """The weights are log-normal with this sigma."""


DESIGNS = {
    "rows": Design(400),
    "repeated rows": Design(200, n_copies=3),
    "weights, sigma 1": Design(400, weight_sigma=1),
    "weights, sigma 2": Design(400, weight_sigma=2),
    "weights, sigma 3": Design(400, weight_sigma=3),
    "2 dates": Design(400, 2, entity_share=0.7),
    "4 dates": Design(200, 4, entity_share=0.7),
    "6 dates that differ": Design(150, 6, entity_share=0.5, date_share=0.1),
    "36 dates that differ": Design(40, 36, entity_share=0.5, date_share=0.1),
}


def simulate(design: Design, metric: str, seed: int) -> tuple[Rows, np.ndarray, np.ndarray]:
    """Return test rows, and the two models' predictions for them."""
    rng, n_rows = np.random.default_rng(seed), design.n_entities * design.n_dates
    row = np.arange(n_rows).repeat(design.n_copies)
    entity, date = np.divmod(row, design.n_dates)

    def term() -> np.ndarray:
        own_share = 1 - design.entity_share - design.date_share
        parts = (entity, design.entity_share), (date, design.date_share), (row, own_share)
        return sum(rng.normal(0, share**0.5, codes.max() + 1)[codes] for codes, share in parts)

    signal, noise, first, second = (term() for _ in range(4))
    labels, target = signal + noise, Target("y", "regression")
    if metric == "auroc":
        labels, target = (labels > 1).astype(float), Target("y", "binary", (0, 1))
    weights = rng.lognormal(0, design.weight_sigma, len(row))
    rows = Rows(pl.DataFrame({"y": labels}), target, labels, weights, None, None)
    if design.n_dates > 1:
        rows = replace(rows, times=date.astype(float), entities=entity)
    if design.n_copies > 1:
        rows = replace(rows, copies=row)
    return rows, (signal + first / 2)[:, None], (signal + second / 2)[:, None]


@cache
def true_score(metric: str) -> float:
    """Every design has the same one, since its terms all have a variance of 1."""
    rows, predictions, _ = simulate(Design(2_000_000), metric, seed=0)
    return METRICS[metric].score(rows.labels, predictions, rows.weights)


def measure(case: Record) -> Record:
    metric, truth = METRICS[case["metric"]], true_score(case["metric"])
    gain_covered, score_covered, false_gains, widths = [], [], 0, []
    for seed in range(1, case["runs"] + 1):
        rows, first, second = simulate(DESIGNS[case["design"]], metric.name, seed)
        half_width = paired_bootstrap(metric, rows, first, second, case["resamples"], seed)
        score = metric_interval(metric, rows, first, case["resamples"], seed)
        if half_width is None or score.low is None:
            continue
        gain = score.value - metric.score(rows.labels, second, rows.weights)
        gain_covered.append(abs(gain) <= half_width)
        score_covered.append(score.low <= truth <= score.high)
        false_gains += bool(metric.sign * gain > half_width)
        widths.append(half_width)
    return {
        "with_interval": len(widths),
        "gain_coverage": float(np.mean(gain_covered)),
        "score_coverage": float(np.mean(score_covered)),
        "false_gains": false_gains,
        "median_half_width": float(np.median(widths)),
    }


def results_table(results: list[Record]) -> str:
    header = ["design", "metric", "runs with an interval", "lift covered, %", "score covered, %"]
    lines = (
        [
            found["case"]["design"],
            METRICS[found["case"]["metric"]].title,
            f"{found['with_interval']:,} of {found['case']['runs']:,}",
            100 * found["gain_coverage"],
            100 * found["score_coverage"],
        ]
        for found in results
    )
    return markdown(header, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="for each design and metric")
    parser.add_argument("--resamples", type=int, default=200)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--out", type=Path, default=RESULTS / "coverage.jsonl")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    cases = [
        {"design": design, "metric": metric, "runs": options.runs, "resamples": options.resamples}
        for design in options.designs
        for metric in ("auroc", "rmse")
    ]
    run_cases(measure, cases, options.out, options.jobs)
    print(results_table(read_results(options.out)))


if __name__ == "__main__":
    main()
