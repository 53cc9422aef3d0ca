"""Corrupting a batch. Whole source columns are corrupted, so a category stays a valid code."""

import torch
from torch import Tensor


def choose_columns(
    size: tuple[int, ...], n_columns: int, ratio: float, generator: torch.Generator
) -> Tensor:
    """``[*size, n_columns]`` bool, with ``ratio`` of each row's columns chosen, rounded."""
    draws = torch.rand((*size, n_columns), generator=generator, device=generator.device)
    n_chosen = min(max(round(ratio * n_columns), int(ratio > 0)), n_columns - 1)
    picked = draws.topk(n_chosen, sorted=False).indices
    return torch.zeros_like(draws, dtype=torch.bool).scatter_(-1, picked, True)


def resample(
    x: Tensor, chosen: Tensor, pool: Tensor, columns: Tensor, generator: torch.Generator
) -> Tensor:
    """Replace each chosen column with its value in a random row of ``pool``.

    ``columns`` gives, for each of the last axis of ``x`` and ``pool``, its place in ``chosen``.
    """
    donors = torch.randint(len(pool), chosen.shape, generator=generator, device=generator.device)
    borrowed = pool.gather(0, donors[..., columns].flatten(0, -2)).view(x.shape)
    return torch.where(chosen[..., columns], borrowed, x)


def add_noise(
    x: Tensor, chosen: Tensor, deviations: Tensor, columns: Tensor, generator: torch.Generator
) -> Tensor:
    """Gaussian masking: noise with the given standard deviations on the chosen columns."""
    noise = torch.randn(x.shape, generator=generator, device=generator.device)
    return x + chosen[..., columns] * deviations * noise
