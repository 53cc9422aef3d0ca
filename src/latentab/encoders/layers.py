"""Layers that hold one copy of their weights for each member."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentab.encoders.devices import FLOAT


def packed(initial: Tensor, n_members: int) -> nn.Parameter:
    """Every member starts from the same values, which keeps their spaces close."""
    return nn.Parameter(initial.expand(n_members, *initial.shape).clone())


def uniform(*size: int, bound: float, generator: torch.Generator) -> Tensor:
    return (torch.rand(size, generator=generator, dtype=FLOAT) * 2 - 1) * bound


class PackedLinear(nn.Module):
    """``[members, rows, d_in]`` → ``[members, rows, d_out]`` as one batched product."""

    def __init__(self, n_members: int, d_in: int, d_out: int, generator: torch.Generator) -> None:
        super().__init__()
        self.weight = packed(
            uniform(d_in, d_out, bound=max(d_in, 1) ** -0.5, generator=generator), n_members
        )
        self.bias = packed(torch.zeros(1, d_out, dtype=FLOAT), n_members)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class TransformerLayer(nn.Module):
    """A pre-norm layer over ``[members, rows, tokens, width]``.

    Rows sit on attention's batch axis, so a token attends only to the tokens of its own row. The
    norms have no weights of their own, since a linear layer follows each.
    """

    def __init__(
        self, n_members: int, width: int, n_heads: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.queries_keys_values = PackedLinear(n_members, width, 3 * width, generator)
        self.merge = PackedLinear(n_members, width, width, generator)
        self.expand = PackedLinear(n_members, width, 2 * width, generator)
        self.contract = PackedLinear(n_members, 2 * width, width, generator)

    def forward(self, tokens: Tensor) -> Tensor:
        n_members, n_rows, n_tokens, width = tokens.shape
        x = tokens.flatten(1, 2)
        # With tokens last, the heads are gathered in runs of a row's tokens, which copy quickly.
        linear, normed = self.queries_keys_values, functional.layer_norm(x, (width,))
        projected = torch.baddbmm(linear.bias.mT, linear.weight.mT, normed.mT)
        heads = projected.view(n_members, 3, self.n_heads, -1, n_rows, n_tokens)
        size = heads.shape[3]
        # Written out, in float32: over so few tokens the fused kernel is slower on a CPU.
        with torch.autocast(x.device.type, enabled=False):
            gathered = heads.permute(1, 0, 2, 4, 3, 5).reshape(3, -1, size, n_tokens).float()
            queries, keys, values = gathered.unbind(0)
            attention = torch.bmm(keys.mT, queries * size**-0.5).softmax(1)
            attended = torch.bmm(values, attention).view(n_members, -1, n_rows, size, n_tokens)
        x = x + self.merge(attended.transpose(2, 3).reshape(n_members, width, -1).mT)
        x = x + self.contract(self.expand(functional.layer_norm(x, (width,))).relu())
        return x.view(tokens.shape)
