"""Working on several batches at once, and taking the results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import starmap
from typing import Any, TypeVar

from latentab.models.threads import one_for_each_core, thread_count
from latentab.runtime.spread import cluster

R = TypeVar("R")


def mapped_in_order(
    work: Callable[..., R], pieces: Iterable[tuple[Any, ...]], many: bool
) -> Iterator[R]:
    """As ``starmap``, on the cluster if there is one, or else in threads if there are ``many``."""
    if spread := cluster.get():
        yield from spread(work, pieces)
    elif many:
        with one_for_each_core() as pool:
            yield from windowed(partial(pool.submit, work), pieces, lambda: 2 * thread_count())
    else:
        yield from starmap(work, pieces)


def windowed(
    submit: Callable[..., Any], pieces: Iterable[tuple[Any, ...]], room: Callable[[], int]
) -> Iterator[Any]:
    """Yield the result of each piece's future, with only ``room`` of them under way at a time."""
    waiting = deque[Any]()
    for piece in pieces:
        waiting.append(submit(*piece))
        while len(waiting) > max(room(), 1):
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()
