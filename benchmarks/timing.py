"""What the speed benchmarks share: timing a command, and keeping results with the hardware."""

import json
import os
import platform
import re
import subprocess
import sys
import time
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
