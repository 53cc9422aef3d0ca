"""Corrupting a batch, for the losses that teach a network to reconstruct its input.

All inputs that come from one table column are corrupted together, so that an encoded category is
always replaced with another valid category.
"""

import torch
from torch import Tensor

from latentab.encoders.devices import FLOAT


def choose_columns(
    size: tuple[int, ...], n_columns: int, ratio: float, generator: torch.Generator
) -> Tensor:
    """Return a ``[*size, n_columns]`` mask that selects a random ``ratio`` of each row's columns.

    The count is rounded. At least one column is always left unselected.
    """
    draws = torch.rand(
        (*size, n_columns), generator=generator, device=generator.device, dtype=FLOAT
    )
    n_chosen = min(max(round(ratio * n_columns), int(ratio > 0)), n_columns - 1)
    picked = draws.topk(n_chosen, sorted=False).indices
    return torch.zeros_like(draws, dtype=torch.bool).scatter_(-1, picked, True)


def draw_donors(chosen: Tensor, n_rows: int, generator: torch.Generator) -> Tensor:
    """For each chosen cell, return a random row to copy its value from. Other cells get -1."""
    donors = torch.randint(n_rows, chosen.shape, generator=generator, device=generator.device)
    return torch.where(chosen, donors, -1)


def resample(x: Tensor, donors: Tensor, pool: Tensor, columns: Tensor) -> Tensor:
    """Replace the chosen cells of ``x`` with the values of their donor rows in ``pool``.

    ``columns`` maps each input, on the last axis of ``x`` and ``pool``, to its column in
    ``donors``.
    """
    donors = donors[..., columns]
    borrowed = pool.gather(0, donors.clamp_min(0).flatten(0, -2)).view(x.shape)
    return torch.where(donors >= 0, borrowed, x)


def add_noise(
    x: Tensor, chosen: Tensor, deviations: Tensor, columns: Tensor, generator: torch.Generator
) -> Tensor:
    """Add Gaussian noise with the given standard deviations to the chosen columns."""
    noise = torch.randn(x.shape, generator=generator, device=generator.device, dtype=FLOAT)
    return x + chosen[..., columns] * deviations * noise
