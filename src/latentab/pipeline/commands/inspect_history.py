"""What ``inspect`` says of each history step."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from latentab.config import Learning, Roles
from latentab.data.target import Target
from latentab.derived.derivation import Derivation
from latentab.derived.history.fitted import History
from latentab.derived.history.proposing import window_name
from latentab.derived.rows import DerivedRows
from latentab.inputs.description import shown
from latentab.pipeline.request import derived_afresh
from latentab.pipeline.steps.history import candidates, checked_histories, fitting_split
from latentab.readers.source import Source

log = logging.getLogger("latentab")


def inspect_histories(
    source: Source, target: Target | None, config: Learning
) -> list[dict[str, Any]]:
    """Read each log in full, and describe it with the columns that a run would choose from."""
    if not config.history_steps:
        return []
    with TemporaryDirectory() as scratch:
        rows, plan = derived_afresh(config, source, Path(scratch), log.warning)
        return describe_histories(rows, plan, target, config)


def describe_histories(
    rows: DerivedRows, plan: Derivation, target: Target | None, config: Learning
) -> list[dict[str, Any]]:
    codes, _ = fitting_split(rows, target, config)
    histories = checked_histories(rows, plan, target, config, log.warning)
    return [_described(history, rows.members, codes, config) for history in histories]


def _described(history: History, table: Source, codes: np.ndarray, config: Roles) -> dict[str, Any]:
    own, features = history.definition, candidates(history, table, codes, config)
    windows, placed = sorted({each.window for each in features if each.window}), own.place(table)
    times = pl.concat(events["at"] for events in history.parts())

    def ends(times: pl.Series) -> list[str]:
        return [shown(end(times.to_numpy()), own.numeric_time) for end in (np.nanmin, np.nanmax)]

    return {
        "name": own.prefix,
        "table": own.settings.table,
        "key": own.settings.key,
        "time": own.settings.time or own.row_time,
        "n_events": len(times),
        "match_rate": history.matched_share(placed, table.label),
        "event_times": ends(times),
        "row_times": ends(placed["at"]),
        "inputs": own.inputs,
        "windows": [window_name(own, window) for window in windows],
        "candidates": [feature.name for feature in features],
        "selects": own.settings.selects,
    }
