"""Loss functions. They take ``[members, rows, ...]`` tensors, and give a loss for each member."""

import torch
from torch import Tensor
from torch.nn import functional


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean over the last axis, or 0 where all the weights are 0."""
    return (values * weights).sum(-1) / weights.sum(-1).clamp_min(1e-12)


def reconstruction_loss(restored: Tensor, clean: Tensor) -> Tensor:
    """Return the mean squared error over rows and columns."""
    return (restored.float() - clean).square().mean((1, 2))


def norm_penalty(weights: Tensor, strength: float, p: float) -> Tensor:
    """Return ``strength`` times the p-norm of each member's ``[members, inputs]`` weights."""
    return strength * torch.linalg.vector_norm(weights, ord=p, dim=-1)


def label_loss(margins: Tensor, labels: Tensor, weights: Tensor, n_classes: int) -> Tensor:
    """Return the weighted cross-entropy, or the weighted squared error if ``n_classes`` is 0."""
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
    """Return how similar the labels of each pair of rows are, from 0 to 1.

    For classification it is 1 for the same class and 0 otherwise. For regression it is a Gaussian
    function of the difference between the standardised targets, which is 0.5 at about the median
    difference between two random rows.
    """
    if n_classes:
        return (first == second).float()
    return torch.exp2(-(first - second).square())


def contrastive_loss(
    first: Tensor, second: Tensor, similar: Tensor, weights: Tensor, margin: float
) -> Tensor:
    """Pull the embeddings of similar pairs together, and push others at least ``margin`` apart.

    Distances are measured after scaling the embeddings to unit length.
    """
    apart = functional.normalize(first.float(), dim=-1) - functional.normalize(
        second.float(), dim=-1
    )
    distance = torch.linalg.vector_norm(apart, dim=-1)
    each = similar * distance.square() + (1 - similar) * (margin - distance).relu().square()
    return weighted_mean(each / 2, weights)
