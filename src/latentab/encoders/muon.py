"""The Muon optimiser, which orthogonalises the momentum update of each weight matrix.

This version takes ``[members, outputs, inputs]`` weights. The one in torch takes only single
matrices, and so would need a separate call for each member.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from latentab.encoders.devices import has_bfloat16

_MOMENTUM = 0.95
# The coefficients of the quintic Newton-Schulz iteration of Jordan et al. (2024).
_A, _B, _C, _ITERATIONS = 3.4445, -4.7750, 2.0315, 5


def orthogonalise(matrices: Tensor) -> Tensor:
    """Return the matrices with all their singular values brought close to 1."""
    x = matrices.bfloat16() if has_bfloat16(matrices.device) else matrices
    tall = x.shape[1] > x.shape[2]
    x = x.mT if tall else x
    x = x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x.mT if tall else x


class Muon:
    def __init__(self, weights: Sequence[Tensor], weight_decay: float) -> None:
        self.weights, self.weight_decay = weights, weight_decay
        self.momenta = [torch.zeros_like(weight) for weight in weights]

    def state_dict(self) -> dict[str, list[Tensor]]:
        return {"momenta": self.momenta}

    def load_state_dict(self, state: dict[str, list[Tensor]]) -> None:
        for momentum, saved in zip(self.momenta, state["momenta"], strict=True):
            momentum.copy_(saved)

    def step(self, rate: float) -> None:
        """Update the weights with the learning rate ``rate``. This overwrites their gradients."""
        for weight, momentum in zip(self.weights, self.momenta, strict=True):
            assert weight.grad is not None
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            update = orthogonalise(weight.grad.lerp_(momentum, _MOMENTUM))
            # Scale the update to about the size of Adam's, so that both can share a learning rate.
            # A layer with very many inputs gets a smaller update, because the changes to all of a
            # unit's weights add up in the same direction.
            n_out, n_in = weight.shape[1:]
            size = 0.2 * min(max(n_out, n_in), 256) ** 0.5 * min(256 / n_in, 1) ** 0.5
            weight.mul_(1 - rate * self.weight_decay).add_(update, alpha=-rate * size)
