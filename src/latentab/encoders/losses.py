"""Loss terms. Tensors are ``[members, rows, ...]``, and each loss is ``[members]``."""

import torch
from torch import Tensor
from torch.nn import functional


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Over the last axis; 0 where no row has weight."""
    return (values * weights).sum(-1) / weights.sum(-1).clamp_min(1e-12)


def reconstruction_loss(restored: Tensor, clean: Tensor) -> Tensor:
    """Mean squared error over rows and columns."""
    return (restored.float() - clean).square().mean((1, 2))


def norm_penalty(weights: Tensor, strength: float, p: float) -> Tensor:
    """λ‖W‖p of ``[members, inputs]`` weights."""
    return strength * torch.linalg.vector_norm(weights, ord=p, dim=-1)


def label_loss(margins: Tensor, labels: Tensor, weights: Tensor, n_classes: int) -> Tensor:
    """Cross-entropy, or squared error for a numeric target."""
    margins = margins.float()
    if n_classes > 2:
        each = -margins.log_softmax(-1).gather(-1, labels.long()[..., None])[..., 0]
    elif n_classes == 2:
        each = functional.binary_cross_entropy_with_logits(
            margins[..., 0], labels, reduction="none"
        )
    else:
        each = (margins[..., 0] - labels).square()
    return weighted_mean(each, weights)


def similarity(first: Tensor, second: Tensor, n_classes: int) -> Tensor:
    """1 for the same class and 0 for another. For a standardised number, a Gaussian of the
    difference that halves at about the median difference between two random rows."""
    if n_classes:
        return (first == second).float()
    return torch.exp2(-(first - second).square())


def contrastive_loss(
    first: Tensor, second: Tensor, similar: Tensor, weights: Tensor, margin: float
) -> Tensor:
    """Pull similar pairs together, and push others apart up to the margin, on the unit sphere."""
    apart = functional.normalize(first.float(), dim=-1) - functional.normalize(
        second.float(), dim=-1
    )
    distance = torch.linalg.vector_norm(apart, dim=-1)
    each = similar * distance.square() + (1 - similar) * (margin - distance).relu().square()
    return weighted_mean(each / 2, weights)
