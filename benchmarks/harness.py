"""What the benchmarks share: the list of tables, the measure of error, and resumable runs.

The peers' environment imports this too, so it needs only numpy and scikit-learn.
"""

import argparse
import csv
import json
import multiprocessing
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

TABLES = (
    "adult",
    "amazon",
    "bank",
    "bike",
    "blastchar",
    "california",
    "employee_salaries",
    "higgs_small",
    "phoneme",
    "pol",
    "shoppers",
)
# In both suites, but outside their medians, which the targets state for the tables above.
MULTICLASS_TABLE = "costa_rica"
SMALL_ROWS = 4000
QUICK_TABLES = ("blastchar", "employee_salaries", "phoneme", "shoppers")
REPORTED_SEEDS = (0, 1, 2)
# Defaults are chosen on seeds from here up, never on the reported ones.
DEVELOPMENT_SEED = 100
RESULTS = Path(__file__).parent / "results"

Record = dict[str, Any]


def parser_for(description: str | None, seeds: Iterable[int], out: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--seeds", nargs="+", type=int, default=list(seeds))
    parser.add_argument("--out", type=Path, default=RESULTS / out)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="each on one thread")
    return parser


def read_catalogue(folder: Path) -> dict[str, dict[str, str]]:
    with (folder / "catalogue.tsv").open(encoding="utf-8") as file:
        return {row["name"]: row for row in csv.DictReader(file, delimiter="\t")}


def error(task: str, labels: np.ndarray, predictions: np.ndarray) -> float:
    """1 − AUROC, log loss for many classes, or RMSE."""
    if task == "binary":
        return float(1 - roc_auc_score(labels, predictions.ravel()))
    if task == "multiclass":
        return float(-np.log(predictions[np.arange(len(labels)), labels.astype(int)]).mean())
    return float(np.sqrt(np.mean((labels - predictions.ravel()) ** 2)))


def read_results(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run_cases(
    measure: Callable[[Record], Record], cases: list[Record], out: Path, jobs: int
) -> None:
    """Measure the cases that ``out`` lacks, and append each result as it comes."""
    done = [record["case"] for record in read_results(out)]
    waiting = [case for case in cases if case not in done]
    out.parent.mkdir(parents=True, exist_ok=True)
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["POLARS_MAX_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        calls = ((measure, case) for case in waiting)
        for count, record in enumerate(pool.imap_unordered(_call, calls), 1):
            with out.open("a") as file:
                file.write(json.dumps(record) + "\n")
            print(f"{count}/{len(waiting)}", record["case"], flush=True)


def _call(call: tuple[Callable[[Record], Record], Record]) -> Record:
    measure, case = call
    return {"case": case, **measure(case)}
