"""What ``inspect`` says of each history step."""

import logging
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from latentab.config import RunConfig
from latentab.data.target import Target
from latentab.derived import history_steps
from latentab.derived.history.proposing import window_name
from latentab.derived.rows import DerivedRows
from latentab.pipeline.request import history_definitions
from latentab.pipeline.steps.history import candidates, fitting_split, read_histories
from latentab.readers.source import Source

log = logging.getLogger("latentab")


def inspect_histories(
    source: Source, target: Target | None, config: RunConfig
) -> list[dict[str, Any]]:
    """Read each log in full, and describe it with the columns that a run would choose from."""
    if not history_steps(config):
        return []
    warn, found = partial(log.warning, "%s"), []
    table = DerivedRows.declared(config, source, lambda message: None).members
    definitions = history_definitions(config, table, list(source.schema), target, warn)
    codes, _ = fitting_split(table, target, config)
    with TemporaryDirectory() as scratch:
        for history in read_histories(definitions, table, Path(scratch), warn):
            definition, extent, placed = (
                history.definition,
                history.log.extent,
                history.place(table),
            )
            features, times = candidates(history, table, codes, config), placed["at"].to_numpy()
            windows = sorted({feature.window for feature in features if feature.window})
            found.append(
                {
                    "name": definition.prefix,
                    "table": definition.settings.table,
                    "key": definition.settings.key,
                    "time": definition.settings.time or definition.row_time,
                    "n_events": extent.n_events,
                    "match_rate": history.matched_share(placed, table.label),
                    "event_times": [definition.shown(t or 0) for t in (extent.first, extent.last)],
                    "row_times": [definition.shown(t) for t in (times.min(), times.max())],
                    "inputs": definition.inputs,
                    "windows": [window_name(definition, window) for window in windows],
                    "candidates": [feature.name for feature in features],
                    "selects": definition.settings.selects,
                }
            )
    return found
