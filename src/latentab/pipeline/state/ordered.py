"""Working on several batches at once, and taking the results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from latentab.models.threads import one_for_each_core, thread_count

K = TypeVar("K")
R = TypeVar("R")


def mapped_in_order(
    work: Callable[..., R], pieces: Iterable[tuple[K, tuple[Any, ...]]], many: bool, client: Any
) -> Iterator[tuple[K, R]]:
    """For each ``(key, arguments)``, yield the key and ``work(*arguments)``.

    The work goes to a Dask ``client`` if there is one, or else to threads if there are ``many``
    pieces. Only a few pieces are in memory at a time.
    """
    if client is not None:
        # Each worker fetches the models once. If it is lost, the scheduler still has them.
        sent = client.submit(_call, partial(_itself, work), pure=False)
        submit = partial(client.submit, _call, sent, pure=False)
        yield from _windowed(submit, pieces, lambda: 2 * sum(client.nthreads().values()))
    elif many:
        with one_for_each_core() as pool:
            yield from _windowed(partial(pool.submit, work), pieces, lambda: 2 * thread_count())
    else:
        yield from ((key, work(*arguments)) for key, arguments in pieces)


def _windowed(
    submit: Callable[..., Any], pieces: Iterable[tuple[K, tuple[Any, ...]]], room: Callable[[], int]
) -> Iterator[tuple[K, Any]]:
    waiting = deque[tuple[K, Any]]()
    for key, arguments in pieces:
        waiting.append((key, submit(*arguments)))
        while len(waiting) > max(room(), 1):
            key, future = waiting.popleft()
            yield key, future.result()
    yield from ((key, future.result()) for key, future in waiting)


def _call(work: Callable[..., R], *arguments: Any) -> R:
    return work(*arguments)


def _itself(value: R) -> R:
    return value
