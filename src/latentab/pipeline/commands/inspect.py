"""``inspect``: what a run would make of each column, from a sample and with no training."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab.base.errors import InputError
from latentab.base.names import A_COPY
from latentab.config import Learning, Roles, RunConfig
from latentab.data.kinds import as_text, kind_of
from latentab.data.rows import Rows
from latentab.data.split import TRAIN, sample_mask, split_method, split_rows
from latentab.data.target import Target
from latentab.derived.history.resolving import open_log
from latentab.derived.rows import DerivedRows
from latentab.inspection.entities import LABEL_DELAY, find_repeated_entity, lacks_label_delay
from latentab.inspection.hints import Hint, find_hints, flags, sentences
from latentab.inspection.template import config_text, question_text
from latentab.pipeline.commands.inspect_history import inspect_histories
from latentab.pipeline.commands.inspect_question import inspect_as_log, inspect_question
from latentab.pipeline.commands.out_file import check_out
from latentab.pipeline.request import check_request
from latentab.pipeline.state.work import feature_set_of
from latentab.places.paths import absolute
from latentab.preprocessing.columns import feature_names
from latentab.preprocessing.repeats import mark_copies
from latentab.preprocessing.target_copies import target_copies
from latentab.preprocessing.treatment import Treatment, numbers_of, treatments
from latentab.readers.source import Source, blaming

log = logging.getLogger("latentab")

_MAX_ROWS, _MAX_CELLS, _MIN_ROWS = 50_000, 5_000_000, 500
# The sample comes from this many evenly spaced stretches of rows, and the rest is never read.
_N_STRETCHES = 20
_ROLES = {
    "target": "the target",
    "id": "the id",
    "group": "the group",
    "weight": "the row weights",
    "split.column": "the split",
    "ignore": "listed in ignore",
}


def inspect_table(config: RunConfig, home: Path, out: Path | None) -> dict[str, Any]:
    """Describe the columns, and write a config to ``out``, or else to ``NAME.yaml`` if free."""
    if out and out.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{out}: a config's name must end in .yaml or .yml.")
    source, target = check_request(config, home)
    name = feature_set_of(config, home).name
    for note in source.notes:
        log.warning("%s", note)
    if found := (inspect_question if config.label else inspect_as_log)(config, home, source):
        return _of_log(*found, home, out)
    histories = inspect_histories(source, target, config)
    sample = _derived(Source.of(_sample(source), source.label), config)
    with blaming(source.label):
        rows, repeats = mark_copies(Rows.of(sample, config, target), config)
        train = _training_rows(rows, config, len(sample) < source.n_rows)
        treated = treatments(train.frame, feature_names(sample.columns, config), config)
        hints = find_hints(train, treated, config)
        treated |= dict.fromkeys(target_copies(train, treated, config), Treatment(None, A_COPY))
    entity = find_repeated_entity(source, config)
    advice = [entity and entity.sentence, repeats.warning()]
    if entity:
        hints = [hint for hint in hints if (hint.kind, hint.column) != ("group", entity.column)]
    advice += sentences(hints, limit=20)
    options = [flags([hint]) for hint in hints]
    if entity:
        hints.insert(0, Hint("group", entity.column, entity.evidence, entity.setting))
        options.insert(0, entity.flags)
    if asks_for_delay := lacks_label_delay(source, config, entity):
        advice.append(LABEL_DELAY)
    if not any(found.role for found in treated.values()) and not histories:
        log.warning("no column is left to use as a feature, so a run would stop.")
    dates = [column for column, found in treated.items() if found.role == "datetime"]
    if entity and entity.time:
        dates = list(dict.fromkeys([entity.time, *dates]))
    path = out or Path(f"{name}.yaml")
    written = _saved(
        config_text(config, hints, dates, path, asks_for_delay), path, out, home, config
    )
    reasons = {column: _ROLES[key] for key, column in config.named_columns[::-1] if key in _ROLES}
    return {
        "name": name,
        "data": source.label,
        "n_rows": source.n_rows,
        "n_sampled": len(sample),
        "target": config.target,
        "task": target and target.task,
        "split": split_method(config),
        "columns": [
            _described(values, treated.get(values.name) or _left_out(values.name, reasons))
            for values in sample
        ],
        "question": None,
        "history": histories,
        "hints": [
            {
                **{key: getattr(hint, key) for key in ("kind", "column", "evidence", "setting")},
                "flags": option,
            }
            for hint, option in zip(hints, options, strict=True)
        ],
        "advice": [sentence for sentence in advice if sentence],
        "warnings": list(source.notes),
        "config": str(path),
        "config_written": written,
    }


def _of_log(
    config: RunConfig,
    target: Target | None,
    question: dict[str, Any],
    histories: list[dict[str, Any]],
    home: Path,
    out: Path | None,
) -> dict[str, Any]:
    """Describe the columns of a question's log, which are summarised and not used as they are."""
    events, name = open_log(config.asked_step, config), feature_set_of(config, home).name
    own = next(each["inputs"] for each in histories if each["table"] == absolute(config.data))
    reasons: dict[str | None, str] = {
        config.id: "the id",
        config.time: "the events' time",
        **dict.fromkeys(config.ignore, _ROLES["ignore"]),
    }
    treated = {column: Treatment(role, "summarised over time") for column, role in own.items()}
    sample, path = _sample(events), out or Path(f"{name}.yaml")
    return {
        "name": name,
        "data": events.label,
        "n_rows": events.n_rows,
        "n_sampled": len(sample),
        "target": config.target,
        "task": target and target.task,
        "split": split_method(config),
        "columns": [
            _described(
                v, treated.get(v.name) or Treatment(None, reasons.get(v.name, "not summarised"))
            )
            for v in sample
        ],
        "question": question,
        "history": histories,
        "hints": [],
        "advice": [],
        "warnings": list(events.notes),
        "config": str(path),
        "config_written": _saved(question_text(config, path), path, out, home, config),
    }


def _saved(text: str, path: Path, out: Path | None, home: Path, config: RunConfig) -> bool:
    check_out(path, home, config.places)
    if not (written := _write_new(path, text)) and out:
        raise InputError(f"{out} exists, and inspect overwrites nothing. Give another --out.")
    return written


def _sample(source: Source) -> pl.DataFrame:
    """Return a sample of the rows, in the table's order."""
    size = min(max(_MAX_CELLS // len(source.schema), _MIN_ROWS), _MAX_ROWS)
    if source.n_rows <= size:
        return source.read()
    step, parts = source.n_rows / _N_STRETCHES, []
    for number in range(_N_STRETCHES):
        with blaming(source.label):
            rows = source.rows.slice(int(number * step), min(int(step), size)).collect()
        parts.append(
            rows.filter(sample_mask(np.ones(len(rows), bool), size // _N_STRETCHES, number))
        )
    return pl.concat(parts, rechunk=True)


def _derived(sample: Source, config: Roles) -> pl.DataFrame:
    return DerivedRows.declared(config, sample, lambda message: None).one_per_group().read()


def _training_rows(rows: Rows, config: Learning, is_sample: bool) -> Rows:
    """Users act on hints, so hints must come only from the rows that a run would train on."""
    try:
        return rows.where(split_rows(rows, config) == TRAIN)
    except InputError as error:
        if not is_sample:
            raise
        log.warning("in the sample, %s", error)  # the whole table may have enough
        return rows


def _left_out(column: str, reasons: dict[str, str]) -> Treatment:
    if column.startswith("__index_level_"):
        return Treatment(None, reasons.get(column, "a saved pandas index"))
    return Treatment(None, reasons.get(column, "left out by a derive step"))


def _described(values: pl.Series, treatment: Treatment) -> dict[str, Any]:
    plain = kind_of(values.dtype) != "other"
    if values.dtype.is_float():
        numbers = numbers_of(values)
        present = pl.Series(numbers[np.isfinite(numbers)])
    else:
        present = (as_text(values) if kind_of(values.dtype) == "text" else values).drop_nulls()
    return {
        "name": values.name,
        "type": str(values.dtype.base_type()),
        "role": treatment.role,
        "why": treatment.why,
        "missing_share": round(1 - len(present) / len(values), 6),
        "n_distinct": present.n_unique() if plain else None,
    }


def _write_new(path: Path, text: str) -> bool:
    """Write a new file, or return False if one exists."""
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Give another --out.") from error
    return True
