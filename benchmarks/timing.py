"""What the speed benchmarks share: timing a command, and keeping results with the hardware."""

import json
import os
import platform
import re
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import RESULTS, Record

LATENTAB = [sys.executable, "-m", "latentab"]


def run_command(*command: Any, **variables: str) -> Record:
    """Its seconds, the peak resident memory of its largest process, and what it printed."""
    started = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=os.environ | variables
    ) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "gigabytes": usage.ru_maxrss * 1024 / 1e9, "output": output}


def best(work: Callable[[], object]) -> float:
    """The seconds of the better of two tries."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def step_seconds(database: Path) -> dict[str, float]:
    """Return how long each task took, by name, from a Prefect server's database."""
    steps = {}
    with closing(sqlite3.connect(database)) as prefect:
        for name, *span in prefect.execute("select name, start_time, end_time from task_run"):
            start, end = map(datetime.fromisoformat, span)
            steps[name.rpartition("-")[0]] = (end - start).total_seconds()
    return steps


def keep(name: str, results: Any) -> None:
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    machine = {
        "cpu": model[1] if model else platform.machine(),
        "cores": os.cpu_count(),
        "bfloat16": "_bf16" in info,
    }
    text = json.dumps({"machine": machine, "results": results}, indent=1)
    (RESULTS / f"speed-{name}.json").write_text(text + "\n")
    print(text)
