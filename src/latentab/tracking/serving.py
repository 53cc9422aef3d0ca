"""The class behind every logged model. Logged models import it by this name: it must not move."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.pyfunc import PythonModel

from latentab.applying.applier import Applier
from latentab.applying.loaded_version import LoadedVersion
from latentab.applying.store_link import LINK, LinkedInputs
from latentab.base.names import stored_names
from latentab.tracking.signatures import take_over_checks

ARTIFACT = "latentab"
log = logging.getLogger("latentab")


class RowsModel(PythonModel):
    """Takes source rows, and returns predictions or, for an encoder, the learned columns."""

    def load_context(self, context: Any) -> None:
        version = LoadedVersion.from_artifact(folder := Path(context.artifacts[ARTIFACT]))
        self._applier = Applier(
            version.model,
            version.derivation,
            champion=version.champion,
            training_folds=version.training_folds,
        )
        is_linked = (folder / LINK).exists()
        self._inputs = (
            LinkedInputs(folder, version.derivation) if is_linked else lambda: version.inputs
        )
        self._inputs()  # so that a fault shows on loading, and not in the first request
        take_over_checks(version)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        names = stored_names(list(map(str, model_input.columns.tolist())))
        found = self._applier.apply(model_input, names, self._inputs(), log.warning)
        return pd.DataFrame(found.columns, model_input.index, copy=False)
