"""An encoder whose embedding is meant for other targets, and for finding similar rows.

A network that is trained on one target keeps what predicts that target, and little else. This one
sees no labels. Its embedding keeps every column apart, as a rank or as a learned vector, and adds
what the network has learned of how the columns go together.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentab.encoders.auto import AutoEncoder, AutoSettings
from latentab.encoders.base import Block, Output, Shape, setting
from latentab.encoders.input_layer import CATEGORY_WIDTH
from latentab.encoders.inputs import FIRST_LEVEL, MISSING

_MAX_SIZE = 128


@dataclass(frozen=True)
class ReusableSettings(AutoSettings):
    """Those of ``auto``, and how many columns come from the hidden layer."""

    embedding_size: int | None = setting(None, ge=1, le=512)
    learned_size: int = setting(8, ge=0, le=64)
    """How many columns come from the hidden layer."""


class Reusable(AutoEncoder):
    Settings = ReusableSettings
    uses_labels = False

    settings: ReusableSettings

    @classmethod
    def resolve(
        cls, settings: AutoSettings, shape: Shape, n_rows: int, n_labelled: int
    ) -> AutoSettings:
        assert isinstance(settings, ReusableSettings)
        whole = sum(block.size for block in _blocks(settings, shape))
        size = min(settings.embedding_size or _MAX_SIZE, whole)
        return super().resolve(replace(settings, embedding_size=size), shape, n_rows, 0)

    def forward(self, features: tuple[Tensor, ...]) -> Output:
        hidden, margins, _ = super().forward(features)
        scaled, positions, codes, _ = features
        tables, n_categories = self.inputs.tables, self.inputs.n_categories
        rows = codes[0, :, :n_categories] + tables.offsets[:n_categories]
        vectors = tables.weight[:, rows].flatten(2)
        numbers = positions if self.inputs.piecewise else scaled
        # A missing number was imputed. Here it goes just below the smallest, where it stands out.
        is_missing = (codes[..., n_categories:] == MISSING).to(numbers.dtype)
        absent = torch.zeros_like(numbers).index_copy_(2, self.inputs.exact.columns, is_missing)
        numbers = torch.where(absent > 0, -4.0, numbers)
        return Output(hidden, margins, torch.cat([numbers, vectors, hidden], dim=2))

    def blocks(self) -> list[Block]:
        return _blocks(self.settings, self.shape)


def _blocks(settings: ReusableSettings, shape: Shape) -> list[Block]:
    numbers = [Block(1, 1, 1.0)] * len(shape.sources)
    sizes = (min(max(n - FIRST_LEVEL - 1, 1), CATEGORY_WIDTH) for n in shape.cardinalities)
    categories = [Block(CATEGORY_WIDTH, size, 1.0) for size in sizes]
    share = (len(numbers) + len(categories)) / 4
    return [*numbers, *categories, Block(settings.width, settings.learned_size, share)]
