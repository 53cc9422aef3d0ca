"""The signatures of the logged models.

A signature names no inputs, since MLflow would then check requests itself. Its types refuse
integers for a ``double`` and nulls for a ``long``, and with ``any`` it cannot read a CSV request.
"""

import polars as pl
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from latentab.applying.loaded_version import LoadedVersion
from latentab.applying.recent_events import EVENTS
from latentab.base.names import given_name
from latentab.data.target import Target
from latentab.tracking.backend import is_unity_catalog


def signature_of(loaded: LoadedVersion, predicts: bool) -> ModelSignature:
    """Unity Catalog takes no model whose inputs are not named."""
    model = loaded.model
    outputs = [ColSpec("float", name) for name in model.embedding_columns + model.score_columns]
    if predicts and model.target:
        outputs = _prediction_specs(model.target)
    return ModelSignature(
        Schema(_input_specs(loaded)) if is_unity_catalog() else None, Schema(outputs)
    )


def input_types(loaded: LoadedVersion) -> dict[str, str]:
    """Return the columns that a request needs, with the types that they had in training."""
    return {given_name(name): dtype for name, dtype in loaded.needs.items()}


def _input_specs(loaded: LoadedVersion) -> list[ColSpec]:
    """A column that we renamed has the user's name in new rows, and ours in stored rows."""
    keys = (name for history in loaded.derivation.histories for name in history.settings.key)
    names = [*input_types(loaded), *loaded.needs, *map(given_name, loaded.derivation.optional)]
    first = given_name(next(keys, names[0]))
    return [ColSpec(AnyType(), n, required=n == first) for n in dict.fromkeys([*names, EVENTS])]


def _prediction_specs(target: Target) -> list[ColSpec]:
    label = pl.Series(target.classes or [0.0]).dtype
    kind = {pl.String: "string", pl.Boolean: "boolean", pl.Float64: "double"}.get(
        type(label), "long"
    )
    shares = [ColSpec("double", f"proba_{name}") for name in target.class_names]
    return [ColSpec(kind, "prediction"), *shares]
