"""The validate step: check the input against the feature set's Great Expectations suite."""

import json
import logging
from dataclasses import asdict, dataclass

from latentab.base.errors import InputError
from latentab.config import RunConfig
from latentab.feature_store.layout import SUITE
from latentab.feature_store.manifest import ValidationRecord
from latentab.inspection.entities import find_repeated_entity
from latentab.pipeline.state.result import StepResult, Warnings, files_in_step
from latentab.pipeline.steps.snapshot import InputCopy, Snapshot
from latentab.readers.source import blaming
from latentab.validation.checking import check, columns_of
from latentab.validation.suite import infer_suite, read_suite, role_expectations, write_suite

log = logging.getLogger("latentab")
_MAX_SHOWN = 10


@dataclass(frozen=True)
class Validated(StepResult):
    record: ValidationRecord


def validate(given: InputCopy, config: RunConfig, partial: bool = False) -> Validated:
    """Refuse the input if a critical expectation fails, and warn of the others.

    A run infers a suite if the feature set has none. An update may have any number of rows, and
    needs only the columns that the encoder reads, so the expectations of the whole table are left
    out for it. With ``partial``, so are those that name a column which the input lacks.
    """
    work, source, warn = given.work, given.source, Warnings()
    training, stored = isinstance(given, Snapshot), work.feature_set.storage.path(SUITE)
    place = work.feature_set.storage.location(SUITE)
    for note in _first(given.data.notes):
        warn(note)
    if stored.exists():
        suite = read_suite(stored)
    else:
        suite = infer_suite(source, config) if training else []
    suite = role_expectations(config, training) + [
        found for found in suite if training or not found["type"].startswith("expect_table_")
    ]
    if partial:
        suite = [found for found in suite if set(columns_of(found)) <= set(source.schema)]
    with blaming(source.label):
        findings = check(source, suite)
    if critical := [finding.message for finding in findings if finding.critical]:
        remedy = [f"If the change is meant, edit {place}, or delete it to infer a new suite."]
        lines = _first(critical) + (remedy if stored.exists() else [])
        if training and config.id:
            entity = find_repeated_entity(source, config)
            lines += [entity.sentence] if entity else []
        raise InputError("\n  ".join([f"{source.label} failed validation:", *lines]))
    messages = _first([finding.message for finding in findings])
    for message in messages:
        warn(message)
    record = ValidationRecord(
        success=True, expectations=len(suite), warnings=len(findings), findings=messages
    )
    folder = work.new_folder("validate")
    (out := files_in_step(folder).validation).mkdir(parents=True)
    write_suite(out / SUITE, work.name, suite)
    result = {"format_version": 1, **record.as_json(), "findings": [asdict(f) for f in findings]}
    (out / "result.json").write_text(json.dumps(result, indent=1))
    log.info("Validated %s rows against %s expectations", f"{source.n_rows:,}", f"{len(suite):,}")
    return Validated(work, folder, warn, record)


def _first(messages: list[str]) -> list[str]:
    rest = len(messages) - _MAX_SHOWN
    return messages[:_MAX_SHOWN] + ([f"... and {rest:,} more findings."] if rest > 0 else [])
