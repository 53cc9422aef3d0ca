"""Converting the arguments of ``Embedder`` to the column names, config and rows that a run uses."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import polars as pl
from sklearn.utils import check_random_state

from latentab.base.errors import InputError, did_you_mean, quoted
from latentab.base.names import stored_names
from latentab.config import Learning
from latentab.config.loading import with_overrides
from latentab.data.kinds import as_number, as_text, kind_of
from latentab.data.rows import Rows
from latentab.data.target import MIN_LABELLED_ROWS, Target

# The settings that affect the learned columns and have no parameter of their own on Embedder.
SECTIONS = ("pretrain", "cross_fit", "boosting", "preparation", "text")
_SETTINGS = (
    *SECTIONS,
    "ignore",
    "positive",
    "target_transform",
    "refit",
    "split.validation",
    "split.gap",
    "label_delay",
)


def role_rows(roles: Mapping[str, pl.Series], config: Learning, n_rows: int) -> Rows:
    """Return ``Rows`` with the labels, weights, groups and times, but no features yet.

    ``roles`` maps any of "target", "weight", "group" and "time" to its values.
    """
    if "weight" in roles and (as_number(roles["weight"]) == 0).all():
        raise InputError("sample_weight is zero in every row.")
    target = _target(roles["target"], config) if "target" in roles else None
    rows = Rows.of(
        pl.DataFrame([pl.int_range(n_rows, eager=True), *roles.values()]), config, target
    )
    if target and rows.labelled.sum() < 2:
        raise InputError("sample_weight is above zero in fewer than 2 labelled rows.")
    return rows


def _target(y: pl.Series, config: Learning) -> Target:
    """Infer the task and the classes from ``y``.

    ``Target.of`` requires enough labels to evaluate models on, but fitting an ``Embedder`` needs
    only two different ones. So a short ``y`` is padded with copies of its first label.
    """
    if kind_of(y.dtype) in ("datetime", "other"):
        return Target.of(y, config)
    known = y.filter(as_text(y).is_not_null())
    if known.n_unique() < 2:
        found = f"only one class or value, {quoted(known, 1)}" if len(known) else "only nulls"
        raise InputError(f"y holds {found}. Leave it out for a self-supervised fit.")
    padded = known.extend_constant(known[0], max(MIN_LABELLED_ROWS - len(known), 0))
    target = Target.of(padded, config)
    # scikit-learn's scores are those of the second class in sorted order.
    return target if config.positive else replace(target, classes=tuple(sorted(target.classes)))


def allowed_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Check the ``settings`` parameter, and return it with dotted keys turned into nested dicts."""
    if not isinstance(settings, Mapping):
        raise InputError(f"settings must be a dict, got {settings!r}.")
    # Apply whole sections before dotted keys, because a section replaces whatever was set in it.
    nested = with_overrides({}, dict(sorted(settings.items(), key=lambda pair: "." in pair[0])))
    for head, value in nested.items():
        in_split = head == "split" and isinstance(value, Mapping)
        for key in [f"split.{inner}" for inner in value] if in_split else [head]:
            if key not in _SETTINGS:
                raise InputError(
                    f"settings: an Embedder has no setting {key!r}. {did_you_mean(key, _SETTINGS)}"
                )
    if "split" in nested:
        # An Embedder has no test rows, but the config requires a positive fraction.
        nested = with_overrides(nested, {"split.test": 1e-9})
    return nested


def internal_name(column: Any, names: list[str], setting: str) -> str:
    """Return the internal name of a column that ``setting`` gives by name or by position."""
    if isinstance(column, Integral) and not isinstance(column, bool):
        if not -len(names) <= int(column) < len(names):
            raise InputError(f"{setting} lists position {column}, but X has {len(names)} columns.")
        return stored_names(names)[int(column)]
    # Parsing the config may already have converted the name.
    if column in stored_names(names):
        return str(column)
    if column not in names:
        raise InputError(
            f"{setting} lists {column!r}, which is not in X. {did_you_mean(str(column), names)}"
        )
    return stored_names(names)[names.index(column)]


def numbered(n_columns: int) -> list[str]:
    """Return scikit-learn's default names for columns that have none."""
    return [f"x{position}" for position in range(n_columns)]


def unlike(name: str, taken: list[str]) -> str:
    """Return ``name``, with underscores appended until it is not in ``taken``.

    This names ``y`` and the other per-row arguments. If one had the name of a column of ``X``, that
    column would be mistaken for it, and would not be used as a feature.
    """
    return unlike(f"{name}_", taken) if name in taken else name


def seed_of(random_state: Any) -> int:
    """Return an integer seed for a scikit-learn ``random_state``."""
    if isinstance(random_state, Integral):
        return int(random_state) % 2**30
    return int(check_random_state(random_state).randint(2**30))
