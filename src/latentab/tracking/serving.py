"""The class behind every logged model. Logged models import it by this name: it must not move."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.pyfunc import PythonModel

from latentab.derived.derivation import Derivation
from latentab.evaluation.predictor import Predictor
from latentab.learned.model import FeatureModel
from latentab.names import renamings
from latentab.readers.frames import to_polars
from latentab.readers.source import Source

ARTIFACT = "latentab"


class RowsModel(PythonModel):
    """Raw rows in; out come the learned columns or, where a predictor was saved, predictions."""

    def load_context(self, context: Any) -> None:
        folder = Path(context.artifacts[ARTIFACT])
        self.features = FeatureModel.load(folder)
        self.derivation = Derivation.load(folder / "derived")
        nested = folder / "predictor"
        self.predictor = Predictor.load(nested, self.features) if nested.exists() else None

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        frame = to_polars(model_input.rename(columns=renamings(map(str, model_input.columns))))
        if self.derivation:
            rows = Source.of(frame, "the input")
            rows = rows.beside(
                self.derivation.replay(rows, logging.getLogger("latentab").warning)[1]
            )
            frame = (
                rows.read()[self.derivation.leads(rows)] if self.derivation.group else rows.read()
            )
        result = self.predictor.predict(frame) if self.predictor else self.features.transform(frame)
        return result.to_pandas().set_axis(model_input.index)
