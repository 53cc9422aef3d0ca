"""The part of the derive step that chooses and makes the history columns."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from latentab.base.errors import InputError, Warn, ignore
from latentab.base.names import BOOKKEEPING
from latentab.config import Learning, Roles
from latentab.config.derive import SOURCE_SETTINGS
from latentab.data.rows import Rows, without_future_labels
from latentab.data.split import TRAIN, VALIDATION, sample_mask, split_rows
from latentab.data.target import Target
from latentab.derived.derivation import Derivation
from latentab.derived.history.definition import Definition, Feature
from latentab.derived.history.fitted import History, with_own_past
from latentab.derived.history.proposing import propose
from latentab.derived.rows import DerivedRows
from latentab.evaluation.column_choice import choose_columns
from latentab.feature_store.layout import Version
from latentab.pipeline.request import history_definitions
from latentab.preprocessing.columns import feature_names
from latentab.preprocessing.target_copies import target_copies
from latentab.readers.source import Source, blaming
from latentab.runtime.spread import cluster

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
    plan: Derivation,
    target: Target | None,
    earlier: Version | None,
    config: Learning,
    warn: Warn,
) -> DerivedRows:
    """Add the history steps to the rows' other derived columns.

    A retrain gives the ``earlier`` version, whose columns are kept if the steps are the same.
    """
    table, histories = rows.members, checked_histories(rows, plan, target, config, warn)
    definitions, inputs = [history.definition for history in histories], rows.inputs
    if (chosen := _inherited(definitions, earlier, config)) is None:
        codes, roles = fitting_split(rows, target, config)
        offers = [candidates(history, table, codes, config, warn) for history in histories]
        copies = _target_copies(table, codes, roles, config)
        offers = [
            [f for f in own if not (history.definition.is_own_past and f.column in copies)]
            for history, own in zip(histories, offers, strict=True)
        ]
        config = config.model_copy(update={"ignore": [*config.ignore, *copies]})
        chosen = _choose(histories, offers, table, codes, roles, config)
    kept = [each.keeping(own) for each, own in zip(definitions, chosen, strict=True) if own]
    derivation = rows.derivation.with_histories(kept, rows.given)
    names = [name.casefold() for name in derivation.columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two steps make the column {twice[0]!r}. Give one of them another name.")
    for definition in kept:
        inputs = with_own_past(definition, inputs, table)
    growing = [f.name for own in chosen for f in own if f.window is None and f.function in _GROWING]
    derivation = replace(derivation, dated=[*derivation.dated, *growing])
    return replace(rows, derivation=derivation, inputs=inputs).finished()


def checked_histories(
    rows: DerivedRows, plan: Derivation, target: Target | None, config: Roles, warn: Warn
) -> list[History]:
    """Give each step its events, and refuse a log that matches no row or has stopped."""
    table, histories = rows.members, []
    for definition in history_definitions(config, rows, target, warn, plan):
        with blaming(definition.label):
            histories.append(
                history := History(definition, with_own_past(definition, rows.inputs, table))
            )
            history.check_events(history.log.segments if definition.lookups else [], warn)
            history.matched_share(placed := definition.place(table), table.label)
        history.check_running(placed)
        history.check_keys(placed["key"], history.log.segments, warn)
    return histories


def fitting_split(
    derived: DerivedRows, target: Target | None, config: Learning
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
    with blaming((table := derived.members).label):
        rows = Rows.of(table.read(list(filter(None, roles))), config, target)
        rows, _ = without_future_labels(rows, config, ignore, derived.inputs.labels_until)
        return split_rows(rows, config), rows


def candidates(
    history: History, table: Source, codes: np.ndarray, config: Roles, warn: Warn = ignore
) -> list[Feature]:
    """Return the columns that a step could make, as its training and validation rows suggest.

    A question's rows go back as far as its own log, so another log may well begin after them.
    """
    definition = history.definition
    sample = sample_mask(codes <= VALIDATION, _MAX_ROWS, config.seed)
    if not (features := propose(history, history.definition.place(table).filter(sample))):
        problem = (
            f"{definition.label}: no training row of {table.label} has an earlier event of its key "
            f"in {definition.settings.table or 'the table itself'}"
        )
        if not config.label or definition.question:
            raise InputError(f"{problem}. Check the key, the lag and both time columns.")
        warn(f"{problem}, so it gives no columns yet.")
    taken = {name.casefold() for name in (*table.schema, *BOOKKEEPING)}
    if clash := [feature.name for feature in features if feature.name.casefold() in taken]:
        raise InputError(
            f"{definition.label}: {table.label} has a column {clash[0]!r} already. Rename it, or "
            "give the step another name."
        )
    return [feature for feature in features if feature.name not in config.ignore]


def _target_copies(table: Source, codes: np.ndarray, roles: Rows, config: Roles) -> list[str]:
    """Their past would be that of the labels, with no delay."""
    mask = sample_mask(codes == TRAIN, min(_MAX_CELLS // len(table.schema), _MAX_ROWS), config.seed)
    train = replace(roles.where(mask), frame=table.take(mask))
    return target_copies(train, feature_names(list(table.schema), config), config)


def _choose(
    histories: Sequence[History],
    offers: Sequence[list[Feature]],
    table: Source,
    codes: np.ndarray,
    roles: Rows,
    config: Learning,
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
            frame = frame.hstack(
                history.columns(history.definition.place(table).filter(mask), own, spread)
            )
        rows = replace(roles.where(mask), frame=frame)
        wanted = choose_columns(rows, codes[mask] == TRAIN, optional, limit, config)
        log.info("Chose %d of %s history columns", len(wanted), f"{len(optional):,}")
    else:
        basic = (
            f
            for function in _BASIC
            for f in optional
            if f.function == function and f.n == 1 and not f.link
        )
        wanted = [feature.name for feature in basic][:limit]
    dropped = {feature.name for feature in optional} - set(wanted)
    return [[feature for feature in own if feature.name not in dropped] for own in offers]


def _inherited(
    definitions: Sequence[Definition], earlier: Version | None, config: Learning
) -> list[list[Feature]] | None:
    """Return the earlier version's columns if its steps were the same, so the schema stays."""
    if earlier is None or _deciding(earlier.manifest.settings) != _deciding(config):
        return None
    saved = {history.prefix: history for history in Derivation.load(earlier).histories}
    for definition in definitions:
        old = saved.get(definition.prefix)
        if old and not old.inputs.items() <= definition.inputs.items():
            return None
    return [saved[each.prefix].features if each.prefix in saved else [] for each in definitions]


def _deciding(config: Learning) -> object:
    """Return the settings that the choice of columns depends on, without the places of files."""
    unrelated = dict.fromkeys(SOURCE_SETTINGS, True)
    places: Any = unrelated | {"lookups": {"__all__": unrelated}}
    steps = [
        (step.title, step.model_dump(exclude=places | {"name": True})) for step in config.steps
    ]
    keys = {
        "target",
        "id",
        "time",
        "label",
        "horizon",
        "label_delay",
        "ignore",
        "categorical",
        "history",
    }
    return steps, config.model_dump(include=keys)
