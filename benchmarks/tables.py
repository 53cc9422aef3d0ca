"""Load a catalogue's table for a benchmark: a random sample, split at random or by group."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from harness import read_catalogue

from latentab.config import RunConfig, load_config
from latentab.data.rows import Rows
from latentab.data.split import split_rows
from latentab.data.target import Target
from latentab.derived.derivation import Derivation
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
    derivation, columns = Derivation.declared(config, source, lambda message: None)
    members = source.beside(columns).read()
    frame = members[np.unique(derivation.leads(source))] if derivation.group else members
    assert config.target is not None
    return Rows.of(frame, config, Target.of(frame[config.target], config)), members, config
