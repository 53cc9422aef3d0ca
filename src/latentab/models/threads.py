"""How many threads the model libraries may use.

Left alone, they start one for each core of the host. In a container with a CPU quota those threads
spend the quota waiting for each other, and training becomes many times slower.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache

import joblib
import threadpoolctl

_own = threading.local()


def thread_count() -> int:
    """Return ``OMP_NUM_THREADS`` if it is set, or else the cores that this process may use."""
    if getattr(_own, "is_single", False):
        return 1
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
        _own.is_single = True
        torch.get_num_threads()  # a thread's first call takes over the process's setting
        torch.set_num_threads(1)

    before, pool = torch.get_num_threads(), ThreadPoolExecutor(thread_count(), initializer=alone)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)


@contextmanager
def limited_threads() -> Iterator[None]:
    """Hold BLAS and torch to ``thread_count``, since their calls take no number of threads.

    A pool that is smaller already stays as it is, and every pool gets its size back afterwards.
    """
    count = thread_count()
    with ExitStack() as stack:
        # Both read OMP_NUM_THREADS themselves.
        is_limited = "OMP_NUM_THREADS" in os.environ or getattr(_own, "is_single", False)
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
