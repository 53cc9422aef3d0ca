"""Logging the encoder and the predictors as MLflow models that take raw rows."""

import json
import shutil
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

import mlflow
import polars as pl
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import AnyType, ColSpec, DataType, Schema

from latentab import __version__
from latentab.data.target import Target
from latentab.derived.derivation import Derivation
from latentab.evaluation.predictor import Predictor
from latentab.learned.model import FeatureModel
from latentab.loaded_version import save_artifact
from latentab.models import EXTRAS
from latentab.names import given_name
from latentab.preprocessing.sentences import Sentences
from latentab.tracking.client import Run
from latentab.tracking.serving import ARTIFACT

_PINNED = ("lightgbm", "numpy", "pandas", "polars", "torch")


def log_model(run: Run, name: str, model: FeatureModel | Predictor, derivation: Derivation) -> str:
    """Log a model with the run's parameters, and return its id.

    ``mlflow.pyfunc.log_model`` would do the same, but only to the process-wide tracking URI.
    """
    client = run.client
    logged = client.create_logged_model(
        run.experiment_id, name, run.id, params=client.get_run(run.id).data.params
    )
    model_id, status = logged.model_id, "FAILED"
    described = Model(logged.artifact_location, run.id, model_uuid=model_id, model_id=model_id)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            _save(Path(scratch), described, model, derivation)
            client.log_model_artifacts(model_id, str(Path(scratch) / "model"))
        client.log_outputs(run.id, [LoggedModelOutput(model_id, step=0)])
        status = "READY"
    finally:
        client.finalize_logged_model(model_id, status)
    return model_id


def _save(
    scratch: Path, described: Model, model: FeatureModel | Predictor, derivation: Derivation
) -> None:
    features = model.feature_model if isinstance(model, Predictor) else model
    save_artifact(scratch / ARTIFACT, model, derivation)
    if isinstance(model, Predictor):
        assert features.target is not None
        outputs = _prediction_specs(features.target)
    else:
        outputs = [ColSpec("float", n) for n in model.embedding_columns + model.score_columns]
    libraries = [EXTRAS.get(model.candidate.model)] if isinstance(model, Predictor) else []
    texts = features.preprocessor.columns.texts
    if any(column.text and isinstance(column.text.fitted, Sentences) for column in texts):
        libraries.append("sentence-transformers")
    extras = [f"{library}=={metadata.version(library)}" for library in libraries if library]
    needed = derivation.needed_for(features.preprocessor.columns.types)
    inputs = [spec for pair in needed.items() for spec in _input_specs(*pair)]
    optional = dict.fromkeys(given_name(n) for n in derivation.optional if n not in needed)
    inputs += [ColSpec(AnyType(), name, required=False) for name in optional]
    mlflow.pyfunc.save_model(
        scratch / "model",
        mlflow_model=described,
        python_model=str(Path(__file__).with_name("model_script.py")),
        artifacts={ARTIFACT: str(scratch / ARTIFACT)},
        signature=ModelSignature(Schema(inputs), Schema(outputs)),
        pip_requirements=[*_requirements(), *extras],
    )
    for compiled in list((scratch / "model").rglob("__pycache__")):
        shutil.rmtree(compiled)


def _input_specs(name: str, dtype: str) -> list[ColSpec]:
    """MLflow refuses int64 for ``double`` and nulls for ``long``, and has no type for nullable
    booleans or times with a zone. Such columns are declared as ``any``, and we check them."""
    exact = {"String": DataType.string, "Float32": DataType.double, "Float64": DataType.double}
    if (own := given_name(name)) == name:
        return [ColSpec(exact.get(dtype, AnyType()), name)]
    # A column that we renamed has the user's name in new rows, and ours in stored rows.
    return [ColSpec(AnyType(), each, required=False) for each in (own, name)]


def _prediction_specs(target: Target) -> list[ColSpec]:
    label = pl.Series(target.classes or [0.0]).dtype
    kind = {pl.String: "string", pl.Boolean: "boolean", pl.Float64: "double"}.get(
        type(label), "long"
    )
    shares = [ColSpec("double", f"proba_{name}") for name in target.class_names]
    return [ColSpec(kind, "prediction"), *shares]


@cache
def _requirements() -> tuple[str, ...]:
    """latentab is named by where it was installed from, since no index carries it."""
    origin = json.loads(metadata.distribution("latentab").read_text("direct_url.json") or "{}")
    own = f"latentab @ {origin['url']}" if origin else f"latentab=={__version__}"
    if vcs := origin.get("vcs_info"):
        own = f"latentab @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return (own, *(f"{name}=={metadata.version(name).partition('+')[0]}" for name in _PINNED))
