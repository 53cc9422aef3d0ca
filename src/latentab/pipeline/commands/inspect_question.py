"""What ``inspect`` says of a question: its dates, with their entities and labels."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from latentab.base.errors import InputError
from latentab.config import RunConfig, load_config
from latentab.config.question import LABEL
from latentab.data.clock import written
from latentab.data.target import Target
from latentab.derived.rows import DerivedRows
from latentab.inputs.pinning import Since, pin
from latentab.inspection.logs import suggested_question
from latentab.pipeline.commands.inspect_history import describe_histories
from latentab.pipeline.question import asked_rows
from latentab.pipeline.request import check_request, planned
from latentab.pipeline.summary import described
from latentab.readers.source import Source

log = logging.getLogger("latentab")

Document = dict[str, Any]
Inspected = tuple[RunConfig, Target | None, Document, list[Document]]
"""A question's config, its target, its description with its dates, and its history steps."""


def inspect_question(config: RunConfig, home: Path, like: Source) -> Inspected:
    """``like`` are the question's stand-in rows."""
    plan = planned(config, like, log.warning)[0]
    with TemporaryDirectory() as scratch:
        inputs = pin(plan.sources, Since(), Path(scratch), log.warning)
        source, target = check_request(config, home, asked_rows(config, plan, inputs, like))
        rows = DerivedRows.declared(config, source, log.warning, plan, inputs)
        histories = describe_histories(rows, plan, target, config)
    assert target is not None
    times, labels = source.read([str(config.time), LABEL])
    values = pl.Series(target.encode(labels), nan_to_null=True)
    mean = pl.lit(None) if target.task == "multiclass" else pl.mean("value")
    each = pl.DataFrame({"date": times, "value": values}).group_by("date")
    dates = each.agg(entities=pl.len(), labelled=pl.count("value"), label_rate=mean).sort("date")
    listed = [row | {"date": written(row["date"])} for row in dates.iter_rows(named=True)]
    question = described(config) | {"is_rate": target.task == "binary", "dates": listed}
    return config, target, question, histories


def inspect_as_log(config: RunConfig, home: Path, source: Source) -> Inspected | None:
    """Try a first question, if the table has no target and looks like an event log."""
    if config.target or config.steps or not (settings := suggested_question(source, config)):
        return None
    try:
        asking = load_config(config.model_dump(mode="json", exclude_defaults=True), settings)
        return inspect_question(asking, home, check_request(asking, home)[0])
    except InputError as error:
        log.warning("this looks like an event log, but a first question fails: %s", error)
        return None
