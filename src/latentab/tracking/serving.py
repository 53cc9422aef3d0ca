"""The class behind every logged model. Logged models import it by this name: it must not move."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.pyfunc import PythonModel

from latentab.loaded_version import LoadedVersion
from latentab.names import renamings
from latentab.readers.frames import to_polars

ARTIFACT = "latentab"


class RowsModel(PythonModel):
    """Takes source rows, and returns predictions or, for an encoder, the learned columns."""

    def load_context(self, context: Any) -> None:
        self.version = LoadedVersion.from_artifact(Path(context.artifacts[ARTIFACT]))
        # Read every file now, so that a fault shows on loading and not in the first request.
        _ = self.version.needs, self.version.champion

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        frame = to_polars(model_input.rename(columns=renamings(map(str, model_input.columns))))
        result = self.version.apply(frame, logging.getLogger("latentab").warning)
        return result.to_pandas().set_axis(model_input.index)
