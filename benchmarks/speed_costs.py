"""What training, keeping and serving a model cost, beside an earlier release where it can do so.

Each release is timed through its commands and its public classes, in a process of its own.
"""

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
from timing import best, keep, run_command, step_seconds

from latentab import FeatureStore
from latentab.cli.processes import child_server
from latentab.places.home import set_library_defaults
from latentab.tracking.backend import ui_command

# All else in a run is overhead: imports, Prefect, validation, MLflow, the report and publishing.
LEARNING = ("derive", "split", "prepare", "pretrain", "embed", "train")
BUDGETS, COPIES, N_TURNS = (30, 60), 6, 5


def letters(n_rows: int = 8000) -> pl.DataFrame:
    """26 classes, each written in 8 styles, and seen through 16 small whole numbers."""
    rng = np.random.default_rng(0)
    labels, styles = rng.integers(26, size=n_rows), rng.integers(8, size=n_rows)
    centres = rng.normal(size=(26, 1, 10)) + 0.7 * rng.normal(size=(26, 8, 10))
    hidden = centres[labels, styles] + 0.45 * rng.normal(size=(n_rows, 10))
    values = np.tanh(hidden @ rng.normal(size=(10, 16)) / 6) + 0.04 * rng.normal(size=(n_rows, 16))
    frame = pl.DataFrame((7.5 + 7.5 * values).round().astype(np.int64))
    return frame.with_columns(y=pl.Series([chr(65 + label) for label in labels]))


def megabytes(folder: Path) -> float:
    """Files that are linked together count once."""
    return sum({(s := path.lstat()).st_ino: s.st_size for path in folder.rglob("*")}.values()) / 1e6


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


class Release:
    def __init__(self, python: str, data: Path, scratch: Path) -> None:
        self.python, self.data, self.scratch = python, data, scratch
        self.bank, self.home = data / "bank.parquet", scratch / "embedded"
        scratch.mkdir(parents=True, exist_ok=True)

    def seconds(self, *words: object, home: Path | None = None, **variables: str) -> float:
        command = self.python, "-m", "latentab", *words, "--home", home or self.home
        return run_command(*command, **variables)["seconds"]

    def run(self, home: Path, database: Path, **variables: str) -> Record:
        seconds = self.seconds("run", self.bank, "--target", "y", home=home, **variables)
        time.sleep(10 if variables else 0)  # a server records task runs a moment later
        steps = step_seconds(database)
        return {"seconds": seconds, "overhead": seconds - sum(map(steps.get, LEARNING)), **steps}

    def rate(self, command: str, n_copies: int, *options: object, n_tries: int = 2) -> float:
        """Rows a second from file to file, without the time that one row would take."""
        rows, times = pl.concat([pl.read_parquet(self.bank)] * n_copies), []
        for frame in (rows, rows[:1]):
            frame.write_parquet(path := self.scratch / "rows.parquet")
            words = command, "bank", path, "--out", self.scratch / "out.parquet", *options
            times.append(min(self.seconds(*words) for _ in range(n_tries)))
        return len(rows) / (times[0] - times[1])

    def measured(self, parts: dict[str, Callable[[], object]]) -> Record:
        """Measure each part whose result is not in the scratch folder yet."""
        for name, measure in parts.items():
            if not (path := self.scratch / f"{name}.json").exists():
                shutil.rmtree(self.scratch / name, ignore_errors=True)
                path.write_text(json.dumps(measure()))
                print(self.scratch.name, name, path.read_text(), flush=True)
        return {name: json.loads((self.scratch / f"{name}.json").read_bytes()) for name in parts}

    def common(self) -> Record:
        def served() -> Record:
            with servers(folder := self.scratch / "served") as variables:
                return self.run(folder / "home", folder / "prefect.db", **variables)

        def many_classes() -> Record:
            letters().write_parquet(path := self.scratch / "letters.parquet")
            home = self.scratch / "letters"
            seconds = self.seconds("run", path, "--target", "y", home=home)
            return {"seconds": seconds, "megabytes": megabytes(home)}

        return self.measured(
            {
                "embedded": lambda: self.run(self.home, self.home / "prefect" / "prefect.db"),
                "served": served,
                "letters": many_classes,
            }
        )

    def serving(self) -> Record:
        script = Path(__file__).with_name("speed_one_row.py")
        one_row = json.loads(run_command(self.python, script, self.home, self.bank)["output"])
        return one_row | {"embed": self.rate("embed", COPIES, n_tries=1)}

    def newest(self) -> Record:
        def run(table: Path, name: str, *options: object) -> float:
            return self.seconds("run", table, *options, home=self.scratch / name)

        frame, budget = letters(), ("--target", "y", "--total-time-budget")
        rows, labels = frame.drop("y").to_numpy(), frame["y"].to_numpy()
        return self.measured(
            {
                "one_fit": lambda: best(lambda: LGBMClassifier(verbosity=-1).fit(rows, labels)),
                "arcene": lambda: run(self.data / "arcene.parquet", "arcene", "--target", "Class"),
                "budgets": lambda: {s: run(self.bank, f"budgets/{s}", *budget, s) for s in BUDGETS},
                "predict": lambda: self.rate("predict", COPIES),
                "reasons": lambda: self.rate("predict", 1, "--reasons", 3),
                "similar": self.similar,
            }
        )

    def similar(self) -> Record:
        """Seconds for the first search among a million rows, and for each later one."""
        values = np.random.default_rng(0).normal(size=(1_000_000, 8))
        pl.DataFrame(values).with_row_index("id").write_parquet(
            path := self.scratch / "many.parquet"
        )
        quick = "--id", "id", "--time-budget", 2, "--memory-budget", "20MB"
        self.seconds("run", path, *quick, home=(home := self.scratch / "similar"))
        store, started = FeatureStore(home), time.perf_counter()
        store.similar("many", 1)
        return {
            "first": time.perf_counter() - started,
            "later": best(lambda: store.similar("many", 2)),
        }


def in_turns(releases: dict[str, Release]) -> dict[str, Record]:
    """Each release's median serving figures. They take turns, since a machine's speed drifts."""
    turns = [
        {
            name: each.measured({f"turn{i}": each.serving})[f"turn{i}"]
            for name, each in releases.items()
        }
        for i in range(N_TURNS)
    ]
    return {
        name: pl.DataFrame([t[name] for t in turns]).median().row(0, named=True)
        for name in releases
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with bank.parquet and arcene.parquet")
    parser.add_argument("earlier", help="the Python of an environment with commit 946706e")
    parser.add_argument("scratch", type=Path, help="a folder to work in, and to resume from")
    options = parser.parse_args()
    set_library_defaults()
    releases = {
        name: Release(python, options.data.absolute(), options.scratch.absolute() / name)
        for name, python in (("earlier", options.earlier), ("now", sys.executable))
    }
    results = {name: release.common() for name, release in releases.items()}
    for name, figures in in_turns(releases).items():
        results[name] |= figures
    results["now"] |= releases["now"].newest()
    keep("costs", results)


if __name__ == "__main__":
    main()
