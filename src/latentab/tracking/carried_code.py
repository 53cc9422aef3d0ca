"""What a logged model needs on a host without latentab: our code, and the libraries under it."""

import io
import zipfile
from functools import cache
from importlib import import_module, metadata
from pathlib import Path

from latentab.models import EXTRAS
from latentab.preprocessing.columns import Columns
from latentab.preprocessing.sentences import Sentences

# model_script.py looks for the file by this name.
CODE = "latentab.zip"
_PACKAGES = (
    *("applying", "base", "config", "data", "derived", "encoders", "evaluation", "feature_store"),
    *("formats", "inputs", "learned", "models", "places", "preprocessing", "readers", "runtime"),
    *("databases", "tracking"),
)
_LIBRARIES = (
    *("filelock", "joblib", "lightgbm", "numpy", "pandas", "polars", "pyarrow", "pydantic"),
    *("boto3", "obstore"),  # the store may be in a bucket by the time that the model is served
    "duckdb",  # it runs a question's label
    *("pyyaml", "rich", "safetensors", "scikit-learn", "scipy", "threadpoolctl", "torch"),
)


@cache
def code_archive() -> bytes:
    """Return the packages that apply a model, as a zip file that Python can import from."""
    files = {path.name: path for path in _folder("latentab").glob("*.py")}
    for name in _PACKAGES:
        folder = _folder(f"latentab.{name}")
        files |= {f"{name}/{p.relative_to(folder).as_posix()}": p for p in folder.rglob("*.py")}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, path in sorted(files.items()):
            entry = zipfile.ZipInfo(f"latentab/{name}")
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def requirements(model: str | None, columns: Columns) -> tuple[str, ...]:
    """Return pinned requirements for a predictor of this kind, or with None for an encoder.

    latentab is not among them. No index carries it, so anyone could take the name there.
    """
    names = [*_LIBRARIES, *([EXTRAS[model]] if model in EXTRAS and model != "xgboost" else [])]
    if any(column.text and isinstance(column.text.fitted, Sentences) for column in columns.texts):
        names.append("sentence-transformers")
    pins = [f"mlflow-skinny=={_version('mlflow')}", *(f"{n}=={_version(n)}" for n in names)]
    if model == "xgboost":
        version = import_module("xgboost").__version__
        pins.append(f"xgboost-cpu=={version}; sys_platform != 'darwin'")
        pins.append(f"xgboost=={version}; sys_platform == 'darwin'")
    return tuple(pins)


@cache
def _version(name: str) -> str:
    return metadata.version(name).partition("+")[0]


def _folder(package: str) -> Path:
    return Path(str(import_module(package).__file__)).parent
