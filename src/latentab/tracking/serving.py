"""The class behind every logged model. Logged models import it by this name: it must not move."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import PythonModel

from latentab.applying.loaded_version import LoadedVersion
from latentab.applying.recent_events import EVENTS
from latentab.applying.served import Following, Served
from latentab.applying.store_link import LinkedStore
from latentab.base.errors import InputError
from latentab.base.names import stored_names

ARTIFACT = "latentab"
FOLLOW_VARIABLE = "LATENTAB_FOLLOW"


class RequestError(MlflowException, InputError):
    """MLflow's server passes on the message of its own errors, and of no others."""


class RowsModel(PythonModel):
    """Takes source rows or ids, and returns predictions or, for an encoder, the learned columns."""

    def load_context(self, context: Any) -> None:
        version = LoadedVersion.from_artifact(folder := Path(context.artifacts[ARTIFACT]))
        store = LinkedStore.of_model(folder, version.derivation)
        self._served: Served | Following = (served := Served.of(version, store))
        if (follow := os.environ.get(FOLLOW_VARIABLE, "")) not in ("", "current"):
            raise InputError(f"{FOLLOW_VARIABLE} must be 'current' or unset, not {follow!r}.")
        if follow and not store:
            raise InputError(f"this model is too old for {FOLLOW_VARIABLE}. Retrain it first.")
        if follow and store:
            store.current()
            self._served = Following(served, store)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        try:
            rows = _as_frame(model_input)
            if "events" in rows.columns and any(isinstance(each, dict) for each in rows["events"]):
                raise InputError(f"send events as {EVENTS!r}, not 'events'.")
            events = rows[EVENTS].tolist() if EVENTS in rows.columns else None
            rows = rows if events is None else rows.drop(columns=EVENTS)
            made = self._served(rows, stored_names(list(map(str, rows.columns.tolist()))), events)
        except InputError as error:
            raise RequestError.invalid_parameter_value(str(error)) from error
        return pd.DataFrame(made, rows.index, copy=False)


def _as_frame(given: Any) -> pd.DataFrame:
    """MLflow's ``inputs`` and ``instances`` arrive as one row, a list of rows, or columns."""
    if isinstance(given, pd.DataFrame | pl.DataFrame):
        return given if isinstance(given, pd.DataFrame) else given.to_pandas()
    cells = _plain(given)
    if not isinstance(cells, dict):
        return pd.DataFrame(cells)
    return pd.DataFrame(cells if any(isinstance(v, list) for v in cells.values()) else [cells])


def _plain(value: Any) -> Any:
    """MLflow's server wraps each value in an array."""
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_plain, value)) if isinstance(value, list) else value
