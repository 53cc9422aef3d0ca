"""Whole runs and an update, timed under the last release and under this code in turn."""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import requests
from harness import Record
from lightgbm import LGBMClassifier
from speed_scale import SETTINGS, part
from timing import best, keep, run_command, step_seconds

from latentab.cli.processes import child_server
from latentab.places.home import set_library_defaults
from latentab.tracking.backend import ui_command

# All else in a run is overhead: imports, Prefect, validation, MLflow, the report and publishing.
LEARNING = ("derive", "split", "prepare", "pretrain", "embed", "train")


def letters(n_rows: int = 8000) -> pl.DataFrame:
    """26 classes, each written in 8 styles, and seen through 16 small whole numbers."""
    rng = np.random.default_rng(0)
    labels, styles = rng.integers(26, size=n_rows), rng.integers(8, size=n_rows)
    centres = rng.normal(size=(26, 1, 10)) + 0.7 * rng.normal(size=(26, 8, 10))
    hidden = centres[labels, styles] + 0.45 * rng.normal(size=(n_rows, 10))
    values = np.tanh(hidden @ rng.normal(size=(10, 16)) / 6) + 0.04 * rng.normal(size=(n_rows, 16))
    frame = pl.DataFrame((7.5 + 7.5 * values).round().astype(np.int64))
    return frame.with_columns(y=pl.Series([chr(65 + label) for label in labels]))


@contextmanager
def servers(folder: Path) -> Iterator[dict[str, str]]:
    """Prefect's and MLflow's, on loopback; yields the variables that point at them."""
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = a.getsockname()[1], b.getsockname()[1]
    prefect = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1"]
    variables = {
        "PREFECT_API_URL": f"http://127.0.0.1:{ports[0]}/api",
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{ports[1]}",
    }
    commands = (
        ([*prefect, "--port", str(ports[0])], os.environ | {"PREFECT_HOME": str(folder)}),
        ui_command(folder, ports[1]),
    )
    with ExitStack() as stack, requests.Session() as session:
        patient = requests.adapters.Retry(100, backoff_factor=1, backoff_max=2)
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=patient))
        for command, url in zip(commands, variables.values(), strict=True):
            stack.enter_context(child_server(*command, subprocess.DEVNULL))
            session.get(f"{url}/health", timeout=60)
        yield variables | {"PREFECT_HOME": str(folder / "client")}


def measures(
    python: str, data: Path, tables: Path, scratch: Path
) -> dict[str, Callable[[], object]]:
    def seconds(home: str, *words: object, **variables: str) -> float:
        command = python, "-m", "latentab", *words, "--home", scratch / home
        return run_command(*command, **variables)["seconds"]

    def bank(home: str, database: str, **variables: str) -> Record:
        total = seconds(home, "run", data / "bank.parquet", "--target", "y", **variables)
        time.sleep(6 if variables else 0)  # a server records task runs a moment later
        steps = step_seconds(scratch / database)
        return {"seconds": total, "overhead": total - sum(map(steps.get, LEARNING)), **steps}

    def served() -> Record:
        with servers(scratch / "served") as variables:
            return bank("served/home", "served/prefect.db", **variables)

    def update() -> float:
        return min(seconds("million", "update", "table", tables / f"{n}.parquet") for n in (2, 3))

    roles = "--target", "y", "--id", "id"
    return {
        "embedded": lambda: bank("embedded", "embedded/prefect/prefect.db"),
        "served": served,
        "letters": lambda: seconds("letters", "run", tables / "letters.parquet", "--target", "y"),
        "arcene": lambda: seconds("arcene", "run", data / "arcene.parquet", "--target", "Class"),
        "million": lambda: seconds("million", "run", tables / "table", *roles, *SETTINGS),
        "update": update,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with bank.parquet and arcene.parquet")
    parser.add_argument("earlier", help="the Python of an environment with the last release")
    parser.add_argument("scratch", type=Path, help="a folder to work in, and to resume from")
    options = parser.parse_args()
    set_library_defaults()
    scratch, frame = options.scratch.absolute(), letters()
    (scratch / "table").mkdir(parents=True, exist_ok=True)
    frame.write_parquet(scratch / "letters.parquet")
    for seed in (0, 1):
        part(seed).write_parquet(scratch / "table" / f"{seed}.parquet", row_group_size=125_000)
        part(seed + 2).head(10_000).write_parquet(scratch / f"{seed + 2}.parquet")
    releases = {
        name: measures(python, options.data.absolute(), scratch, scratch / name)
        for name, python in (("earlier", options.earlier), ("now", sys.executable))
    }
    results: dict[str, Record] = {name: {} for name in releases}
    for key in releases["now"]:  # in turn, since a machine's speed drifts
        for name, own in releases.items():
            (scratch / name).mkdir(exist_ok=True)
            if not (path := scratch / name / f"{key}.json").exists():
                shutil.rmtree(scratch / name / key, ignore_errors=True)
                path.write_text(json.dumps(own[key]()))
                print(name, key, path.read_text(), flush=True)
            results[name][key] = json.loads(path.read_bytes())
    rows, labels = frame.drop("y").to_numpy(), frame["y"].to_numpy()
    results["now"]["one_fit"] = best(lambda: LGBMClassifier(verbosity=-1).fit(rows, labels))
    keep("beside", results)


if __name__ == "__main__":
    main()
