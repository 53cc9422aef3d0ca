"""What a daily refresh costs in time, memory and disk, as the past behind it grows tenfold."""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from harness import Record
from speed_scale import SETTINGS
from timing import LATENTAB, keep, run_command

from latentab.applying.loaded_version import LoadedVersion
from latentab.derived.rows import DerivedRows
from latentab.feature_store.layout import find_version
from latentab.readers.source import open_source

DAY, EVENTS_A_DAY, N_CUSTOMERS, DAYS_A_ROW, DAYS_A_FILE = 86_400_000_000, 125_000, 100_000, 40, 10
LATE_SHARE, LATE_DAYS = 0.01, 2
ACTIVITY = np.random.default_rng(0).lognormal(0, 1, N_CUSTOMERS)
STEP = {
    "kind": "history",
    "table": "lines",
    "windows": ["7d", "28d"],
    "functions": ["count", "recency", "sum", "mean", "last", "std", "share"],
}


def lines(first: int, n_days: int, late: float = 0) -> pl.DataFrame:
    """Those days' events in no order. The share ``late`` of them are up to two days older."""
    rng, size = np.random.default_rng(first), n_days * EVENTS_A_DAY
    times = rng.integers(first * DAY, (first + n_days) * DAY, size)
    times -= (rng.random(size) < late) * rng.integers(LATE_DAYS * DAY, size=size)
    kinds = pl.Series(["food", "toys", "books", "tools"])
    return pl.DataFrame(
        {
            "customer": rng.choice(N_CUSTOMERS, size, p=ACTIVITY / ACTIVITY.sum()),
            "time": pl.Series(times, dtype=pl.Datetime),
            "amount": rng.lognormal(3, 1, size).round(2),
            "quantity": rng.poisson(2, size),
            "kind": kinds.gather(rng.integers(4, size=size)),
        }
    )


def rows(first: int, n_days: int) -> pl.DataFrame:
    """Each customer gets a row every 40 days, at midnight. Busier ones are likelier to buy."""
    a_day = N_CUSTOMERS // DAYS_A_ROW
    number = np.arange(first * a_day, (first + n_days) * a_day)
    customer, day = number % N_CUSTOMERS, pl.Series((number // a_day + 1) * DAY, dtype=pl.Datetime)
    labels = np.random.default_rng(first).poisson(ACTIVITY[customer]) > 0
    return pl.DataFrame({"customer": customer, "day": day, "y": labels})


def size_of(folder: Path) -> int:
    """A file with several hard links counts once."""
    found = (path.lstat() for path in folder.rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in found}.values())


def update(folder: Path, *settings: str) -> Record:
    command = (*LATENTAB, "update", "shop", folder / "shop.parquet", "--home", folder / "home")
    found = run_command(*command, "--json", *(word for s in settings for word in ("--set", s)))
    printed = json.loads(found.pop("output"))
    return found | {key: printed[key] for key in ("added", "changed")}


def history_seconds(home: Path) -> float:
    """Return how long the history columns of every row take, with nothing else."""
    version = find_version(home, "shop")[1]
    loaded, given = LoadedVersion.of(version), open_source(version.data).only(["customer", "day"])
    started = time.perf_counter()
    DerivedRows.of(loaded.derivation, given, loaded.inputs, print)
    return time.perf_counter() - started


def measure(folder: Path, n_days: int, n_refreshes: int) -> Record:
    home, log = folder / "home", folder / "lines"
    log.mkdir(parents=True)
    for first in range(0, n_days, DAYS_A_FILE):
        lines(first, DAYS_A_FILE).write_parquet(log / f"{first:04}.parquet")
    rows(0, n_days).write_parquet(folder / "shop.parquet")
    roles = {"data": "shop.parquet", "target": "y", "id": "customer", "time": "day"}
    (folder / "job.yaml").write_text(json.dumps(roles | {"derive": [STEP]}))
    run = run_command(*LATENTAB, "run", folder / "job.yaml", *SETTINGS, "--home", home, "--json")
    manifest = find_version(home, "shop")[1].manifest
    before, delivered, refreshes = size_of(home), -size_of(log), []
    for day in range(n_days, n_days + n_refreshes):
        lines(day, 1, LATE_SHARE).write_parquet(log / f"{day:04}.parquet")
        rows(day, 1).write_parquet(folder / "shop.parquet")
        delivered += (folder / "shop.parquet").stat().st_size
        refreshes.append(update(folder))
    growth, delivered = size_of(home) - before, delivered + size_of(log)
    last = find_version(home, "shop")[1]
    row_bytes = sum(part.stat().st_size for part in last.parts) / last.manifest.n_rows
    found = {
        "events": n_days * EVENTS_A_DAY,
        "rows": manifest.n_rows,
        "columns": len(manifest.columns.derived),
        "run": {key: run[key] for key in ("seconds", "gigabytes")},
        "refreshes": n_refreshes,
        "seconds": statistics.median(each["seconds"] for each in refreshes),
        "slowest": max(each["seconds"] for each in refreshes),
        "gigabytes": max(each["gigabytes"] for each in refreshes),
        "corrected": statistics.median(each["changed"] for each in refreshes),
        "growth": growth,
        "delivered": delivered,
        "new_rows": round(row_bytes * sum(each["added"] for each in refreshes)),
    }
    # The same day's work, from a source that is one file and so has to be read whole.
    day, whole = n_days + n_refreshes, folder / "whole.parquet"
    lines(day, 1, LATE_SHARE).write_parquet(log / f"{day:04}.parquet")
    pl.scan_parquet(log).sink_parquet(whole)
    rows(day, 1).write_parquet(folder / "shop.parquet")
    found["one_file"] = update(folder, f"derive.lines.table={whole}")
    # An event from before all others, for each customer, reaches every row.
    first = lines(0, 1)[:N_CUSTOMERS].with_columns(
        customer=np.arange(N_CUSTOMERS), time=pl.lit(-1).cast(pl.Datetime)
    )
    first.write_parquet(whole)
    found["every_row"] = update(folder, "derive.lines.covers=new")
    return found | {"history_seconds": history_seconds(home)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", nargs="+", type=int, default=[40, 400])
    parser.add_argument("--refreshes", type=int, default=30)
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave the homes there")
    options, results = parser.parse_args(), []
    scratch = options.keep or Path(tempfile.mkdtemp())
    for n_days in options.days:
        results.append(measure(scratch / str(n_days), n_days, options.refreshes))
        keep("refresh", results)
    if not options.keep:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
