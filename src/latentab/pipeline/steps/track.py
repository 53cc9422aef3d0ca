"""The track step: log the staged version and its models to MLflow."""

import logging
from dataclasses import dataclass

from latentab.feature_store.manifest import TrackingRecord
from latentab.pipeline.state.result import StepResult
from latentab.pipeline.steps.pretrain import Pretrained
from latentab.pipeline.steps.stage import Staged
from latentab.pipeline.steps.train import Trained
from latentab.tracking.runs import log_run

log = logging.getLogger("latentab")


@dataclass(frozen=True)
class Tracked(StepResult):
    record: TrackingRecord


def track(staged: Staged, encoder: Pretrained, trained: Trained | None) -> Tracked:
    """``encoder`` is the one that the candidates were scored with, from before any refit."""
    work, candidates = staged.work, trained.candidates if trained else []
    record = log_run(work.home, staged.description, staged.files, encoder.files.encoder, candidates)
    log.info("Logged MLflow run %s", record.run_id)
    return Tracked(work, work.new_folder("track"), [], record)
