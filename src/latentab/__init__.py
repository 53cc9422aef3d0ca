"""Learn embedding columns for a table, store them, and measure whether they help.

The public surface is what this module, ``latentab.flows`` and ``latentab.tasks`` export, and the
command line. Everything else is internal. Exports load on first use, so that ``latentab.encoders``
runs on a host that has only torch and numpy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from latentab.base.errors import InputError, LeakWarning

if TYPE_CHECKING:
    from latentab.embedder import Embedder
    from latentab.feature_store import FeatureStore

__version__ = "0.1.0"
__all__ = ["Embedder", "FeatureStore", "InputError", "LeakWarning"]

_MODULES = {"Embedder": "embedder", "FeatureStore": "feature_store"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'latentab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
