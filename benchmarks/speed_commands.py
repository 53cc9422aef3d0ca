"""The commands on bank: cold starts, and embedding's rate beside that of its parts."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
from harness import Record
from timing import LATENTAB, best, keep, run_command
from torch.utils.flop_counter import FlopCounterMode

from latentab.feature_store.layout import find_version
from latentab.learned.folds import NO_FOLD
from latentab.learned.model import FeatureModel
from latentab.models.base import Matrix
from latentab.pipeline.commands.apply import apply_version
from latentab.pipeline.commands.wanted import Wanted
from latentab.places.home import set_library_defaults

COPIES, REPEATS = 6, 5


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
            lambda: apply_version(home, version, str(data), home / "out.parquet", {}, Wanted())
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with bank.parquet")
    bank = parser.parse_args().data.absolute() / "bank.parquet"
    set_library_defaults()
    with tempfile.TemporaryDirectory() as scratch:
        run_command(*LATENTAB, "run", bank, "--target", "y", "--home", home := Path(scratch))
        results = {"cold": cold_starts(bank, home)}
        scoreless = ("--name", "scoreless", "--encoder", "recontab-self", "--ignore", "y")
        run_command(*LATENTAB, "run", bank, *scoreless, "--time-budget", 2, "--home", home)
        results["rates"] = {
            name: embedding_rates(bank, home, name) for name in ("bank", "scoreless")
        }
    keep("commands", results)


if __name__ == "__main__":
    main()
