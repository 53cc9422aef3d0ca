"""The class behind every logged model. Logged models import it by this name: it must not move."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.pyfunc import PythonModel

from latentab.applying import read_rows
from latentab.loaded_version import LoadedVersion
from latentab.names import stored_names
from latentab.tracking.signatures import take_over_checks

ARTIFACT = "latentab"
log = logging.getLogger("latentab")


class RowsModel(PythonModel):
    """Takes source rows, and returns predictions or, for an encoder, the learned columns."""

    def load_context(self, context: Any) -> None:
        self.version = LoadedVersion.from_artifact(Path(context.artifacts[ARTIFACT]))
        # Read every file now, so that a fault shows on loading and not in the first request.
        _ = self.version.champion
        take_over_checks(self.version)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        model, champion = self.version.model, self.version.champion
        names = stored_names(list(map(str, model_input.columns.tolist())))
        columns, derivation = model.preprocessor.columns, self.version.derivation
        typed = read_rows(model_input, names, columns, derivation, log.warning).typed
        if champion:
            made = champion.outputs(champion.feature_model.features_of(typed))
        else:
            made = model.outputs(model.features_of(typed))
        return pd.DataFrame(made, model_input.index, copy=False)
