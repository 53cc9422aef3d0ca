"""What applying a model costs, and how closely a run keeps to a time budget."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from harness import Record
from timing import LATENTAB, best, keep, run_command

from latentab import FeatureStore
from latentab.places.home import set_library_defaults

BUDGETS, COPIES = (30, 60), 6


def seconds(home: Path, *words: object) -> float:
    return run_command(*LATENTAB, *words, "--home", home)["seconds"]


def rate(bank: Path, home: Path, command: str, n_copies: int, *options: object) -> float:
    """Rows a second from file to file, without the time that one row would take."""
    rows, times = pl.concat([pl.read_parquet(bank)] * n_copies), []
    for frame in (rows, rows[:1]):
        frame.write_parquet(path := home / "rows.parquet")
        words = command, "bank", path, "--out", home / "out.parquet", *options
        times.append(min(seconds(home, *words) for _ in range(2)))
    return len(rows) / (times[0] - times[1])


def similar(home: Path) -> Record:
    """Seconds for the first search among a million rows, and for each later one."""
    values = np.random.default_rng(0).normal(size=(1_000_000, 8))
    pl.DataFrame(values).with_row_index("id").write_parquet(path := home / "many.parquet")
    seconds(home, "run", path, "--id", "id", "--time-budget", 2, "--memory-budget", "20MB")
    store, started = FeatureStore(home), time.perf_counter()
    store.similar("many", 1)
    return {"first": time.perf_counter() - started, "later": best(lambda: store.similar("many", 2))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with bank.parquet")
    bank = parser.parse_args().data.absolute() / "bank.parquet"
    set_library_defaults()
    with tempfile.TemporaryDirectory() as scratch:
        seconds(home := Path(scratch), *(run := ("run", bank, "--target", "y")))
        script = Path(__file__).with_name("speed_one_row.py")
        results = json.loads(run_command(sys.executable, script, home, bank)["output"]) | {
            "embed": rate(bank, home, "embed", COPIES),
            "budgets": {s: seconds(home / str(s), *run, "--total-time-budget", s) for s in BUDGETS},
            "predict": rate(bank, home, "predict", COPIES),
            "reasons": rate(bank, home, "predict", 1, "--reasons", 3),
            "similar": similar(home),
        }
    keep("costs", results)


if __name__ == "__main__":
    main()
