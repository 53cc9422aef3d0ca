"""Resuming an interrupted run from Prefect's cache of task results.

The results are stored in the run's work folder, which ``take_snapshot`` names after the content of
the data, the settings and the state of the store. Within it, a step's cache key is its name and the
folders of the results that it is given, since those folders never change.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import is_dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from prefect.cache_policies import CacheKeyFnPolicy
from prefect.serializers import JSONSerializer
from prefect.utilities.importtools import from_qualified_name, to_qualified_name
from pydantic import TypeAdapter

from latentab.feature_store.files import sync
from latentab.pipeline.state.result import StepResult
from latentab.tasks.policy import retried

log = logging.getLogger("latentab")
P = ParamSpec("P")
R = TypeVar("R", bound=StepResult)


def cached(step: Callable[P, R]) -> Callable[P, R]:
    """Make a step a task that is retried, and skipped if an interrupted run had finished it."""

    @wraps(step)
    def durably(*arguments: P.args, **named: P.kwargs) -> R:
        result = step(*arguments, **named)
        for path in (*result.folder.rglob("*"), result.folder, result.folder.parent):
            sync(path)  # or, after a power cut, the cache could point at files that were lost
        return result

    @wraps(step)
    def call(*arguments: P.args, **named: P.kwargs) -> R:
        inputs = list(_results_among([*arguments, *named.values()]))
        folders = hashlib.sha256(repr([each.folder for each in inputs]).encode()).hexdigest()
        storage, key = inputs[0].work.folder / "results", f"{step.__name__}-{folders[:16]}"
        _drop_if_cut_short(storage / key)
        task = retried(
            durably,
            cache_policy=CacheKeyFnPolicy(cache_key_fn=lambda context, parameters: key),
            persist_result=True,
            result_storage=storage,
            result_serializer=JSONSerializer(
                object_encoder=f"{__name__}.encode", object_decoder=f"{__name__}.decode"
            ),
        )
        state = task(*arguments, **named, return_state=True)
        if state.name == "Cached":
            log.info("Resuming an interrupted run, which had finished the %s step", step.__name__)
        return state.result()

    return call


def encode(result: StepResult) -> dict[str, str]:
    """The record goes in as one string, so that the decoder never sees a user's column name."""
    record = TypeAdapter(type(result)).dump_json(result, exclude_unset=True)
    return {"step_result": to_qualified_name(type(result)), "record": record.decode()}


def decode(found: dict[str, Any]) -> Any:
    if "step_result" not in found:
        return found
    return TypeAdapter(from_qualified_name(found["step_result"])).validate_json(found["record"])


def _results_among(values: Iterable[object]) -> Iterator[StepResult]:
    for value in values:
        if isinstance(value, StepResult):
            yield value
        elif is_dataclass(value):
            yield from _results_among(vars(value).values())


def _drop_if_cut_short(path: Path) -> None:
    """Prefect does not write a result atomically, and fails on reading half of one."""
    try:
        json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        path.unlink(missing_ok=True)
