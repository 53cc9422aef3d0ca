"""Learn embedding columns for a table, store them, and measure whether they help.

The public surface is what this module exports, the flows in ``latentab.flows`` and the command
line. Everything else is internal. Exports load on first use, so that ``latentab.encoders`` runs on
a host that has only torch and numpy.
"""

from typing import TYPE_CHECKING, Any

from latentab.errors import InputError, LeakWarning

if TYPE_CHECKING:
    from latentab.feature_store import FeatureStore

__version__ = "0.1.0"
__all__ = ["FeatureStore", "InputError", "LeakWarning"]


def __getattr__(name: str) -> Any:
    if name == "FeatureStore":
        from latentab.feature_store import FeatureStore

        return FeatureStore
    raise AttributeError(f"module 'latentab' has no attribute {name!r}")
