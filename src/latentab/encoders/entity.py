"""Entity embeddings (Guo and Berkhahn, 2016): a learned vector for each category, fed to an MLP."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from latentab.base.errors import InputError, did_you_mean
from latentab.encoders.base import Output, Shape, setting
from latentab.encoders.devices import FLOAT
from latentab.encoders.inputs import FIRST_LEVEL, Inputs
from latentab.encoders.layers import PackedLinear
from latentab.encoders.plain_inputs import PlainInputs
from latentab.encoders.supervised import Supervised, SupervisedSettings

_ONE_HOT_EMBEDDING_SIZE, _MAX_SIZE = 8, 4096


@dataclass(frozen=True)
class EntitySettings(SupervisedSettings):
    """The ``pretrain`` settings of the ``entity`` encoder, which docs/reference.md describes."""

    coding: Literal["embedded", "one-hot"] = "embedded"
    """How categories enter the MLP."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Maps columns to their vectors' sizes."""
    max_size: int = setting(50, ge=1)
    """The largest default size."""
    width: int = setting(256, ge=16)
    layers: int = setting(2, ge=1)
    dropout: float = setting(0.0, ge=0, lt=1)
    category_dropout: float = setting(0.02, ge=0, lt=1)
    embedding_size: int | None = setting(None, ge=1, le=16)


class EntityEncoder(Supervised):
    """A supervised MLP whose category vectors, concatenated, are the embedding.

    With ``coding="one-hot"`` there are no such vectors, and the embedding is computed from the last
    hidden layer instead.
    """

    Settings = EntitySettings
    view = "typed"

    settings: EntitySettings

    def __init__(self, settings: EntitySettings, shape: Shape, generator: torch.Generator) -> None:
        super().__init__(settings, shape, generator)
        # Multiplying a one-hot column by the first layer's weights selects one row of those
        # weights. So one-hot coding is implemented as an embedding table as wide as that layer.
        sizes = (
            shape.plan["sizes"]
            if self.publishes_vectors
            else [settings.width] * len(shape.cardinalities)
        )
        self.inputs = PlainInputs(shape, sizes, 0.05, generator)
        n_inputs = len(shape.sources) + (sum(sizes) if self.publishes_vectors else 0)
        widths = [n_inputs, *(max(settings.width >> depth, 16) for depth in range(settings.layers))]
        self.layers = nn.ModuleList(
            PackedLinear(shape.n_members, *pair, generator) for pair in pairwise(widths)
        )
        self.head = PackedLinear(shape.n_members, widths[-1], shape.n_outputs, generator)

    @property
    def publishes_vectors(self) -> bool:
        return self.settings.coding == "embedded"

    @classmethod
    def plan(cls, settings: EntitySettings, train: Inputs) -> dict[str, Any]:
        names = train.category_names
        if not names:
            raise InputError(
                "the entity encoder needs a category column, and the table has none. If a numeric "
                "column really contains categories, list it in --categorical. Otherwise use "
                "another encoder."
            )
        for name, size in settings.sizes.items():
            if name not in names:
                raise InputError(
                    f"pretrain.sizes: {name!r} is not a category column. "
                    f"{did_you_mean(name, names)}"
                )
            if not 1 <= size <= _MAX_SIZE:
                raise InputError(f"pretrain.sizes: {name!r} must be 1 to {_MAX_SIZE}, got {size}.")
        usual = (
            min(settings.max_size, math.ceil((n - FIRST_LEVEL) / 2)) for n in train.cardinalities
        )
        return {
            "sizes": [
                settings.sizes.get(name, size) for name, size in zip(names, usual, strict=True)
            ]
        }

    @classmethod
    def resolve(
        cls, settings: EntitySettings, shape: Shape, n_rows: int, n_labelled: int
    ) -> EntitySettings:
        size = settings.embedding_size or _ONE_HOT_EMBEDDING_SIZE
        if settings.coding == "embedded":
            if settings.embedding_size:
                raise InputError(
                    "pretrain.embedding_size is for one-hot coding only. To change the size of "
                    "the category vectors, set pretrain.sizes or pretrain.max_size."
                )
            size = sum(shape.plan["sizes"])
        return super().resolve(replace(settings, embedding_size=size), shape, n_rows, n_labelled)

    def observe(self, train: Inputs, sees: np.ndarray) -> None:
        self.inputs.observe(train)

    def tensors(self, inputs: Inputs) -> tuple[Tensor, ...]:
        return self.inputs.tensors(inputs)

    def run(self, features: tuple[Tensor, ...], generator: torch.Generator | None) -> Output:
        (numbers, codes), settings = features, self.settings
        vectors, embedding = self.inputs(codes, settings.category_dropout, generator), None
        if self.publishes_vectors:
            embedding = torch.cat(vectors, dim=2)
            x = self.layers[0](torch.cat([embedding, numbers], dim=2))
        else:
            x = self.layers[0](numbers) + sum(vectors)
        for layer in self.layers[1:]:
            x = layer(self._activate(x, generator))
        hidden = self._activate(x, generator).float()
        with torch.autocast(hidden.device.type, enabled=False):
            return Output(hidden, self.head(hidden), embedding)

    def rate_multiple(self, parameter_name: str) -> float:
        return 3.0 if self.publishes_vectors and "tables" in parameter_name else 1.0

    def category_vectors(self) -> list[Tensor] | None:
        return self.inputs.vectors() if self.publishes_vectors else None

    def _activate(self, x: Tensor, generator: torch.Generator | None) -> Tensor:
        if generator is None or not (rate := self.settings.dropout):
            return x.relu()
        return (
            x.relu()
            * (torch.rand(x.shape, generator=generator, device=x.device, dtype=FLOAT) >= rate)
            / (1 - rate)
        )
