"""MLflow copies this file into each logged model and runs it on loading, in place of a pickle."""

import sys
from importlib.util import find_spec
from pathlib import Path

from mlflow.models import set_model

# An installed latentab comes first. It opens every older model, and a process can import only one.
if not find_spec("latentab"):
    sys.path.append(str(Path(__file__).with_name("latentab.zip")))

from latentab.tracking.serving import RowsModel

set_model(RowsModel())
