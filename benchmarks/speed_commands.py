"""The commands on bank: a default run and its overhead, cold starts, and embedding's rate."""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import requests
import torch
from harness import Record
from timing import LATENTAB, keep, run_command, step_seconds
from torch.utils.flop_counter import FlopCounterMode

from latentab.cli.processes import child_server
from latentab.feature_store.layout import find_version
from latentab.home import set_library_defaults
from latentab.learned.folds import NO_FOLD
from latentab.learned.model import FeatureModel
from latentab.models.base import Matrix
from latentab.pipeline.commands.apply import apply_version
from latentab.tracking.backend import ui_command

# All else in a run is overhead: imports, Prefect, validation, MLflow, the report and publishing.
LEARNING = ("derive", "split", "prepare", "pretrain", "embed", "train")
COPIES, REPEATS = 6, 5


def timed_run(bank: Path, home: Path, database: Path, **variables: str) -> Record:
    command = (*LATENTAB, "run", bank, "--target", "y", "--home", home)
    seconds = run_command(*command, **variables)["seconds"]
    time.sleep(10 if variables else 0)  # a server records task runs a moment later
    steps = step_seconds(database)
    overhead = seconds - sum(steps[name] for name in LEARNING)
    return {"seconds": seconds, "overhead": overhead, "steps": steps}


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


def cold_starts(bank: Path, home: Path) -> Record:
    pl.read_parquet(bank).tail(1).write_parquet(row := home / "row.parquet")
    commands = {
        "import torch": (sys.executable, "-c", "import torch"),
        "embed": (*LATENTAB, "embed", "bank", row, "--out", home / "out.parquet", "--home", home),
        "versions": (*LATENTAB, "versions", "bank", "--home", home),
    }
    rounds = [
        {name: run_command(*command)["seconds"] for name, command in commands.items()}
        for _ in range(REPEATS)
    ]
    return {name: statistics.median(times[name] for times in rounds) for name in commands}


@torch.no_grad()
def embedding_rates(bank: Path, home: Path, name: str) -> Record:
    """Rows a second, each the better of two tries."""
    frame, (_, version) = pl.concat([pl.read_parquet(bank)] * COPIES), find_version(home, name)
    frame.write_parquet(data := home / "many.parquet")
    model = FeatureModel.load(version.encoder)
    assert model.network is not None
    encoder, typed = model.network.encoder, model.preprocessor.columns.transform(frame)
    tensors = encoder.tensors(model.preprocessor.for_encoder(typed))
    batches = [
        tuple(t.expand(encoder.shape.n_members, *t.shape) for t in batch)
        for batch in zip(*(tensor.split(512) for tensor in tensors), strict=True)
    ]

    def forward() -> None:
        for batch in batches:
            encoder(batch)

    with FlopCounterMode(display=False) as counter:
        encoder(batches[0])
    square, raw, new = torch.rand(2048, 2048), Matrix.raw(typed), np.full(len(frame), NO_FOLD)
    seconds = {
        "files": best(
            lambda: apply_version(home, version, str(data), home / "out.parquet", {}, False)
        ),
        "forward": best(forward),
    }
    if scorer := model.scorer:
        seconds["trees"] = best(lambda: scorer.tree_margins(raw, new))
    return {
        **{key: len(frame) / value for key, value in seconds.items()},
        "forward_gflops": counter.get_total_flops() * len(batches) / seconds["forward"] / 1e9,
        "matmul_gflops": 2 * len(square) ** 3 / best(lambda: square @ square) / 1e9,
    }


def best(work: Callable[[], object]) -> float:
    times = []
    for _ in range(2):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with bank.parquet")
    bank = parser.parse_args().data.absolute() / "bank.parquet"
    set_library_defaults()
    with tempfile.TemporaryDirectory() as scratch:
        home, served = Path(scratch, "home"), Path(scratch, "servers")
        results = {"embedded": timed_run(bank, home, home / "prefect" / "prefect.db")}
        with servers(served) as variables:
            database = served / "prefect.db"
            results["served"] = timed_run(bank, Path(scratch, "other"), database, **variables)
        results["cold"] = cold_starts(bank, home)
        scoreless = ("--name", "scoreless", "--encoder", "recontab-self", "--ignore", "y")
        run_command(*LATENTAB, "run", bank, *scoreless, "--time-budget", 2, "--home", home)
        results["rates"] = {
            name: embedding_rates(bank, home, name) for name in ("bank", "scoreless")
        }
    keep("commands", results)


if __name__ == "__main__":
    main()
