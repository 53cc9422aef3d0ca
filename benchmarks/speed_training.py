"""Training speed beside pytorch_tabular and ts3l: rows a second, and time to their best score."""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from harness import REPORTED_SEEDS, Record
from tables import load_table
from timing import keep

from latentab.data.split import TRAIN, VALIDATION
from latentab.encoders.training.loop import Trace
from latentab.learned.folds import plan_folds
from latentab.learned.network import Network, label_scaling
from latentab.preprocessing.columns import Columns
from latentab.preprocessing.preprocessor import Preprocessor

EPOCHS = 3
# Ours, its batch size, the peer, how many rows a peer's step takes for each that it counts, and
# whether ours is compiled.
# ReConTab and SwitchTab both take two mini-batches a step.
PAIRS = (
    ("entity", 256, "mlp", 1, False),
    ("recontab", 128, "transformer", 1, False),
    ("recontab", 128, "transformer", 1, True),
    ("recontab", 128, "switchtab", 2, False),
)


@dataclass(frozen=True)
class Track:
    data: Path
    peers: Path
    table: str
    seed: int

    def ours(self, settings: dict[str, Any], validate: bool) -> tuple[Trace, list[float], int]:
        """With the time of each check, counted from the raw rows, and the number of rows."""
        rows, split, config = load_table(self.data, self.table, self.seed, settings, None)
        train, validation = rows.where(split == TRAIN), rows.where(split == VALIDATION)
        started, times = time.perf_counter(), []
        preprocessor = Preprocessor.fit(train.frame, config)
        given = [
            (part, preprocessor.for_encoder(preprocessor.columns.transform(part.frame)))
            for part in (train, validation)
        ]
        _, trace = Network.fit(
            given[0],
            given[1] if validate else None,
            plan_folds(train, config),
            config,
            on_progress=lambda share: times.append(time.perf_counter() - started),
        )
        return trace, times, len(train)

    def theirs(self, **case: Any) -> Record:
        """On the same rows and columns, with a numeric target standardised as ours is."""
        rows, split, config = load_table(self.data, self.table, self.seed, {}, None)
        typed = Columns.fit(rows.frame.filter(split == TRAIN), config).transform(rows.frame)
        numbers = np.where(np.isnan(typed.numbers), np.nanmean(typed.numbers, 0), typed.numbers)
        columns = {f"number_{i}": values for i, values in enumerate(numbers.T)}
        columns |= {f"category_{i}": values for i, values in enumerate(typed.codes.T)}
        mean, scale = label_scaling(rows.where(split == TRAIN))
        regression = config.task == "regression"
        label = (rows.labels - mean) / scale if regression else rows.labels.astype(int)
        case |= {"seed": self.seed, "regression": regression}
        with tempfile.TemporaryDirectory() as folder:
            table = pl.DataFrame({**columns, "label": label, "split": split})
            table.write_parquet(f"{folder}/table.parquet")
            script = Path(__file__).absolute().with_name("speed_peers.py")
            command = [str(self.peers), str(script), "table.parquet", json.dumps(case)]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        return json.loads(done.stdout.splitlines()[-1])


def throughput(
    track: Track, encoder: str, batch_size: int, peer: str, multiple: int, compiled: bool
) -> Record:
    """One network on each side. Neither side's first epoch is counted."""
    settings = {"encoder": encoder, "cross_fit.enabled": False, "pretrain.epochs": EPOCHS}
    settings |= {"pretrain.batch_size": batch_size, "compile": compiled}
    trace, times, n_rows = track.ours(settings, False)
    first = next(i for i, check in enumerate(trace.checks) if check["epoch"] >= 1)
    n_epochs = trace.checks[-1]["epoch"] - trace.checks[first]["epoch"]
    epochs = track.theirs(model=peer, batch_size=256 // multiple, epochs=EPOCHS)["epochs"]
    return {
        "encoder": encoder,
        "peer": peer,
        "compiled": compiled,
        "first_check": times[0],
        "ours": n_rows * n_epochs / (times[-1] - times[first]),
        "theirs": multiple * n_rows / np.mean(epochs[1:]),
    }


def race(track: Track) -> Record:
    seconds, best = min(track.theirs(model="default")["curve"], key=lambda point: point[1])
    trace, times, _ = track.ours({}, True)
    losses = [check["validation_loss"] for check in trace.checks]
    return {
        "table": track.table,
        "seed": track.seed,
        "theirs": seconds,
        "their_loss": best,
        "ours": next((t for t, loss in zip(times, losses, strict=True) if loss <= best), None),
        "our_loss": min(losses),
        "our_end": times[-1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with catalogue.tsv and its tables")
    parser.add_argument("peers", type=Path, help="the Python of speed_peers.txt's environment")
    parser.add_argument("--seeds", nargs="+", type=int, default=REPORTED_SEEDS[:1])
    options = parser.parse_args()
    bank = Track(options.data, options.peers.absolute(), "bank", 0)
    rates = [throughput(bank, *pair) for pair in PAIRS]
    races = [
        race(Track(bank.data, bank.peers, table, seed))
        for table in ("bank", "adult", "california")
        for seed in options.seeds
    ]
    keep("training", {"rates": rates, "races": races})


if __name__ == "__main__":
    main()
