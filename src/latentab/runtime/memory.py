"""The memory that training may use if the config does not say."""

import os
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

_LIBRARY_BYTES, _LEAST_BYTES = 1_000_000_000, 250_000_000
# A row's need is an estimate, and the machine has other work too.
_SHARE = 0.5

sharers = ContextVar("sharers", default=1)
"""How many processes of this run train on this machine at once."""


def usual_budget() -> int:
    """It goes by the total and not by what is free, so that a run can be repeated."""
    return max(int(_SHARE * (memory_limit() / sharers.get() - _LIBRARY_BYTES)), _LEAST_BYTES)


def memory_limit(root: Path = Path("/")) -> int:
    """Return the least of the machine's memory and the limits of this process's control groups."""
    limits, groups = (
        [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")],
        root / "sys/fs/cgroup",
    )
    own = root / "proc/self/cgroup"
    for line in own.read_text().splitlines() if own.exists() else ():
        path = Path(line.split(":", 2)[2].lstrip("/"))
        for above in (path, *path.parents):
            for file in (f"{above}/memory.max", f"memory/{above}/memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # it is absent, or says "max"
                    limits.append(int((groups / file).read_text()))
    return min(limits)
