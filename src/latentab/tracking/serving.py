"""The class behind every logged model. Logged models import it by this name: it must not move."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.pyfunc import PythonModel
from mlflow.types.schema import AnyType, Schema

from latentab.applying import read_rows
from latentab.loaded_version import LoadedVersion
from latentab.names import stored_names

ARTIFACT = "latentab"


class RowsModel(PythonModel):
    """Takes source rows, and returns predictions or, for an encoder, the learned columns."""

    def load_context(self, context: Any) -> None:
        _let_csv_through()
        self.version = LoadedVersion.from_artifact(Path(context.artifacts[ARTIFACT]))
        # Read every file now, so that a fault shows on loading and not in the first request.
        _ = self.version.needs, self.version.champion

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        model, champion = self.version.model, self.version.champion
        names, warn = (
            stored_names(model_input.columns.tolist()),
            logging.getLogger("latentab").warning,
        )
        columns, derivation = model.preprocessor.columns, self.version.derivation
        typed = read_rows(model_input, names, columns, derivation, warn).typed
        if champion:
            made = champion.outputs(champion.feature_model.features_of(typed))
        else:
            made = model.outputs(model.features_of(typed))
        return pd.DataFrame(made, model_input.index, copy=False)


@cache
def _let_csv_through() -> None:
    """Make MLflow's server read a CSV request as text if the signature has ``any`` columns.

    It asks the signature for pandas types, and fails if there are none. A model has no hook before
    that, so the method is wrapped. It is unchanged for every signature that it could handle.
    """
    original = Schema.pandas_types

    def pandas_types(schema: Schema) -> list[Any]:
        if any(isinstance(kind, AnyType) for kind in schema.input_types()):
            return [np.dtype(object)] * len(schema.inputs)
        return original(schema)

    Schema.pandas_types = pandas_types
