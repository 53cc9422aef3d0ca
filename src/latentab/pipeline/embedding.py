"""Writing rows with their learned columns into a staged version, one part at a time."""

import shutil
from pathlib import Path

import polars as pl

from latentab.encoders.devices import choose_device
from latentab.learned.model import FeatureModel
from latentab.pipeline.history import Past
from latentab.pipeline.job import Job, log
from latentab.pipeline.ledger import fold_codes, read_ledger
from latentab.pipeline.monitoring import save_profile
from latentab.pipeline.spreading import Spread
from latentab.progress import progress_bar
from latentab.readers.source import blaming


def embed(job: Job, spread: Spread | None = None) -> None:
    model, source, ledger = _model(job), job.source(), read_ledger(job)
    past = Past.of(job, ledger)
    ledger = ledger.with_columns(past.written_at)
    for folder in (job.staged.data, job.staged.superseded):
        shutil.rmtree(folder, ignore_errors=True)  # a refit embeds again
    for batch, entries in past.superseded(job, ledger):
        stored_rows(model, batch, entries).write_parquet(next_part(job, job.staged.superseded))
    save_profile(job, model, ledger)
    size = source.batch_rows
    ledger.write_parquet(_entries(job), compression="lz4", row_group_size=max(size, 10_000))
    del ledger, past
    job.staged.data.mkdir()
    parts = [(job, position, size) for position in range(-(-source.n_rows // size))]
    drafts = spread(embed_part, parts) if spread else (_write_part(model, *part) for part in parts)
    with progress_bar("Embedding") as advance:
        for position, draft in enumerate(drafts):
            draft.rename(_part(job, job.staged.data, position))
            advance((position + 1) / len(parts))
    _entries(job).unlink()
    job.write("columns", {"embedding": model.embedding_columns, "scores": model.score_columns})
    n_columns = len(model.embedding_columns), len(model.score_columns)
    log.info("Embedded %s rows: %d emb_* and %d score_* columns", f"{source.n_rows:,}", *n_columns)


def embed_part(job: Job, position: int, size: int) -> Path:
    """On a worker, which loads the model for itself."""
    return _write_part(_model(job), job, position, size)


def _write_part(model: FeatureModel, job: Job, position: int, size: int) -> Path:
    """Under a name of its own, so that what a lost worker leaves never enters the version."""
    source = job.source()
    with blaming(source.label):
        batch = source.rows.slice(position * size, size).collect()
    entries = pl.scan_parquet(_entries(job), glob=False).slice(position * size, size).collect()
    stored_rows(model, batch, entries).write_parquet(draft := job.draft(".parquet"))
    return draft


def stored_rows(model: FeatureModel, batch: pl.DataFrame, ledger: pl.DataFrame) -> pl.DataFrame:
    """The source's columns, the learned ones, then the bookkeeping."""
    learned = model.transform(batch, fold_codes(ledger))
    return batch.hstack(learned).hstack(ledger.cast({"_split": pl.String}))


def next_part(job: Job, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return _part(job, folder, sum(1 for _ in folder.iterdir()))


def _part(job: Job, folder: Path, position: int) -> Path:
    return folder / f"{job.token}-{position:06}.parquet"


def _entries(job: Job) -> Path:
    return job.folder / "entries.parquet"


def _model(job: Job) -> FeatureModel:
    return FeatureModel.load(job.staged.encoder, str(choose_device(job.config.device)))
