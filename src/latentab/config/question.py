"""A question about an event log, and the settings that follow from it."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any, Self

from pydantic import model_validator

from latentab.base.errors import InputError
from latentab.config.durations import Span, span_as_number
from latentab.config.fields import Section
from latentab.places.database import DatabasePlace, as_place, is_database
from latentab.places.paths import absolute, table_name

LABEL = "label"
"""The name of the answer in the store."""
ACTIVE_HORIZONS = 6


class Question(Section):
    label: str
    horizon: Span
    every: Span
    active: Span

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in ("horizon", "every", "active"):
            if span_as_number(span := getattr(self, name)) <= 0:
                raise ValueError(f"{name} must be longer than zero")
            if isinstance(span, timedelta) != isinstance(self.horizon, timedelta):
                raise ValueError(
                    f"horizon and {name} must both be durations, as 28d is, or numbers"
                )
        return self

    @property
    def is_numeric(self) -> bool:
        """Whether the log's times are plain numbers."""
        return not isinstance(self.horizon, timedelta)


def with_own_step(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a question's settings with a history step for its log, which follows ``data``.

    A step that the user wrote for the same log is taken for it, unless it picks other events.
    """
    data, steps = as_place(values.get("data")), values.get("derive") or []
    if values.get("label") is None or not isinstance(data, str) or not isinstance(steps, list):
        return dict(values)
    if values.get("target") not in (None, LABEL):
        raise InputError("give label or target, not both: a question makes its own target.")

    def is_own(step: Any) -> bool:
        if not isinstance(step, Mapping) or step.get("kind") != "history":
            return False
        table = as_place(step.get("table"))
        is_same = isinstance(table, str) and _without_cursor(table) == _without_cursor(data)
        is_plain = step.get("key") in (None, values.get("id"), [values.get("id")])
        return bool(step.get("asked")) or (is_same and is_plain and not step.get("filter"))

    found = sorted(filter(is_own, steps), key=lambda step: not step.get("asked"))
    given = found[0] if found else {}
    own = {"kind": "history", "name": table_name(data), **given, "asked": True, "table": data}
    own |= {key: values[key] for key in ("time", "csv") if values.get(key)}
    steps = [own if step is given else step for step in steps] if found else [own, *steps]
    return {**values, "target": LABEL, "derive": steps}


def _without_cursor(place: str) -> object:
    if not is_database(place := absolute(place)):
        return place
    return replace(DatabasePlace.parse(place), cursor="", overlap="")
