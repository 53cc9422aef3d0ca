"""Taking a table in: quick checks of the request, a snapshot, and validation."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from latentab.config import COLUMN_LISTS, RunConfig
from latentab.data.kinds import kind_of
from latentab.data.limits import check_cells, check_width
from latentab.data.target import MIN_LABELLED_ROWS, Target
from latentab.derived import worded_names
from latentab.derived.derivation import Derivation
from latentab.errors import InputError, quoted
from latentab.inspection.entities import find_repeated_entity
from latentab.models import check_model_name
from latentab.models.metrics import choose_metric
from latentab.names import BOOKKEEPING, given_name
from latentab.pipeline.job import Job, feature_set_of, log
from latentab.preprocessing.columns import feature_names
from latentab.preprocessing.sentences import require_library
from latentab.readers.source import Source, blaming, fingerprint_of, open_source

_MAX_SHOWN = 10


def open_input(config: RunConfig, stored_types: Mapping[str, str] | None = None) -> Source:
    """``stored_types`` is a version's schema: what was text there is text in a CSV too."""
    text = [
        name
        for name, dtype in (stored_types or {}).items()
        if dtype.startswith(("String", "Categorical", "Enum"))
    ]
    text += config.text.columns
    codes = [*config.categorical, *config.ignore, *filter(None, (config.id, config.group))]
    reserved = set(BOOKKEEPING)
    if stored_types is not None:
        # Unless the version has a source column of that name, these are its own rows read back.
        reserved &= {
            given_name(name).casefold() for name in stored_types if name != given_name(name)
        }
    codes += worded_names(config)
    return open_source(config.data, config.csv, codes, text, None, reserved, stored_types)


def check_request(
    config: RunConfig, home: Path, source: Source | None = None
) -> tuple[Source, Target | None]:
    """Refuse what can be refused from the settings, the header, the target and the limits."""
    feature_set_of(config, home)
    for name in config.models:
        check_model_name(name)
    if config.text.model:
        require_library()
    source = source or open_input(config)
    with blaming(source.label):
        check_width(len(source.schema))
    for setting, column in config.named_columns:
        if setting not in COLUMN_LISTS:
            source.require(column, f"given as {setting}")
    header = Source.of(pl.DataFrame(schema=source.schema), source.label)
    header = header.beside(Derivation.declared(config, header, lambda message: None)[1])
    for setting, column in config.named_columns:
        header.require(column, f"given as {setting}")
    with blaming(source.label):
        if source.n_rows < MIN_LABELLED_ROWS:
            raise InputError(
                f"it has {source.n_rows} rows, and at least {MIN_LABELLED_ROWS} are needed."
            )
        for setting, column in config.named_columns:
            is_uuid = setting in ("id", "group") and header.schema[column] == pl.Binary
            if setting != "ignore" and not is_uuid and kind_of(header.schema[column]) == "other":
                raise InputError(
                    f"column {column!r} ({setting}) cannot have type {header.schema[column]}."
                )
        target = None
        if config.target is not None:
            target = Target.of(source.read([config.target]).to_series(), config)
            choose_metric(config.metric, target)
        if taken := [name for name in header.schema if name.casefold() in BOOKKEEPING]:
            raise InputError(f"the store needs the name {quoted(taken)}; name the step otherwise.")
        check_text(source, feature_names(list(source.schema), config))

    from latentab.encoders.devices import choose_device
    from latentab.learned.network import encoder_settings

    encoder_settings(config)
    choose_device(config.device)
    if config.warm_start:
        from latentab.pipeline.warm_sources import open_sources

        open_sources(config, home)
    return source, target


def check_text(source: Source, features: Sequence[str]) -> None:
    text, n_before = [name for name in features if kind_of(source.schema[name]) == "text"], 0
    for batch in source.batches(text) if text else ():
        check_cells(batch, n_before)
        n_before += len(batch)


def copy_input(job: Job, source: Source, copy: Path) -> dict[str, Any]:
    """Return what the manifest records of the input."""
    fingerprint = fingerprint_of(source.files)
    with blaming(source.label):
        source.rows.sink_parquet(copy, compression="lz4", row_group_size=125_000)
    location = str(Path(job.config.data).expanduser().absolute())
    notes = {"notes": list(source.notes)} if source.notes else {}
    return {"location": location, "fingerprint": fingerprint, "n_rows": source.n_rows, **notes}


def validate_snapshot(job: Job, training: bool) -> None:
    """Check against the feature set's suite, or infer one. An update is held to the columns that
    the encoder needs, but not to the size of the table that it was trained on."""
    from latentab.validation.checking import check
    from latentab.validation.suite import infer_suite, read_suite, role_expectations, write_suite

    config, source, stored = job.config, job.given(), job.feature_set.suite
    for note in _first(job.read("data", {}).get("notes", [])):
        job.warn(note)
    if stored.exists():
        suite = read_suite(stored)
    else:
        suite = infer_suite(source, config) if training else []
    suite = role_expectations(config, training) + [
        found for found in suite if training or not found["type"].startswith("expect_table_")
    ]
    with blaming(source.label):
        findings = check(source, suite)
    if critical := [finding.message for finding in findings if finding.critical]:
        remedy = [f"If the change is meant, edit {stored}, or delete it to infer a new suite."]
        lines = _first(critical) + (remedy if stored.exists() else [])
        if training and config.id:
            entity = find_repeated_entity(source, config)
            lines += [entity.sentence] if entity else []
        raise InputError("\n  ".join([f"{source.label} failed validation:", *lines]))
    for message in _first([finding.message for finding in findings]):
        job.warn(message)
    folder = job.staged.validation
    folder.mkdir(parents=True)
    write_suite(folder / "suite.json", job.feature_set.path.name, suite)
    summary = {"success": True, "expectations": len(suite), "warnings": len(findings)}
    result = {"format_version": 1, **summary, "findings": [asdict(f) for f in findings]}
    (folder / "result.json").write_text(json.dumps(result, indent=1))
    job.write("validation", {**summary, "findings": _first([f.message for f in findings])})
    log.info("Validated %s rows against %s expectations", f"{source.n_rows:,}", f"{len(suite):,}")


def _first(messages: list[str]) -> list[str]:
    rest = len(messages) - _MAX_SHOWN
    return messages[:_MAX_SHOWN] + ([f"... and {rest:,} more findings."] if rest > 0 else [])
