"""Time and peak memory of ``run``, ``embed`` and a 1% ``update`` as a generated table grows."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import Record
from timing import LATENTAB, keep, run_command

PART_ROWS = 500_000
# Training holds a sample of the same size at every scale, and these keep its part short.
SETTINGS = ("--time-budget", 30, "--set", "boosting.max_rounds=40", "--models", "lightgbm")


def part(seed: int) -> pl.DataFrame:
    """An id, a target, 21 numbers and 7 categories, of which one has a million values."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(21, PART_ROWS)).astype(np.float32)
    codes = [rng.integers(n, size=PART_ROWS) for n in (3, 7, 12, 40, 300, 5000, 1_000_000)]
    signal = numbers[0] * numbers[1] + numbers[2] + codes[3] % 3 - 1 + rng.normal(size=PART_ROWS)
    return pl.DataFrame(
        {
            "id": seed * PART_ROWS + np.arange(PART_ROWS),
            **{f"number_{i}": values for i, values in enumerate(numbers)},
            **{f"kind_{i}": "k" + pl.Series(c).cast(pl.String) for i, c in enumerate(codes)},
            "y": signal > 0,
        }
    )


def measure(n_rows: int) -> Record:
    with tempfile.TemporaryDirectory() as scratch:
        (table := Path(scratch, "table")).mkdir()
        for seed in range(n_rows // PART_ROWS):
            part(seed).write_parquet(table / f"{seed:04}.parquet", row_group_size=125_000)
        home = ("--home", f"{scratch}/home", "--json")
        run = run_command(*LATENTAB, "run", table, "--target", "y", "--id", "id", *SETTINGS, *home)
        out = f"{scratch}/embedded.parquet"
        embed = run_command(*LATENTAB, "embed", "table", table, "--out", out, *home)
        part(seed + 1).head(n_rows // 100).write_parquet(new := f"{scratch}/new.parquet")
        update = run_command(*LATENTAB, "update", "table", new, *home)
        manifest = json.loads(Path(scratch, "home/store/table/v0001/manifest.json").read_bytes())
    del run["output"], embed["output"], update["output"]
    return {
        "rows": manifest["n_rows"],
        "held": manifest["memory"]["rows"],
        "run": run,
        "embed": embed,
        "update": update,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000, 10_000_000])
    keep("scale", [measure(n_rows) for n_rows in parser.parse_args().rows])


if __name__ == "__main__":
    main()
