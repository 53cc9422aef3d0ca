"""The models that the features are tried on."""

from importlib import import_module
from typing import TYPE_CHECKING

from latentab.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from latentab.downstream.base import Model

# Name → module and class. A module loads its library, so it is imported only when used.
MODELS = {
    "lightgbm": ("lightgbm_model", "LightGBM"),
    "xgboost": ("xgboost_model", "XGBoost"),
}


def check_model_name(name: str) -> None:
    if name not in MODELS:
        raise InputError(f"unknown model {name!r}. {did_you_mean(name, MODELS)}")


def model_class(name: str) -> "type[Model]":
    check_model_name(name)
    module, attribute = MODELS[name]
    return getattr(import_module(f"{__name__}.{module}"), attribute)
