"""The last steps: describe the staged version, log it to MLflow, and publish it."""

import hashlib
import shutil
from typing import Any

import polars as pl

from latentab import __version__
from latentab.data.target import Target
from latentab.evaluation.candidates import Predictor
from latentab.feature_store import publishing
from latentab.feature_store.layout import Manifest, VersionFolder
from latentab.features.model import FeatureModel
from latentab.pipeline.comparing import candidate_folder
from latentab.pipeline.job import Job, log
from latentab.pipeline.results import summarise
from latentab.tracking.runs import link_to_version, log_run


def log_to_mlflow(job: Job, target: Target | None) -> None:
    details, model = _details(job, target), FeatureModel.load(job.staged.encoder)
    champion, predictors = None, []
    if evaluation := details["evaluation"]:
        champion = Predictor.load(job.staged.champion, model)
        # After a refit, the candidates still belong to the encoder that they were scored with.
        evaluated = FeatureModel.load(job.folder / "evaluated") if job.config.refit else model
        folders = (candidate_folder(job, position) for position in range(len(evaluation["scores"])))
        predictors = [Predictor.load(folder, evaluated) for folder in folders]
    artifacts = [job.staged.validation, *job.folder.glob("input_weights.json")]
    tracked = log_run(job.home, details, model, champion, predictors, job.read("curves"), artifacts)
    job.write("details", {**details, "mlflow": tracked})
    log.info("Logged MLflow run %s", tracked["run_id"])


def publish(job: Job) -> dict[str, Any]:
    details = job.read("details")
    promote = not job.config.require_lift or details["evaluation"]["verdict"] == "helps"
    suite = shutil.copyfile(job.staged.validation / "suite.json", job.folder / "suite.json")
    number = publishing.publish(
        job.feature_set, job.staged, details, promote=promote, first_suite=suite
    )
    link_to_version(job.home, job.feature_set.folder(number))
    return summarise(job.feature_set, number)


def _details(job: Job, target: Target | None) -> Manifest:
    config = job.config.model_dump(mode="json", exclude={"data"})
    evaluation = job.read("evaluation")
    if target:
        config |= {"task": target.task, "metric": evaluation["metric"]}
    schema = pl.read_parquet_schema(job.staged.parts[0].read_bytes())
    return {
        "made_by": "run",
        "latentab_version": __version__,
        "parent_version": None,
        "space": _space(job.staged),
        "n_rows": job.read("data")["n_rows"],
        "schema": {name: str(dtype) for name, dtype in schema.items()},
        "columns": {"source": list(job.source().schema), **job.read("columns")},
        "config": {"data": job.read("data")["location"], **config},
        **{record: job.read(record) for record in ("data", "validation", "split", "encoder")},
        "evaluation": evaluation,
        "warnings": job.read("warnings", []),
    }


def _space(version: VersionFolder) -> str:
    """Two versions' learned columns are comparable only if their encoders' files are the same."""
    digest = hashlib.sha256()
    for path in sorted(version.encoder.iterdir()):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
