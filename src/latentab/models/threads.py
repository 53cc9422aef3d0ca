"""How many threads the model libraries may use.

Left alone, they start one for each core of the host. In a container with a CPU quota those threads
spend the quota waiting for each other, and training becomes many times slower.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import joblib
import threadpoolctl


def thread_count() -> int:
    """Return ``OMP_NUM_THREADS`` if it is set, or else the cores that this process may use."""
    given = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    # joblib reads the cgroup's quota and the process's affinity.
    return int(given) if given.isdecimal() and int(given) else joblib.cpu_count()


@contextmanager
def limited_threads() -> Iterator[None]:
    """Hold BLAS and torch to ``thread_count``, since their calls take no number of threads.

    A pool that is smaller already stays as it is, and every pool gets its size back afterwards.
    """
    count = thread_count()
    with ExitStack() as stack:
        # Both read OMP_NUM_THREADS themselves, and finding the BLAS libraries takes a while.
        if "OMP_NUM_THREADS" not in os.environ and count < (os.cpu_count() or 1):
            for pool in threadpoolctl.ThreadpoolController().lib_controllers:
                if pool.user_api == "blas" and pool.num_threads > count:
                    stack.callback(pool.set_num_threads, pool.num_threads)
                    pool.set_num_threads(count)
            if (torch := sys.modules.get("torch")) and torch.get_num_threads() > count:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(count)
        yield
