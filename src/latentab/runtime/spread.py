"""All that the steps know of a cluster: a way to call one function on many pieces of work."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

Spread = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterator[Any]]
"""Works like ``itertools.starmap``. What the pieces share belongs in a ``partial``, which each
worker is sent once. A piece may be run twice, if a worker is lost.

A ``Path`` among the arguments or in a result is a file or folder that the other side may read.
A ``Work`` is a place to write."""

# It is not an argument of the steps, since it holds a connection and changes no result.
cluster: ContextVar[Spread | None] = ContextVar("cluster", default=None)
