"""Logging the encoder and the predictors as MLflow models that take raw rows."""

import json
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

import mlflow
import polars as pl
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, DataType, Schema

from latentab import __version__
from latentab.data.target import Target
from latentab.evaluation.candidates import Predictor
from latentab.features.model import FeatureModel
from latentab.preparation.columns import Column
from latentab.tracking.serving import ARTIFACT

_PINNED = ("lightgbm", "numpy", "pandas", "polars", "torch")


def log_model(name: str, model: FeatureModel | Predictor) -> str:
    """Log to the active run, and return the model's URI."""
    features = model.feature_model if isinstance(model, Predictor) else model
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / ARTIFACT
        features.save(folder)
        if isinstance(model, Predictor):
            assert features.target is not None
            model.save(folder / "predictor")
            outputs = _prediction_specs(features.target)
        else:
            outputs = [ColSpec("float", n) for n in model.embedding_columns + model.score_columns]
        inputs = [_input_spec(column) for column in features.preparation.columns.columns]
        return mlflow.pyfunc.log_model(
            name=name,
            python_model=str(Path(__file__).with_name("model_script.py")),
            artifacts={ARTIFACT: str(folder)},
            signature=ModelSignature(Schema(inputs), Schema(outputs)),
            pip_requirements=list(_requirements()),
        ).model_uri


def _input_spec(column: Column) -> ColSpec:
    """MLflow refuses int64 for ``double`` and nulls for ``long``, and neither nullable booleans
    nor zoned times pass its types. Those columns are ``any``, and the preparation checks them."""
    exact = {"String": DataType.string, "Float32": DataType.double, "Float64": DataType.double}
    return ColSpec(exact.get(column.dtype, AnyType()), column.name)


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
