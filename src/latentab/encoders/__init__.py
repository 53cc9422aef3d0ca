"""The networks that learn embeddings. This package needs only torch and numpy."""

from importlib import import_module
from typing import TYPE_CHECKING

from latentab.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from latentab.encoders.base import Encoder

# Name → module and class. Names are stored with every encoder, so they never change meaning.
ENCODERS = {
    "auto": ("auto", "AutoEncoder"),
    "recontab": ("recontab", "ReConTab"),
    "recontab-self": ("recontab", "SelfSupervisedReConTab"),
    "entity": ("entity", "EntityEncoder"),
    "tabtransformer": ("tabtransformer", "TabTransformer"),
    "vime": ("vime", "Vime"),
}


def encoder_class(name: str) -> "type[Encoder]":
    if name not in ENCODERS:
        raise InputError(f"unknown encoder {name!r}. {did_you_mean(name, ENCODERS)}")
    module, attribute = ENCODERS[name]
    return getattr(import_module(f"{__name__}.{module}"), attribute)
