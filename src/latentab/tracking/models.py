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
from latentab.derived.derivation import Derivation
from latentab.evaluation.predictor import Predictor
from latentab.learned.model import FeatureModel
from latentab.models import EXTRAS
from latentab.names import given_name
from latentab.preprocessing.sentences import Sentences
from latentab.tracking.serving import ARTIFACT

_PINNED = ("lightgbm", "numpy", "pandas", "polars", "torch")


def log_model(name: str, model: FeatureModel | Predictor, derivation: Derivation) -> str:
    """Log to the active run, and return the model's URI."""
    features = model.feature_model if isinstance(model, Predictor) else model
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / ARTIFACT
        features.save(folder)
        derivation.save(folder / "derived")
        if isinstance(model, Predictor):
            assert features.target is not None
            model.save(folder / "predictor")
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
        return mlflow.pyfunc.log_model(
            name=name,
            python_model=str(Path(__file__).with_name("model_script.py")),
            artifacts={ARTIFACT: str(folder)},
            signature=ModelSignature(Schema(inputs), Schema(outputs)),
            pip_requirements=[*_requirements(), *extras],
        ).model_uri


def _input_specs(name: str, dtype: str) -> list[ColSpec]:
    """MLflow refuses int64 for ``double`` and nulls for ``long``, and neither nullable booleans
    nor zoned times pass its types. Those columns are ``any``, and the preparation checks them."""
    exact = {"String": DataType.string, "Float32": DataType.double, "Float64": DataType.double}
    if (own := given_name(name)) == name:
        return [ColSpec(exact.get(dtype, AnyType()), name)]
    # A renamed column comes under the user's name or, in rows of the store, under ours.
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
