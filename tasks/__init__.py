"""Thin Prefect tasks. The work is done in ``latentab.pipeline``.

``embed``, ``predict`` and ``update`` are public, for your own flows. The steps of a run are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from latentab.places.home import set_library_defaults

if TYPE_CHECKING:
    from latentab.tasks.public import embed, predict, update

__all__ = ["embed", "predict", "update"]

set_library_defaults()


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(f"{__name__}.public"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
