"""Scoring the rows that came after training: how many it takes, and with which weights."""

import numpy as np
import polars as pl

from latentab.config import Roles
from latentab.data.kinds import as_number

MIN_ROWS = 30


def usable_weights(rows: pl.DataFrame, config: Roles) -> Roles:
    """Return the config without its weight if these rows lack theirs, as new rows may."""
    weights = as_number(rows.get_column(config.weight)).to_numpy() if config.weight else np.ones(1)
    is_usable = (np.isfinite(weights) & (weights >= 0)).all() and weights.any()
    return config if is_usable else config.model_copy(update={"weight": None})
