"""Writing rows with their learned columns into a staged version, batch by batch."""

import shutil
from pathlib import Path

import polars as pl

from latentab.encoders.devices import choose_device
from latentab.features.model import FeatureModel
from latentab.pipeline.history import Past
from latentab.pipeline.job import Job, log
from latentab.pipeline.ledger import fold_codes, read_ledger
from latentab.pipeline.monitoring import save_profile
from latentab.progress import progress_bar


def embed(job: Job) -> None:
    model = FeatureModel.load(job.staged.encoder, str(choose_device(job.config.device)))
    source, ledger, start = job.source(), read_ledger(job), 0
    past = Past.of(job, ledger)
    ledger = ledger.with_columns(past.written_at)
    for folder in (job.staged.data, job.staged.superseded):
        shutil.rmtree(folder, ignore_errors=True)  # a refit embeds again
    with progress_bar("Embedding") as advance:
        for batch in source.batches():
            rows = stored_rows(model, batch, ledger.slice(start, len(batch)))
            rows.write_parquet(next_part(job, job.staged.data))
            start += len(batch)
            advance(start / source.n_rows)
    for batch, entries in past.superseded(job, ledger):
        stored_rows(model, batch, entries).write_parquet(next_part(job, job.staged.superseded))
    save_profile(job, model, ledger)
    job.write("columns", {"embedding": model.embedding_columns, "scores": model.score_columns})
    n_columns = len(model.embedding_columns), len(model.score_columns)
    log.info("Embedded %s rows: %d emb_* and %d score_* columns", f"{start:,}", *n_columns)


def stored_rows(model: FeatureModel, batch: pl.DataFrame, ledger: pl.DataFrame) -> pl.DataFrame:
    """The source's columns, the learned ones, then the bookkeeping."""
    return batch.hstack(model.transform(batch, fold_codes(ledger))).hstack(ledger)


def next_part(job: Job, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{job.token}-{sum(1 for _ in folder.iterdir()):06}.parquet"
