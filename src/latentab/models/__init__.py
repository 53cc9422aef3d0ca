"""The downstream models, which are trained on raw and learned columns to compare the two."""

from importlib import import_module
from typing import TYPE_CHECKING

from latentab.base.errors import InputError, did_you_mean, require_extra

if TYPE_CHECKING:
    from latentab.models.base import Model

# Name → module and class. A module loads its library, so it is imported only when used.
MODELS = {
    "lightgbm": ("lightgbm_model", "LightGBM"),
    "xgboost": ("xgboost_model", "XGBoost"),
    "catboost": ("catboost_model", "CatBoost"),
    "linear": ("layered", "Linear"),
    "mlp": ("layered", "Perceptron"),
    "random-forest": ("forest", "RandomForest"),
    "knn": ("neighbours", "Neighbours"),
    "tabnet": ("tabnet_model", "TabNet"),
}
# The encoder itself with a linear head. It takes rows, not a matrix of features.
FINE_TUNED = "fine-tuned"
# For each model that needs a pip extra of the same name, the library that the extra installs.
EXTRAS = {"catboost": "catboost", "tabnet": "pytorch_tabnet", "xgboost": "xgboost"}


def check_model_name(name: str) -> None:
    if name not in (known := [*MODELS, FINE_TUNED]):
        raise InputError(f"unknown model {name!r}. {did_you_mean(name, known)}")
    if name in EXTRAS:
        require_extra(EXTRAS[name], name, f"the model {name!r}")


def model_class(name: str) -> "type[Model]":
    check_model_name(name)
    module, attribute = MODELS[name]
    return getattr(import_module(f"{__name__}.{module}"), attribute)
