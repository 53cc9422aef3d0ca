"""The signatures of the logged models, and keeping MLflow from checking rows against them.

Every input column is of type ``any``, and we check the values. MLflow's own types would refuse
integers for a ``double``, nulls for a ``long`` and a pandas category for a ``string``.
"""

from functools import cache
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
import polars as pl
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from latentab.applying.loaded_version import LoadedVersion
from latentab.base.names import given_name
from latentab.data.spelling import matching_names
from latentab.data.target import Target

_loaded: set[tuple[str, ...]] = set()
"""The input columns of each model that this process has loaded."""


def signature_of(loaded: LoadedVersion, predicts: bool) -> ModelSignature:
    model = loaded.model
    outputs = [ColSpec("float", name) for name in model.embedding_columns + model.score_columns]
    if predicts and model.target:
        outputs = _prediction_specs(model.target)
    return ModelSignature(Schema(_input_specs(loaded)), Schema(outputs))


def take_over_checks(loaded: LoadedVersion) -> None:
    """Make MLflow hand this version's models their rows as they come."""
    _loaded.add(tuple(spec.name for spec in _input_specs(loaded)))
    _wrap_mlflow()


@cache
def _wrap_mlflow() -> None:
    """A model has no hook before these two functions, so they are wrapped for our signatures.

    The server asks for pandas types to read a CSV request with, and fails if there are none. And
    ``predict`` rebuilds a frame cell by cell, which takes longer than our whole prediction and
    refuses a name in another letter case.
    """
    pandas_types, enforce = Schema.pandas_types, getattr(mlflow.pyfunc, "_enforce_schema", None)

    def types_or_text(schema: Schema) -> list[Any]:
        if any(isinstance(kind, AnyType) for kind in schema.input_types()):
            return [np.dtype(object)] * len(schema.inputs)
        return pandas_types(schema)

    def enforce_unless_ours(rows: Any, schema: Schema, *others: Any, **named: Any) -> Any:
        if isinstance(rows, pd.DataFrame) and _is_ours(schema):
            given, needed = list(map(str, rows.columns.tolist())), schema.required_input_names()
            if {*given, *matching_names(given, needed).values()}.issuperset(needed):
                return rows
        return enforce and enforce(rows, schema, *others, **named)

    Schema.pandas_types = types_or_text
    mlflow.pyfunc._enforce_schema = enforce_unless_ours


def _is_ours(schema: Schema) -> bool:
    is_any = all(isinstance(kind, AnyType) for kind in schema.input_types())
    return is_any and tuple(schema.input_names()) in _loaded


def _input_specs(loaded: LoadedVersion) -> list[ColSpec]:
    specs = []
    for name in loaded.needs:
        # A column that we renamed has the user's name in new rows, and ours in stored rows.
        names = dict.fromkeys((given_name(name), name))
        specs += [ColSpec(AnyType(), each, required=len(names) == 1) for each in names]
    optional = (given_name(name) for name in loaded.derivation.optional if name not in loaded.needs)
    return specs + [ColSpec(AnyType(), name, required=False) for name in dict.fromkeys(optional)]


def _prediction_specs(target: Target) -> list[ColSpec]:
    label = pl.Series(target.classes or [0.0]).dtype
    kind = {pl.String: "string", pl.Boolean: "boolean", pl.Float64: "double"}.get(
        type(label), "long"
    )
    shares = [ColSpec("double", f"proba_{name}") for name in target.class_names]
    return [ColSpec(kind, "prediction"), *shares]
