"""Corrupting a batch. Whole source columns are corrupted, so a category stays a valid code."""

import torch
from torch import Tensor

from latentab.encoders.devices import FLOAT


def choose_columns(
    size: tuple[int, ...], n_columns: int, ratio: float, generator: torch.Generator
) -> Tensor:
    """``[*size, n_columns]`` bool, with ``ratio`` of each row's columns chosen, rounded."""
    draws = torch.rand(
        (*size, n_columns), generator=generator, device=generator.device, dtype=FLOAT
    )
    n_chosen = min(max(round(ratio * n_columns), int(ratio > 0)), n_columns - 1)
    picked = draws.topk(n_chosen, sorted=False).indices
    return torch.zeros_like(draws, dtype=torch.bool).scatter_(-1, picked, True)


def draw_donors(chosen: Tensor, n_rows: int, generator: torch.Generator) -> Tensor:
    """A random row for each chosen cell to take its value from, and -1 for the others."""
    donors = torch.randint(n_rows, chosen.shape, generator=generator, device=generator.device)
    return torch.where(chosen, donors, -1)


def resample(x: Tensor, donors: Tensor, pool: Tensor, columns: Tensor) -> Tensor:
    """Replace values with those of their donors in ``pool``.

    ``columns`` gives, for each of the last axis of ``x`` and ``pool``, its place in ``donors``.
    """
    donors = donors[..., columns]
    borrowed = pool.gather(0, donors.clamp_min(0).flatten(0, -2)).view(x.shape)
    return torch.where(donors >= 0, borrowed, x)


def add_noise(
    x: Tensor, chosen: Tensor, deviations: Tensor, columns: Tensor, generator: torch.Generator
) -> Tensor:
    """Gaussian masking: noise with the given standard deviations on the chosen columns."""
    noise = torch.randn(x.shape, generator=generator, device=generator.device, dtype=FLOAT)
    return x + chosen[..., columns] * deviations * noise
