"""The embed step: write every row with its learned columns, one file at a time."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from latentab.config import Roles, RunConfig
from latentab.data.split import SPLIT_NAMES, TEST, VALIDATION, sample_mask
from latentab.encoders.devices import choose_device
from latentab.learned.folds import NO_FOLD
from latentab.learned.model import FeatureModel
from latentab.pipeline.state.ordered import mapped_in_order
from latentab.pipeline.state.result import StepResult, Warnings, files_in_step
from latentab.pipeline.state.scratch import unique_name
from latentab.pipeline.state.work import Work
from latentab.pipeline.steps.derive import Table
from latentab.pipeline.steps.pretrain import Pretrained
from latentab.pipeline.steps.split import Splits
from latentab.pipeline.stored.inherited import Past
from latentab.pipeline.stored.parts import Parts, file_spans
from latentab.readers.source import blaming
from latentab.runtime.progress import progress_bar
from latentab.validation.drift import SAMPLE_ROWS, Profile

log = logging.getLogger("latentab")
_LEDGER = "ledger.parquet"


@dataclass(frozen=True)
class Embedded(StepResult):
    """The version's rows, and the profile that later rows' drift is measured against."""


def embed(table: Table, splits: Splits, encoder: Pretrained, config: RunConfig) -> Embedded:
    folder = table.work.new_folder("embed-refitted" if encoder.record.refitted else "embed")
    files, source, warn = files_in_step(folder), table.source, Warnings()
    model = encoder.model_on(device := str(choose_device(config.device)))
    # The ledger is the bookkeeping columns. As an Enum, _split takes one byte for each row.
    ledger = splits.keys().with_columns(
        _split=pl.Series(SPLIT_NAMES, dtype=pl.Enum(SPLIT_NAMES)).gather(splits.codes),
        _fold=pl.Series(encoder.folds()).replace(NO_FOLD, None),
    )
    past = Past.of(table.snapshot.base, source, ledger, config)
    ledger, superseded = (
        ledger.with_columns(past.written_at),
        Parts(files.superseded, config.rows_per_file),
    )
    if config.keep_superseded:
        for batch, entries in past.superseded(source.schema, ledger, warn):
            superseded.write(stored_rows(model, batch, entries))
    size = source.batch_rows
    ledger.write_parquet(folder / _LEDGER, compression="lz4", row_group_size=max(size, 10_000))
    del ledger, past
    spans = file_spans(source.n_rows, size, tapers=config.time is not None)
    names = Parts(files.data, config.rows_per_file)

    def pieces() -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        entries = pl.scan_parquet(folder / _LEDGER, glob=False)
        for span in spans:
            with blaming(source.label):
                batch = source.rows.slice(*span).collect()
            yield batch, entries.slice(*span).collect()

    write = partial(_write_part, model, table.work)
    drafts = mapped_in_order(write, pieces(), len(spans) > 1 and device == "cpu")
    with progress_bar("Embedding") as advance:
        for n_done, draft in enumerate(drafts, 1):
            names.take(draft)
            advance(n_done / len(spans))
    (folder / _LEDGER).unlink()
    _profile(table, splits, model, config).save(files.profile)
    n_columns = len(model.embedding_columns), len(model.score_columns)
    log.info("Embedded %s rows: %d emb_* and %d score_* columns", f"{source.n_rows:,}", *n_columns)
    return Embedded(table.work, folder, warn)


def stored_rows(model: FeatureModel, batch: pl.DataFrame, ledger: pl.DataFrame) -> pl.DataFrame:
    """Return the rows as the store holds them: source, learned, then bookkeeping columns."""
    learned = model.transform(batch, ledger["_fold"].fill_null(NO_FOLD).to_numpy())
    return batch.hstack(learned).hstack(ledger.cast({"_split": pl.String}))


def _write_part(model: FeatureModel, work: Work, batch: pl.DataFrame, ledger: pl.DataFrame) -> Path:
    """Write under a new name, so that what a lost worker leaves never enters the version."""
    draft = work.folder / f"{unique_name()}.parquet"
    stored_rows(model, batch, ledger).write_parquet(draft)
    return draft


def _profile(table: Table, splits: Splits, model: FeatureModel, config: Roles) -> Profile:
    held_out = sample_mask(np.isin(splits.codes, (VALIDATION, TEST)), SAMPLE_ROWS, 0)
    rows = table.source.take(held_out, model.preprocessor.columns.names)
    # Columns that follow the calendar always drift, so they are not watched.
    return Profile.of(model, rows, {config.time or "", *table.dated_columns})
