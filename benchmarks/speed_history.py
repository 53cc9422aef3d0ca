"""Time and peak memory of ``run --events`` as a generated log and its table grow together."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import Record
from speed_scale import SETTINGS
from timing import LATENTAB, keep, run_command, step_seconds

N_DATES, EVENTS_A_ROW, N_FILES, DAY = 10, 50, 25, 86_400_000_000


def write_tables(folder: Path, n_events: int) -> None:
    """Write customers at ten dates, and an unsorted log. Busier customers are likelier to buy."""
    rng, n_customers = np.random.default_rng(0), n_events // (N_DATES * EVENTS_A_ROW)
    activity, size = rng.lognormal(0, 1, n_customers), n_events // N_FILES
    (folder / "lines").mkdir()
    for number in range(N_FILES):
        lines = {
            "customer": rng.choice(n_customers, size, p=activity / activity.sum()),
            "time": pl.Series(rng.integers(28 * (N_DATES + 3) * DAY, size=size), dtype=pl.Datetime),
            "amount": rng.lognormal(3, 1, size).round(2),
            "quantity": rng.poisson(2, size),
            "kind": pl.Series(["food", "toys", "books", "tools"]).gather(
                rng.integers(4, size=size)
            ),
        }
        pl.DataFrame(lines).write_parquet(folder / "lines" / f"{number:02}.parquet")
    date, customer = np.divmod(np.arange(n_customers * N_DATES), n_customers)
    rows = {
        "customer": customer,
        "day": pl.Series(28 * (date + 3) * DAY, dtype=pl.Datetime),
        "y": rng.poisson(activity[customer]) > 0,
    }
    pl.DataFrame(rows).write_parquet(folder / "rows.parquet")


def measure(folder: Path, n_events: int, dask: bool) -> Record:
    home, roles = folder / f"home-{dask}", ("--target", "y", "--id", "customer", "--time", "day")
    command = (*LATENTAB, "run", folder / "rows.parquet", *roles, "--events", folder / "lines")
    cluster = ("--dask", "local") if dask else ()
    run = run_command(*command, *SETTINGS, *cluster, "--home", home, "--json")
    manifest = json.loads((home / "store/rows/v0001/manifest.json").read_bytes())
    return {
        "events": n_events,
        "rows": manifest["n_rows"],
        "dask": dask,
        "columns": len(manifest["columns"]["derived"]),
        "derive_seconds": step_seconds(home / "prefect" / "prefect.db")["derive"],
        "seconds": run["seconds"],
        "gigabytes": run["gigabytes"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", nargs="+", type=int, default=[5_000_000, 50_000_000])
    sizes, results = parser.parse_args().events, []
    for n_events in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            write_tables(Path(scratch), n_events)
            for dask in (False, True) if n_events == sizes[-1] else (False,):
                results.append(measure(Path(scratch), n_events, dask))
                keep("history", results)


if __name__ == "__main__":
    main()
