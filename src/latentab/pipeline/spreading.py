"""What the steps know of a cluster: a way to call one function on many pieces of work."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

Spread = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterator[Any]]
"""Like ``itertools.starmap``, in order. A piece may be run twice, if a worker is lost."""
