"""MLflow copies this file into each logged model and runs it on loading, in place of a pickle."""

from mlflow.models import set_model

from latentab.tracking.serving import RowsModel

set_model(RowsModel())
