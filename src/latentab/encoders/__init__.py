"""The neural networks that learn embeddings, and the registry that finds one by name.

This package imports only torch and numpy, so it can run on a GPU host with nothing else installed.
``base.py`` defines the interface and the terms that the other modules use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from latentab.base.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from latentab.encoders.base import Encoder

# Maps each encoder's name to its module and class. Saved models refer to their encoder by name, so
# an existing name must never be given to a different encoder.
ENCODERS = {
    "auto": ("auto", "AutoEncoder"),
    "reusable": ("reusable", "Reusable"),
    "recontab": ("recontab", "ReConTab"),
    "recontab-self": ("recontab", "SelfSupervisedReConTab"),
    "entity": ("entity", "EntityEncoder"),
    "tabtransformer": ("tabtransformer", "TabTransformer"),
    "vime": ("vime", "Vime"),
}


def encoder_class(name: str) -> "type[Encoder]":
    """Import and return the encoder class that is registered under ``name``."""
    if name not in ENCODERS:
        raise InputError(f"unknown encoder {name!r}. {did_you_mean(name, ENCODERS)}")
    module, attribute = ENCODERS[name]
    return getattr(import_module(f"{__name__}.{module}"), attribute)
