"""A small TabTransformer (Huang et al., 2020).

A transformer runs over the vectors of a row's categories. An MLP then takes its output together
with the numeric columns.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from latentab.encoders.base import Output, Shape, setting
from latentab.encoders.inputs import Inputs
from latentab.encoders.layers import PackedLinear, TransformerLayer
from latentab.encoders.plain_inputs import PlainInputs
from latentab.encoders.supervised import Supervised, SupervisedSettings

_HIDDEN = 64


@dataclass(frozen=True)
class TabTransformerSettings(SupervisedSettings):
    """The ``pretrain`` settings of TabTransformer, which docs/reference.md describes."""

    layers: int = setting(3, ge=1)
    heads: int = setting(2, ge=1)
    head_size: int = setting(8, ge=1)
    max_tokens: int = setting(24, ge=1)
    category_dropout: float = setting(0.02, ge=0, lt=1)
    embedding_size: int = setting(16, ge=1, le=_HIDDEN)


class TabTransformer(Supervised):
    Settings = TabTransformerSettings
    view = "typed"

    settings: TabTransformerSettings

    def __init__(
        self, settings: TabTransformerSettings, shape: Shape, generator: torch.Generator
    ) -> None:
        super().__init__(settings, shape, generator)
        members, width = shape.n_members, settings.heads * settings.head_size
        self.n_tokens = min(len(shape.cardinalities), settings.max_tokens)
        # Every vector of a column is an offset from that column's unseen vector, which therefore
        # tells the attention layers which column a token belongs to.
        self.inputs = PlainInputs(shape, [width] * len(shape.cardinalities), 0.5, generator)
        n_layers = settings.layers if self.n_tokens else 0
        self.transformer = nn.Sequential(
            *(TransformerLayer(members, width, settings.heads, generator) for _ in range(n_layers))
        )
        self.mlp = nn.Sequential(
            PackedLinear(
                members, self.n_tokens * width + len(shape.sources), 2 * _HIDDEN, generator
            ),
            nn.ReLU(),
            PackedLinear(members, 2 * _HIDDEN, _HIDDEN, generator),
            nn.ReLU(),
        )
        self.head = PackedLinear(members, _HIDDEN, shape.n_outputs, generator)

    def observe(self, train: Inputs, sees: np.ndarray) -> None:
        self.inputs.observe(train)

    def tensors(self, inputs: Inputs) -> tuple[Tensor, ...]:
        return self.inputs.tensors(inputs)

    def run(self, features: tuple[Tensor, ...], generator: torch.Generator | None) -> Output:
        x, codes = features
        if n_tokens := self.n_tokens:
            vectors = self.inputs(codes, self.settings.category_dropout, generator)
            tokens = torch.stack(
                [torch.stack(vectors[i::n_tokens]).sum(0) for i in range(n_tokens)], dim=2
            )
            tokens = functional.layer_norm(self.transformer(tokens), tokens.shape[-1:])
            x = torch.cat([tokens.flatten(2), x], dim=2)
        hidden = self.mlp(x)
        return Output(hidden, self.head(hidden))

    def rate_multiple(self, parameter_name: str) -> float:
        return 5.0 if "tables" in parameter_name else 1.0

    def category_vectors(self) -> list[Tensor]:
        return self.inputs.vectors()
