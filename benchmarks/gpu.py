"""Our training loop beside a plain DataLoader loop on one device. It needs torch and numpy only:

PYTHONPATH=src python benchmarks/gpu.py
"""

import argparse
import copy
import json
import time

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from latentab.encoders.auto import AutoEncoder, AutoSettings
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
    inputs = Inputs(numbers, codes, sizes, tuple(range(N_NUMBERS)))
    return Examples(inputs, (signal > 0).astype(float), np.ones(n_rows))


def ours(
    rows: Examples, n_members: int, batch_size: int, device: str, graphs: bool
) -> tuple[Encoder, float, float]:
    """The encoder, its rows a second for all members together, and its last training loss."""
    members = Members(np.ones((n_members, len(rows.labels)), bool), tuple(range(n_members)))
    times: list[float] = []  # a check reads the loss, and so waits for the device
    options = Options(
        device=device, cuda_graphs=graphs, on_progress=lambda _: times.append(time.perf_counter())
    )
    settings = AutoSettings(epochs=2, batch_size=batch_size)
    encoder, history = fit_encoder(AutoEncoder, settings, 2, rows, None, members, options)
    first, last = history.checks[0], history.checks[-1]
    n_rows = n_members * (last["step"] - first["step"]) * encoder.settings.batch_size
    return encoder, n_rows / (times[-1] - times[0]), last["train_loss"]


def plain(encoder: Encoder, rows: Examples, batch_size: int, device: str) -> float:
    """The same network with one member, as tutorials train it: host memory, float32, AdamW."""
    features = copy.deepcopy(encoder).cpu().tensors(rows.inputs)
    labels = torch.tensor(rows.labels, dtype=torch.float32)
    loader = DataLoader(TensorDataset(*features, labels), batch_size, shuffle=True, drop_last=True)
    network = copy.deepcopy(encoder).requires_grad_(True)
    optimiser, generator = torch.optim.AdamW(network.parameters()), torch.Generator(device)
    for _ in range(2):  # the first epoch warms up
        started = time.perf_counter()
        for tensors in loader:
            *inputs, target = (tensor.to(device)[None] for tensor in tensors)
            batch = Batch(tuple(inputs), target, torch.ones_like(target))
            loss = network.losses(batch, (), generator)["label"].sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()
    return len(loader) * batch_size / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--batch-size", type=int, default=1024)
    options = parser.parse_args()
    rows, size, device = table(options.rows), options.batch_size, options.device
    on_gpu = device.startswith("cuda")
    single, _, _ = ours(rows, 1, size, device, False)
    baseline = plain(single, rows, size, device)
    name = torch.cuda.get_device_name(device) if on_gpu else "cpu"
    print(json.dumps({"device": name, "plain_rows_per_second": round(baseline)}), flush=True)
    for graphs in (False, True) if on_gpu else (False,):
        for n_members in (1, N_MEMBERS):
            encoder, rate, loss = ours(rows, n_members, size, device, graphs)
            there, here = (
                encode(each, rows.inputs[:5000])[0]
                for each in (encoder, copy.deepcopy(encoder).cpu())
            )
            gap = float((np.abs(there - here) / (1 + np.abs(here))).max())
            result = {"members": n_members, "cuda_graphs": graphs, "rows_per_second": round(rate)}
            result |= {"ratio": rate / baseline, "train_loss": loss, "gap_to_cpu": gap}
            print(json.dumps(result), flush=True)
            if gap > TOLERANCE:
                raise SystemExit(f"the embeddings differ from the CPU's by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
