"""Layers that keep a separate copy of their weights for each member."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentab.encoders.devices import FLOAT


def packed(initial: Tensor, n_members: int) -> nn.Parameter:
    """Return a parameter that contains one copy of ``initial`` for each member.

    Starting from the same values keeps the members' representations similar.
    """
    return nn.Parameter(initial.expand(n_members, *initial.shape).clone())


def rows_of(table: Tensor, index: Tensor) -> Tensor:
    """Return ``table[index]``. The gradient of ``index_select``, which is quicker on a CPU, is
    summed in no fixed order on CUDA."""
    return nn.functional.embedding(index, table) if table.is_cuda else table.index_select(0, index)


def uniform(*size: int, bound: float, generator: torch.Generator) -> Tensor:
    """Draw a tensor uniformly from ``-bound`` to ``bound``."""
    return (torch.rand(size, generator=generator, dtype=FLOAT) * 2 - 1) * bound


class PackedLinear(nn.Module):
    """One linear layer for each member: ``[members, rows, d_in]`` to ``[..., d_out]``."""

    def __init__(self, n_members: int, d_in: int, d_out: int, generator: torch.Generator) -> None:
        super().__init__()
        self.weight = packed(
            uniform(d_in, d_out, bound=max(d_in, 1) ** -0.5, generator=generator), n_members
        )
        self.bias = packed(torch.zeros(1, d_out, dtype=FLOAT), n_members)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class TransformerLayer(nn.Module):
    """A pre-norm transformer layer over a tensor of shape ``[members, rows, tokens, width]``.

    Attention treats the rows as its batch, so a token attends only to the tokens of its own row.
    The layer norms have no learned scale or shift, because a linear layer follows each of them.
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
        # With the tokens on the last axis, each row's tokens are contiguous in memory, which makes
        # regrouping them by head a fast copy.
        linear, normed = self.queries_keys_values, functional.layer_norm(x, (width,))
        projected = torch.baddbmm(linear.bias.mT, linear.weight.mT, normed.mT)
        heads = projected.view(n_members, 3, self.n_heads, -1, n_rows, n_tokens)
        size = heads.shape[3]
        # Attention is computed explicitly, in float32. With so few tokens, torch's fused kernel is
        # slower on a CPU.
        with torch.autocast(x.device.type, enabled=False):
            gathered = heads.permute(1, 0, 2, 4, 3, 5).reshape(3, -1, size, n_tokens).float()
            queries, keys, values = gathered.unbind(0)
            attention = torch.bmm(keys.mT, queries * size**-0.5).softmax(1)
            attended = torch.bmm(values, attention).view(n_members, -1, n_rows, size, n_tokens)
        x = x + self.merge(attended.transpose(2, 3).reshape(n_members, width, -1).mT)
        x = x + self.contract(self.expand(functional.layer_norm(x, (width,))).relu())
        return x.view(tokens.shape)
