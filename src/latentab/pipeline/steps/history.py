"""The part of the derive step that reads the logs, and chooses and makes the history columns."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path

import numpy as np
import polars as pl

from latentab.config import RunConfig, step_name
from latentab.data.rows import Rows, without_future_labels
from latentab.data.split import TRAIN, VALIDATION, sample_mask, split_rows
from latentab.data.target import Target
from latentab.derived.base import Warn
from latentab.derived.derivation import Derivation
from latentab.derived.history.definition import DAY, Definition, Feature
from latentab.derived.history.fitted import History
from latentab.derived.history.proposing import propose
from latentab.derived.rows import DerivedRows
from latentab.errors import InputError
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import Version
from latentab.learned.column_choice import choose_columns
from latentab.names import BOOKKEEPING
from latentab.pipeline.request import history_definitions
from latentab.pipeline.steps.spread import cluster
from latentab.readers.source import Source, blaming

log = logging.getLogger("latentab")
# The candidates are made for a sample of the training and validation rows, no larger than this.
_MAX_ROWS, _MAX_CELLS = 50_000, 25_000_000
_GROWING = (
    "count",
    "sum",
    "distinct",
    "distinct_times",
    "active_days",
    "since_first",
    "min",
    "max",
)
_BASIC = ("count", "since_last", "mean", "sum", "share")


def with_history(
    rows: DerivedRows,
    source: Source,
    target: Target | None,
    earlier: Version | None,
    config: RunConfig,
    scratch: Path,
    warn: Warn,
    deleted: Deleted | None = None,
) -> DerivedRows:
    """Add the history steps to the rows' other derived columns.

    A retrain gives the ``earlier`` version, whose columns are kept if the steps are the same.
    """
    table = rows.members
    definitions = history_definitions(config, table, list(source.schema), target, warn)
    histories = read_histories(definitions, table, scratch, warn)
    if deleted:
        histories = [h.without(deleted, scratch / f"kept-{i}") for i, h in enumerate(histories)]
    if (chosen := _inherited(definitions, earlier, config)) is None:
        codes, roles = fitting_split(table, target, config)
        offers = [candidates(history, table, codes, config) for history in histories]
        chosen = _choose(histories, offers, table, codes, roles, config)
    histories = [h.keeping(own) for h, own in zip(histories, chosen, strict=True) if own]
    made = [*table.read(rows.derivation.columns)] if rows.derivation.columns else []
    for history in histories:
        made.extend(history.columns(history.place(table), spread=cluster.get() or starmap))
    names = [values.name.casefold() for values in made]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two steps make the column {twice[0]!r}. Give one of them another name.")
    derivation = rows.derivation.with_histories(histories, source)
    growing = [f.name for own in chosen for f in own if f.window is None and f.function in _GROWING]
    derivation = replace(derivation, dated=[*derivation.dated, *growing])
    (result := DerivedRows(source, derivation, pl.DataFrame(made))).check_logs(warn)
    return result


def read_histories(
    definitions: Sequence[Definition], table: Source, scratch: Path, warn: Warn
) -> list[History]:
    """Read each step's events, and refuse a log that matches no row."""
    histories = []
    for position, definition in enumerate(definitions):
        with blaming(f"{definition.label} for {table.label}"):
            histories.append(
                history := History.read(definition, table, scratch / f"log-{position}", warn)
            )
        with blaming(definition.label):
            history.matched_share(placed := history.place(table), table.label)
        if _counts_days_early(history, placed):
            warn(
                f"the events of {definition.name!r} have dates but no times, so they count from "
                "midnight, also for rows earlier on the same day. If they are not known by then, "
                f"set derive.{definition.name}.lag=1d."
            )
    return histories


def fitting_split(
    table: Source, target: Target | None, config: RunConfig
) -> tuple[np.ndarray, Rows]:
    """Return the split that the split step will make, with the columns that decide it.

    History needs a time column, and a split by time or by a column depends on no feature.
    """
    roles = (
        config.target,
        config.weight,
        config.group,
        config.time,
        config.split.column,
        config.id,
    )
    with blaming(table.label):
        rows = Rows.of(table.read(list(filter(None, roles))), config, target)
        rows, _ = without_future_labels(rows, config, lambda message: None)
        return split_rows(rows, config), rows


def candidates(
    history: History, table: Source, codes: np.ndarray, config: RunConfig
) -> list[Feature]:
    """Return the columns that a step could make, as its training and validation rows suggest."""
    definition = history.definition
    sample = sample_mask(codes <= VALIDATION, _MAX_ROWS, config.seed)
    if not (features := propose(history, history.place(table).filter(sample))):
        raise InputError(
            f"{definition.label}: no training row of {table.label} has an earlier event of its key "
            f"in {definition.settings.table or 'the table itself'}. Check the key, the lag and "
            "both time columns."
        )
    taken = {name.casefold() for name in (*table.schema, *BOOKKEEPING)}
    if clash := [feature.name for feature in features if feature.name.casefold() in taken]:
        raise InputError(
            f"{definition.label}: {table.label} has a column {clash[0]!r} already. Rename it, or "
            "give the step another name."
        )
    return [feature for feature in features if feature.name not in config.ignore]


def _choose(
    histories: Sequence[History],
    offers: Sequence[list[Feature]],
    table: Source,
    codes: np.ndarray,
    roles: Rows,
    config: RunConfig,
) -> list[list[Feature]]:
    """Return each step's columns: all that it offers, or those that help to predict the target."""
    pairs = list(zip(histories, offers, strict=True))
    optional = [f for history, own in pairs if history.definition.settings.selects for f in own]
    limit = config.history.max_columns
    if optional and config.target:
        n_rows = min(_MAX_CELLS // sum(map(len, offers)), _MAX_ROWS)
        mask = sample_mask((codes <= VALIDATION) & roles.labelled, n_rows, config.seed)
        frame, spread = table.take(mask), cluster.get() or starmap
        for history, own in pairs:
            frame = frame.hstack(history.columns(history.place(table).filter(mask), own, spread))
        rows, names = replace(roles.where(mask), frame=frame), [f.name for f in optional]
        wanted = choose_columns(rows, codes[mask] == TRAIN, names, limit, config)
        log.info("Chose %d of %s history columns", len(wanted), f"{len(optional):,}")
    else:
        basic = (f for function in _BASIC for f in optional if f.function == function and f.n == 1)
        wanted = [feature.name for feature in basic][:limit]
    dropped = {feature.name for feature in optional} - set(wanted)
    return [[feature for feature in own if feature.name not in dropped] for own in offers]


def _inherited(
    definitions: Sequence[Definition], earlier: Version | None, config: RunConfig
) -> list[list[Feature]] | None:
    """Return the earlier version's columns if its steps were the same, so the schema stays."""
    if earlier is None or _deciding(earlier.manifest.settings) != _deciding(config):
        return None
    saved = {h.definition.prefix: h.definition for h in Derivation.load(earlier.derived).histories}
    for definition in definitions:
        old = saved.get(definition.prefix)
        if old and not old.inputs.items() <= definition.inputs.items():
            return None
    return [saved[each.prefix].features if each.prefix in saved else [] for each in definitions]


def _deciding(config: RunConfig) -> object:
    """Return the settings that the choice of columns depends on, without the places of files."""

    def placeless(step: dict) -> dict:
        own = {"name": step_name(step), "lookups": list(map(placeless, step.get("lookups") or ()))}
        return {**step, **own, "table": None}

    keys = {"target", "id", "time", "label_delay", "ignore", "categorical", "history"}
    return list(map(placeless, config.derive)), config.model_dump(include=keys)


def _counts_days_early(history: History, placed: pl.DataFrame) -> bool:
    """Whether the events have only dates, while rows have times of day that no lag allows for."""
    definition, extent = history.definition, history.log.extent
    if history.is_own_past or definition.numeric_time or definition.lag >= DAY:
        return False
    ends = (extent.first, extent.last, extent.pause)
    return not any((end or 0) % DAY for end in ends) and bool((placed["at"] % DAY != 0).any())
