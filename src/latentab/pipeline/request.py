"""Opening the table and the version that a request names, and the checks that take no time."""

import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from latentab.base.errors import InputError, Warn, ignore, quoted
from latentab.base.names import BOOKKEEPING, given_name
from latentab.config import Learning, Roles, RunConfig, load_config
from latentab.config.derive import SOURCE_SETTINGS
from latentab.config.run import COLUMN_LISTS
from latentab.data.kinds import kind_of
from latentab.data.limits import check_cells, check_width
from latentab.data.target import MIN_LABELLED_ROWS, Target
from latentab.databases.exports import one_snapshot
from latentab.derived import declared_steps, worded_names
from latentab.derived.derivation import Derivation
from latentab.derived.history.definition import Definition
from latentab.derived.history.resolving import open_log, resolve
from latentab.derived.missing import cleaned_name
from latentab.derived.rows import DerivedRows
from latentab.evaluation.decision import check_decision
from latentab.feature_store.layout import VersionFolder
from latentab.feature_store.manifest import Manifest
from latentab.inputs.pinning import Since, pin
from latentab.models import check_model_name
from latentab.models.metrics import choose_metric
from latentab.models.own_settings import try_settings
from latentab.pipeline.question import stand_in_rows
from latentab.pipeline.state.work import feature_set_of
from latentab.preprocessing.columns import feature_names
from latentab.preprocessing.sentences import require_library
from latentab.readers.source import Source, blaming, open_source

if TYPE_CHECKING:
    from latentab.applying.loaded_version import LoadedVersion

# The command checks the rows before it starts the flow, which need not read them again for that.
_checked = ContextVar[tuple[object, Target | None] | None]("checked", default=None)


def open_input(config: RunConfig, stored_types: Mapping[str, str] | None = None) -> Source:
    """Open the config's data. Columns that are text in ``stored_types`` stay text in a CSV."""
    text = [
        name
        for name, dtype in (stored_types or {}).items()
        if dtype.startswith(("String", "Categorical", "Enum"))
    ]
    text += config.text.columns
    codes = [*config.categorical, *config.ignore, *filter(None, (config.id, config.group))]
    reserved = set(BOOKKEEPING)
    if stored_types is not None:
        # A column such as _split is ours, read back from the store, unless the version was made
        # from a table that had one.
        reserved &= {
            given_name(name).casefold() for name in stored_types if name != given_name(name)
        }
    codes += worded_names(config)
    expected = [name for _, name in config.named_columns]
    expected += [name for step in declared_steps(config) for name in step.reads]
    return open_source(config.data, config.csv, codes, text, None, reserved, stored_types, expected)


def check_request(
    config: RunConfig, home: Path, source: Source | None = None
) -> tuple[Source, Target | None]:
    """Open the data, and refuse it if the settings, the header or the target show a fault."""
    with one_snapshot(config.places):
        source, target = check_table(config, home, source)
    check_models(config, home, target)
    return source, target


def check_table(
    config: RunConfig, home: Path, source: Source | None = None
) -> tuple[Source, Target | None]:
    """The part of ``check_request`` that does not wait for torch to be imported.

    A question has no rows until its log is pinned. Without a ``source``, only its settings are
    checked, and stand-in rows are returned.
    """
    feature_set_of(config, home)
    for name in config.models:
        check_model_name(name)
    if config.text.model:
        require_library()
    is_whole = source is None
    source = source or (stand_in_rows(config) if config.label else open_input(config))
    with blaming(source.label):
        check_width(len(source.schema))
    for setting, column in config.named_columns:
        if setting not in COLUMN_LISTS:
            source.require(column, f"given as {setting}")
    plan, header = planned(config, source, ignore)
    prefixes = tuple(f"{definition.prefix}_" for definition in plan.histories)
    named = [pair for pair in config.named_columns if pair[1] in header.schema]
    for setting, column in config.named_columns:
        if column.startswith(prefixes) or column in header.schema:
            continue  # which history columns there will be is not known yet
        is_of_log = config.label and setting in ("ignore", "categorical")
        table = open_log(config.asked_step, config) if is_of_log else header
        table.require(column, f"given as {setting}")
    if is_whole and config.label:
        return source, None
    with blaming(source.label):
        if source.n_rows < MIN_LABELLED_ROWS:
            raise InputError(
                f"it has {source.n_rows} rows, and at least {MIN_LABELLED_ROWS} are needed."
            )
        for setting, column in named:
            is_uuid = setting in ("id", "group") and header.schema[column] == pl.Binary
            if setting != "ignore" and not is_uuid and kind_of(header.schema[column]) == "other":
                raise InputError(
                    f"column {column!r} ({setting}) cannot have type {header.schema[column]}."
                )
        if taken := [name for name in header.schema if name.casefold() in BOOKKEEPING]:
            raise InputError(f"the store needs the name {quoted(taken)}; name the step otherwise.")
        state = [
            config.model_dump(exclude={"name"}),
            *((p, p.stat().st_size, p.stat().st_mtime_ns) for p in source.files),
        ]
        if is_whole and (last := _checked.get()) and last[0] == state:
            return source, last[1]
        target = _check_rows(source, config)
    _checked.set((state, target) if is_whole else None)
    return source, target


def _check_rows(source: Source, config: Learning) -> Target | None:
    target = None
    if config.target is not None:
        target = Target.of(source.read([config.target]).to_series(), config)
        choose_metric(config.metric, target)
        check_decision(config, target)
    check_text(source, feature_names(list(source.schema), config))
    return target


def check_models(config: Learning, home: Path, target: Target | None) -> None:
    """Refuse settings that the encoder, the models or the device cannot work with."""
    from latentab.encoders.devices import choose_device
    from latentab.learned.network import encoder_settings

    encoder_settings(config)
    if target:
        try_settings(config.model_settings, target)
    choose_device(config.device)
    if config.warm_start:
        from latentab.pipeline.warm_start import open_sources

        open_sources(config, home)


def planned(roles: Roles, source: Source, warn: Warn) -> tuple[Derivation, Source]:
    """Try the steps on the headers of all tables. Return them, and the header that they make."""
    rows = DerivedRows.declared(
        roles, Source.of(pl.DataFrame(schema=source.schema), source.label), ignore
    )
    histories = resolve(roles, rows.members, _features(roles, rows), None, warn, source)
    return replace(rows.derivation, histories=histories), rows.members


def derived_afresh(
    roles: Roles, source: Source, scratch: Path, warn: Warn
) -> tuple[DerivedRows, Derivation]:
    """Make all but the history columns with no store behind them. Also return the plan."""
    plan = planned(roles, source, warn)[0]
    inputs = pin(plan.sources, Since(), scratch, warn)
    return DerivedRows.declared(roles, source, warn, plan, inputs), plan


def history_definitions(
    roles: Roles,
    rows: DerivedRows,
    target: Target | None,
    warn: Warn,
    plan: Derivation,
) -> list[Definition]:
    features = _features(roles, rows)
    return resolve(roles, rows.members, features, target, warn, rows.given, plan.histories)


def _features(roles: Roles, rows: DerivedRows) -> list[str]:
    own = {*rows.given.schema, *map(cleaned_name, rows.given.schema)}
    return [name for name in feature_names(list(rows.members.schema), roles) if name in own]


def check_text(source: Source, features: Sequence[str]) -> None:
    text, n_before = [name for name in features if kind_of(source.schema[name]) == "text"], 0
    for batch in source.batches(text) if text else ():
        check_cells(batch, n_before)
        n_before += len(batch)


def config_for(
    manifest: Manifest, data: str, overrides: Mapping[str, Any], monitored: bool = False
) -> RunConfig:
    """Return a version's settings, pointed at other rows."""
    sections = ["csv", "monitor"] if monitored else ["csv"]
    named = "|".join(SOURCE_SETTINGS)
    free = (
        rf"device|{'append|resent|' * monitored}({'|'.join(sections)})(\..*)?|derive\..*\.({named})"
    )
    if fixed := [key for key in overrides if not re.fullmatch(free, key)]:
        raise InputError(
            f"{fixed[0]} was fixed when the version was made; only {'.*, '.join(sections)}.*, "
            f"derive.NAME.{', '.join(SOURCE_SETTINGS)} can be set here."
        )
    own_pasts = (step.title for step in manifest.settings.history_steps if not step.table)
    if tableless := [name for name in own_pasts if f"derive.{name}.table" in overrides]:
        raise InputError(f"derive step {tableless[0]!r} has no table to replace.")
    return load_config(manifest.config, {"data": data, "device": "auto", **overrides})


def load_version(version: VersionFolder, config: Learning) -> "LoadedVersion":
    """Load a version on the config's device."""
    from latentab.applying.loaded_version import LoadedVersion
    from latentab.encoders.devices import choose_device

    return LoadedVersion.of(version, str(choose_device(config.device)))
