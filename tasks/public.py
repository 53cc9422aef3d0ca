"""Tasks for a user's own flow. Each returns what its command prints with ``--json``."""

import os
from collections.abc import Mapping
from typing import Any

from latentab.feature_store.layout import FeatureSet, find_version
from latentab.places.home import find_home
from latentab.places.paths import Place
from latentab.tasks.policy import retried

Settings = Mapping[str, Any]


@retried(name="latentab-embed")
def embed(
    name: str,
    data: Place,
    out: Place,
    home: Place | None = None,
    settings: Settings | None = None,
    at: str | None = None,
) -> dict[str, Any]:
    """Write the rows with their learned columns, as ``latentab embed`` does.

    Args:
        name: ``NAME`` or ``NAME@VERSION``.
        data: A Parquet file, folder or glob, or a CSV.
        out: The Parquet file to write.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
        settings: What the command takes with ``--set``, such as ``{"csv.separator": ";"}``.
        at: As for ``--at``: the time at which to score the entities that ``data`` lists.
    """
    return _apply(name, data, out, home, settings, at)


@retried(name="latentab-predict")
def predict(
    name: str,
    data: Place | None,
    out: Place,
    home: Place | None = None,
    settings: Settings | None = None,
    at: str | None = None,
    reasons: int | None = None,
    interval: float | None = None,
) -> dict[str, Any]:
    """Write the champion's predictions, as ``latentab predict`` does.

    The first arguments are ``embed``'s, and the last two are ``--reasons`` and ``--interval``.
    For a question, ``data`` may be None, to score every entity that is active.
    """
    return _apply(name, data, out, home, settings, at, True, reasons, interval)


@retried(name="latentab-update")
def update(
    name: str, data: Place, home: Place | None = None, settings: Settings | None = None
) -> dict[str, Any]:
    """Add new and changed rows with the frozen encoder, as ``latentab update`` does.

    Args:
        name: The feature set.
        data: A Parquet file, folder or glob, or a CSV.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
        settings: What the command takes with ``--set``, such as the ``monitor.*`` limits.
    """
    FeatureSet.existing(folder := find_home(home), name)
    from latentab.tasks.update_steps import update_in_tasks

    # This task is retried as a whole, so its steps are not.
    return update_in_tasks(folder, name, os.fspath(data), settings or {}, retry_steps=False)


def _apply(
    name: str,
    data: Place | None,
    out: Place,
    home: Place | None,
    settings: Settings | None,
    at: str | None,
    *wanted: Any,
) -> dict[str, Any]:
    _, version = find_version(folder := find_home(home), name)
    from latentab.pipeline.commands.apply import apply_version
    from latentab.pipeline.commands.wanted import Wanted

    place = None if data is None else os.fspath(data)
    return apply_version(folder, version, place, out, settings or {}, Wanted(*wanted), at)
