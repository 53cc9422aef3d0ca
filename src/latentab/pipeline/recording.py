"""The last steps: describe the staged version, log it to MLflow, and publish it."""

import hashlib
from typing import Any

import polars as pl

from latentab import __version__
from latentab.data.target import Target
from latentab.derived.derivation import Derivation
from latentab.evaluation.predictor import Predictor
from latentab.feature_store import publishing
from latentab.feature_store.layout import Manifest, VersionFolder
from latentab.learned.model import FeatureModel
from latentab.learned.warm_start import lookups_of
from latentab.pipeline.comparing import candidate_folder
from latentab.pipeline.job import Job, log
from latentab.pipeline.lookups import write_lookups
from latentab.pipeline.starting import suite_digest
from latentab.pipeline.warm_sources import spaces_behind
from latentab.readers.source import open_source
from latentab.tracking.runs import Models, log_run


def log_to_mlflow(job: Job, target: Target | None) -> None:
    details, model = _details(job, target), FeatureModel.load(job.staged.encoder)
    details["lookups"] = _publish_lookups(job, model, details)
    champion, predictors = None, []
    if evaluation := details["evaluation"]:
        champion = Predictor.load(job.staged.champion, model)
        # After a refit, the candidates still belong to the encoder that they were scored with.
        evaluated = FeatureModel.load(job.folder / "evaluated") if job.config.refit else model
        folders = (candidate_folder(job, position) for position in range(len(evaluation["scores"])))
        predictors = [Predictor.load(folder, evaluated) for folder in folders]
    models = Models(Derivation.load(job.staged.derived), model, champion, predictors)
    artifacts = [path for path in (job.staged.validation, job.staged.lookups) if path.exists()]
    tracked = log_run(job.home, details, models, artifacts)
    job.write("details", {**details, "mlflow": tracked})
    log.info("Logged MLflow run %s", tracked["run_id"])


def publish(job: Job) -> int:
    details = job.read("details")
    suite = job.staged.validation / "suite.json"
    details["suite_digest"] = job.read("origin")["suite"] or suite_digest(suite)
    promote = details["promotion"]["promoted"]
    return publishing.publish(
        job.feature_set, job.staged, details, promote=promote, first_suite=suite
    )


def _publish_lookups(job: Job, model: FeatureModel, details: Manifest) -> dict[str, Any]:
    assert model.network is not None
    if not model.network.encoder.publishes_vectors:
        return {}
    table = open_source(job.members) if job.members.exists() else job.source()
    spaces = spaces_behind(details["space"], details["encoder"])
    return write_lookups(
        job.staged, lookups_of(model, model.network.serving), model.embedding_columns, table, spaces
    )


def _details(job: Job, target: Target | None) -> Manifest:
    config = job.config.model_dump(mode="json", exclude={"data", "dask", "force"})
    evaluation = job.read("evaluation")
    if target:
        config |= {"task": target.task, "metric": evaluation["metric"]}
    schema = pl.read_parquet_schema(job.staged.parts[0].read_bytes())
    return {
        "made_by": "run",
        "latentab_version": __version__,
        "parent_version": job.read("origin")["parent"],
        "fingerprint": job.read("origin")["fingerprint"],
        "space": _space(job.staged),
        "n_rows": job.source().n_rows,
        "schema": {name: str(dtype) for name, dtype in schema.items()},
        "columns": {
            "source": list(job.given().schema),
            "derived": (job.read("derivation") or {}).get("columns", []),
            **job.read("columns"),
        },
        "config": {"data": job.read("data")["location"], **config},
        **{
            record: job.read(record)
            for record in ("data", "validation", "derivation", "split", "encoder", "promotion")
        },
        "memory": job.read("memory"),
        "evaluation": evaluation,
        "curves": job.read("curves"),
        "warnings": job.warnings(),
    }


def _space(version: VersionFolder) -> str:
    """Two versions' learned columns are comparable only if their encoders' files are the same."""
    digest = hashlib.sha256()
    for path in sorted(version.encoder.iterdir()):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
