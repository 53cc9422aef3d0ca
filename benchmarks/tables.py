"""Load a catalogue's table for a benchmark: a random sample, split at random or by group."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from harness import read_catalogue

from latentab.config import RunConfig, load_config
from latentab.data.rows import Rows
from latentab.data.split import split_rows
from latentab.data.target import Target
from latentab.pipeline.request import derived_afresh
from latentab.pipeline.steps.history import with_history
from latentab.readers.source import open_source

MAX_ROWS = 30_000
EXAMPLES = Path(__file__).parents[1] / "examples"


def load_table(
    folder: Path, name: str, seed: int, settings: dict[str, Any], max_rows: int | None = MAX_ROWS
) -> tuple[Rows, np.ndarray, RunConfig]:
    entry = read_catalogue(folder)[name]
    keys = "target", "task", "id", "group", "ignore", "categorical"
    roles = {key: entry[key] for key in keys if entry.get(key)}
    config = load_config({"data": name, "seed": seed, **roles}, settings)
    frame = pl.read_parquet(folder / f"{name}.parquet")
    frame = frame[np.random.default_rng(seed).permutation(len(frame))[:max_rows]]
    rows = Rows.of(frame, config, Target.of(frame[entry["target"]], config))
    return rows, split_rows(rows, config), config


def load_example(
    name: str, data: Path, settings: dict[str, Any]
) -> tuple[Rows, pl.DataFrame, RunConfig]:
    """The rows that a run of the example would store, and those that it would read."""
    config, source = load_config(EXAMPLES / f"{name}.yaml", settings), open_source(data)
    assert config.target is not None
    with TemporaryDirectory() as scratch:
        derived, plan = derived_afresh(config, source, Path(scratch), lambda message: None)
        target = Target.of(derived.one_per_group().read([config.target]).to_series(), config)
        if plan.histories:
            derived = with_history(derived, plan, target, None, config, print)
    frame = derived.one_per_group().read()
    return Rows.of(frame, config, target), derived.members.read(), config
