"""Our training loop beside a plain DataLoader loop on one device. It needs torch and numpy only:

PYTHONPATH=src python benchmarks/gpu.py
"""

import argparse
import copy
import json
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from latentab.encoders import encoder_class
from latentab.encoders.base import Batch, Encoder
from latentab.encoders.inputs import FIRST_LEVEL, Examples, Inputs, Members
from latentab.encoders.training.loop import Options, encode, fit_encoder

N_MEMBERS, N_NUMBERS, LEVELS = 5, 22, (4, 4, 12, 12, 50, 50, 300, 2000)
# Of the embedding's values on the device against the CPU's, both in float32.
TOLERANCE = 1e-3


def table(n_rows: int) -> Examples:
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(n_rows, N_NUMBERS)).astype(np.float32)
    codes = (FIRST_LEVEL + rng.integers(LEVELS, size=(n_rows, len(LEVELS)))).astype(np.int32)
    signal = numbers[:, 0] * numbers[:, 1] + codes[:, 2] % 3 - 1 + rng.normal(size=n_rows)
    sizes = tuple(FIRST_LEVEL + n for n in LEVELS)
    inputs = Inputs(numbers, codes, sizes, tuple(range(N_NUMBERS)), tuple("abcdefgh"))
    return Examples(inputs, (signal > 0).astype(float), np.ones(n_rows))


def ours(
    name: str, rows: Examples, n_members: int, batch_size: int, device: str, graphs: bool
) -> tuple[Encoder, float, float]:
    """The encoder, the rows a second of one of its members, and its last training loss."""
    members = Members(np.ones((n_members, len(rows.labels)), bool), tuple(range(n_members)))
    times: list[float] = []  # a check reads the loss, and so waits for the device
    options = Options(
        device=device, cuda_graphs=graphs, on_progress=lambda _: times.append(time.perf_counter())
    )
    kind = encoder_class(name)
    # ReConTab's step takes two batches.
    settings = kind.Settings(epochs=2, batch_size=batch_size // (1 + (name == "recontab")))
    encoder, trace = fit_encoder(kind, settings, 2, rows, None, members, options)
    first, last = trace.checks[0], trace.checks[-1]
    n_rows = (last["step"] - first["step"]) * batch_size
    return encoder, n_rows / (times[-1] - times[0]), last["train_loss"]


def plain(encoder: Encoder, rows: Examples, batch_size: int, device: str) -> float:
    """The same network with one member, as tutorials train it: host memory, float32, AdamW."""
    features = copy.deepcopy(encoder).cpu().tensors(rows.inputs)
    labels = torch.tensor(rows.labels, dtype=torch.float32)
    loader = DataLoader(TensorDataset(*features, labels), batch_size, shuffle=True, drop_last=True)
    network = copy.deepcopy(encoder).requires_grad_(True)
    optimiser, generator = torch.optim.AdamW(network.parameters()), torch.Generator(device)
    pool = tuple(tensor.to(device) for tensor in features)
    for n_steps in (20, min(len(loader), 200)):  # the first few warm up
        started = time.perf_counter()
        for tensors in islice(loader, n_steps):
            *inputs, target = (tensor.to(device)[None] for tensor in tensors)
            batch = Batch(tuple(inputs), target, torch.ones_like(target))
            loss = sum(network.losses(batch, pool, generator).values()).sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()
    return n_steps * batch_size / (time.perf_counter() - started)


def measure(name: str, rows: Examples, size: int, device: str) -> Iterator[dict[str, Any]]:
    baseline = None
    for graphs in (False, True) if device.startswith("cuda") else (False,):
        for n_members in (1, N_MEMBERS):
            encoder, rate, loss = ours(name, rows, n_members, size, device, graphs)
            baseline = baseline or plain(encoder, rows, size, device)
            there, here = (
                encode(each, rows.inputs[:5000])[0]
                for each in (encoder, copy.deepcopy(encoder).cpu())
            )
            yield {
                "encoder": name,
                "members": n_members,
                "cuda_graphs": graphs,
                "rows_per_second": round(rate),
                "plain_rows_per_second": round(baseline),
                # The plain loop would train the members one after another.
                "ratio": round(n_members * rate / baseline, 1),
                "train_loss": round(loss, 4),
                "gap_to_cpu": float((np.abs(there - here) / (1 + np.abs(here))).max()),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--encoders", default="auto,entity,recontab")
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--batch-size", type=int, default=1024)
    options = parser.parse_args()
    rows, device = table(options.rows), options.device
    card = torch.cuda.get_device_name(device) if device.startswith("cuda") else "cpu"
    for name in options.encoders.split(","):
        for result in measure(name, rows, options.batch_size, device):
            print(json.dumps({"device": card, "torch": torch.__version__, **result}), flush=True)
            if result["gap_to_cpu"] > TOLERANCE:
                raise SystemExit(f"the embeddings differ from the CPU's by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
