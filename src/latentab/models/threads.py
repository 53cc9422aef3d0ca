"""How many threads the model libraries may use.

Left alone, they start one for each core of the host. In a container with a CPU quota those threads
spend the quota waiting for each other, and training becomes many times slower.
"""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import lru_cache
from typing import TypeVar

import joblib
import threadpoolctl

from latentab.runtime.budget import allowing, time_left

T = TypeVar("T")
R = TypeVar("R")
# A larger fit keeps its threads busy, and several at once would multiply the memory.
_SMALL_CELLS, _MAX_AT_ONCE = 3_000_000, 4
_own = threading.local()


def thread_count() -> int:
    """Return ``OMP_NUM_THREADS`` if it is set, or else the cores that this process may use."""
    if count := getattr(_own, "count", 0):
        return count
    given = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(given) if given.isdecimal() and int(given) else _cores(int(time.monotonic()))


@lru_cache(maxsize=1)
def _cores(second: int) -> int:
    """joblib reads the cgroup's quota and the process's affinity, which is too slow to do for each
    of many small requests."""
    return joblib.cpu_count()


@contextmanager
def one_for_each_core() -> Iterator[ThreadPoolExecutor]:
    """Yield a pool whose threads each compute alone.

    The networks' operations are too small to share well, and the leaf masks use no threads.
    """
    import torch

    def alone() -> None:
        _own.count = 1
        torch.get_num_threads()  # a thread's first call takes over the process's setting
        torch.set_num_threads(1)

    before, pool = torch.get_num_threads(), ThreadPoolExecutor(thread_count(), initializer=alone)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)


def side_by_side(fit: Callable[[T], R], items: Sequence[T], n_cells: float) -> Iterator[R]:
    """Yield ``fit`` of each item, in order. ``n_cells`` is the size of one fit's matrix.

    A booster's threads spend a small table's fit waiting for each other, so such fits share out
    the threads and run together. Under a time budget each fit leaves its spare time to the next,
    so they take turns.
    """
    n_threads = thread_count()
    n_workers = min(n_threads, len(items), _MAX_AT_ONCE)
    if n_workers < 2 or n_cells > _SMALL_CELLS or time_left() < math.inf:
        yield from map(fit, items)
        return
    pool = ThreadPoolExecutor(n_workers, "fit", setattr, (_own, "count", n_threads // n_workers))
    with allowing(None) as allowance:
        futures = [pool.submit(copy_context().run, fit, item) for item in items]
    try:
        yield from (future.result() for future in futures)
    finally:
        allowance.expire()  # so that an error or Ctrl-C does not wait for the other fits
        pool.shutdown(cancel_futures=True)


@contextmanager
def limited_threads() -> Iterator[None]:
    """Hold BLAS and torch to ``thread_count``, since their calls take no number of threads.

    A pool that is smaller already stays as it is, and every pool gets its size back afterwards.
    """
    count = thread_count()
    with ExitStack() as stack:
        # Both read OMP_NUM_THREADS themselves.
        is_limited = "OMP_NUM_THREADS" in os.environ or hasattr(_own, "count")
        if not is_limited and count < (os.cpu_count() or 1):
            for pool in _pools(len(sys.modules)):
                if pool.user_api == "blas" and pool.num_threads > count:
                    stack.callback(pool.set_num_threads, pool.num_threads)
                    pool.set_num_threads(count)
            if (torch := sys.modules.get("torch")) and torch.get_num_threads() > count:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(count)
        yield


@lru_cache(maxsize=1)
def _pools(n_modules: int) -> list[threadpoolctl.LibController]:
    """Finding the libraries takes milliseconds. Only an import can bring a new one."""
    return threadpoolctl.ThreadpoolController().lib_controllers
