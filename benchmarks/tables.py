"""A catalogue's table as the benchmarks use it: at most 30,000 rows, split at random."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from harness import read_catalogue

from latentab.config import RunConfig, load_config
from latentab.data.rows import Rows
from latentab.data.split import split_rows
from latentab.data.target import Target

MAX_ROWS = 30_000


def load_table(
    folder: Path, name: str, seed: int, settings: dict[str, Any], max_rows: int | None = MAX_ROWS
) -> tuple[Rows, np.ndarray, RunConfig]:
    entry = read_catalogue(folder)[name]
    roles = {
        key: entry[key] for key in ("target", "task", "id", "ignore", "categorical") if entry[key]
    }
    config = load_config({"data": name, "seed": seed, **roles}, settings)
    frame = pl.read_parquet(folder / f"{name}.parquet")
    frame = frame[np.random.default_rng(seed).permutation(len(frame))[:max_rows]]
    rows = Rows.of(frame, config, Target.of(frame[entry["target"]], config))
    return rows, split_rows(rows, config), config
