"""Keeping database passwords out of the parameters that Prefect records for a flow's runs."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Flow

from latentab.places.database import without_passwords

P = ParamSpec("P")
R = TypeVar("R")


class _DiscreetFlow(Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return super().serialize_parameters(without_passwords(parameters))


def flow(name: str) -> Callable[[Callable[P, R]], Flow[P, R]]:
    return lambda function: _DiscreetFlow(function, name, persist_result=False)
