"""The setting ``model_settings``: the user's own parameters for each model's library."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from latentab.base.errors import InputError, did_you_mean
from latentab.config.sections import BoostingSettings
from latentab.data.target import Target
from latentab.models import MODELS, model_class
from latentab.models.base import Boosting, Matrix, Sample

Parameters = dict[str, Any]


def parse_settings(given: Mapping[str, Mapping[str, Any]]) -> dict[str, Parameters]:
    """Return each model's parameters under their main names, or refuse one that it lacks."""
    parsed: dict[str, Parameters] = {}
    for model, parameters in given.items():
        if model not in MODELS:
            raise InputError(f"model_settings: no model {model!r}. {did_you_mean(model, MODELS)}")
        kind, own = model_class(model), parsed.setdefault(model, {})
        known = kind.parameter_names()
        for key, value in parameters.items():
            where = f"model_settings.{model}"
            if key not in known:
                raise InputError(f"{where}: unknown parameter {key!r}. {did_you_mean(key, known)}")
            if (name := known[key]) in kind.fixed_parameters:
                raise InputError(
                    f"{where}: {key!r} cannot be set. latentab chooses it, or it refers to classes "
                    "or columns by their position, which differs from one candidate to the next."
                )
            if name in own:
                raise InputError(f"{where}: {key!r} is another name for a parameter that is set.")
            own[name] = _typed(value)
    return parsed


def try_settings(given: Mapping[str, Mapping[str, Any]], target: Target) -> None:
    """Fit each model on a few made-up rows, so that a bad value is refused before any training."""
    rng, n_rows = np.random.default_rng(0), max(200, 2 * len(target.classes))
    labels = np.arange(n_rows) % (len(target.classes) or n_rows) + float(not target.classes)
    rows = Sample(Matrix(rng.random((n_rows, 8), np.float32)), labels, np.ones(n_rows))
    for model, parameters in parse_settings(given).items():
        kind = model_class(model)
        brief = parameters | {name: 2 for name in parameters if name == kind.rounds_parameter}
        boosting = Boosting.scaled(BoostingSettings(max_rounds=2), rows.matrix, target, 0)
        try:
            if not isinstance(n := parameters.get(str(kind.rounds_parameter), 1), int) or n < 1:
                raise ValueError(f"{kind.rounds_parameter} must be a whole number above 0")
            kind.fit(rows, rows, target, boosting.with_own(brief)).margins(rows.matrix)
        except Exception as error:  # each library has exceptions of its own
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"model_settings.{model}: {cause}") from error


def _typed(value: Any) -> Any:
    """A config's scalars arrive as text, and a library's parameters have no declared types."""
    if isinstance(value, list):
        return list(map(_typed, value))
    if isinstance(value, str):
        for read in (int, float, lambda text: json.loads(text.lower())):
            with suppress(ValueError):
                return read(value)
    return value
