"""The Muon optimiser, which orthogonalises the momentum update of each weight matrix.

This version takes ``[members, outputs, inputs]`` weights. The one in torch takes only single
matrices, and so would need a separate call for each member.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from latentab.encoders.devices import has_bfloat16

_MOMENTUM = 0.95
# Steps of the quintic Newton-Schulz iteration of Jordan et al. (2024), who take five alike. Three,
# of which the first is bolder and the last gentler, train as well.
_STEPS = ((8.2, -23.0, 16.6), (4.0, -2.86, 0.52), (2.6, -1.75, 0.33))
_LONG = 16


def orthogonalise(matrices: Tensor) -> Tensor:
    """Return the matrices with all their singular values brought close to 1."""
    x = matrices.bfloat16() if has_bfloat16(matrices.device) else matrices
    tall = x.shape[1] > x.shape[2]
    x = x.mT if tall else x
    # The steps diverge from a singular value above 1, which rounding must not bring about.
    x = x / (1.03 * torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-7)
    if x.shape[2] > _LONG * x.shape[1]:
        x = _through_the_gram(x)
        return x.mT if tall else x
    for a, b, c in _STEPS:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


def _through_the_gram(x: Tensor) -> Tensor:
    """The same iteration on the small side alone, so a long matrix is multiplied only twice."""
    gram = (x @ x.mT).float()
    whole = identity = torch.eye(x.shape[1], dtype=gram.dtype, device=x.device)
    # Rounding can leave an eigenvalue below 0, from which the iteration would diverge.
    gram = gram + torch.finfo(x.dtype).eps * torch.linalg.matrix_norm(gram, keepdim=True) * identity
    for a, b, c in _STEPS:
        factor = a * identity + b * gram + c * gram @ gram
        whole, gram = factor @ whole, factor @ gram @ factor
    return whole.to(x.dtype) @ x


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Sequence[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})
        for weight in weights:
            self.state[weight]["momentum"] = torch.zeros_like(weight)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the weights. This overwrites their gradients."""
        (group,) = self.param_groups
        rate = group["lr"]
        kept = 1 - rate * group["weight_decay"]
        for weight in group["params"]:
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            update = orthogonalise(weight.grad.lerp_(momentum, _MOMENTUM))
            # Scale the update to about the size of Adam's, so that both can share a learning rate.
            # A layer with very many inputs gets a smaller update, because the changes to all of a
            # unit's weights add up in the same direction.
            n_out, n_in = weight.shape[1:]
            size = 0.2 * min(max(n_out, n_in), 256) ** 0.5 * min(256 / n_in, 1) ** 0.5
            if isinstance(rate, Tensor):
                weight.mul_(kept).addcmul_(update, rate, value=-size)
            else:
                weight.mul_(kept).add_(update, alpha=-rate * size)
