"""Writing rows with their learned columns into a staged version, batch by batch."""

from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from latentab.encoders.devices import choose_device
from latentab.features.model import FeatureModel
from latentab.pipeline.job import Job, log
from latentab.pipeline.ledger import fold_codes, read_ledger
from latentab.progress import progress_bar


def embed(job: Job) -> None:
    model = FeatureModel.load(job.staged.encoder, str(choose_device(job.config.device)))
    source, ledger, start, now = job.source(), read_ledger(job), 0, datetime.now(UTC)
    with progress_bar("Embedding") as advance:
        for batch in source.batches():
            stored_rows(model, batch, ledger.slice(start, len(batch)), now).write_parquet(
                next_part(job)
            )
            start += len(batch)
            advance(start / source.n_rows)
    job.write("columns", {"embedding": model.embedding_columns, "scores": model.score_columns})
    n_columns = len(model.embedding_columns), len(model.score_columns)
    log.info("Embedded %s rows: %d emb_* and %d score_* columns", f"{start:,}", *n_columns)


def stored_rows(
    model: FeatureModel, batch: pl.DataFrame, ledger: pl.DataFrame, now: datetime
) -> pl.DataFrame:
    """The source's columns, the learned ones, then the bookkeeping."""
    learned = model.transform(batch, fold_codes(ledger))
    return batch.hstack(learned).hstack(ledger.with_columns(_written_at=now))


def next_part(job: Job) -> Path:
    """Named after the job, so that no two versions have a file name in common."""
    job.staged.data.mkdir(parents=True, exist_ok=True)
    return job.staged.data / f"{job.folder.name}-{len(job.staged.parts):06}.parquet"
