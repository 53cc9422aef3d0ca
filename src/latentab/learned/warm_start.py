"""Initialise the entity encoder with category vectors that were learned earlier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import torch

from latentab.base.errors import InputError
from latentab.data.target import Target
from latentab.encoders.base import Encoder
from latentab.encoders.entity import EntityEncoder
from latentab.encoders.inputs import MISSING, UNSEEN
from latentab.learned.lookup import Lookup
from latentab.learned.model import FeatureModel
from latentab.preprocessing.columns import Column, Columns


def lookups_of(model: FeatureModel, members: Sequence[int]) -> dict[str, Lookup]:
    """Return each category column's vectors, averaged over ``members``, if the encoder has any."""
    assert model.network is not None
    found = {}
    for column, table in zip(
        model.preprocessor.columns.categories,
        model.network.encoder.category_vectors() or (),
        strict=False,
    ):
        vectors = table[list(members)].mean(0).cpu().numpy()
        values = pl.Series(column.name, [None, *column.levels], pl.String)
        found[column.name] = Lookup(values, vectors[MISSING:], vectors[UNSEEN])
    return found


@dataclass(frozen=True)
class WarmStart:
    lookups: Mapping[str, Lookup]
    origins: Mapping[str, str]
    """For each column, where its vectors came from, for use in messages."""
    whole: FeatureModel | None = None
    """An earlier model whose hidden layers are copied too, if their shapes match."""

    def sized(self, settings: Any, columns: Columns) -> Any:
        """Return the encoder's settings with each column's size set to that of its vectors."""
        if settings.coding != "embedded":
            raise InputError(
                "a warm start needs pretrain.coding=embedded: one-hot columns have no vectors."
            )
        sizes = dict(settings.sizes)
        for name in (column.name for column in columns.categories if column.name in self.lookups):
            size = self.lookups[name].size
            asked = sizes.setdefault(name, min(size, settings.max_size))
            if asked != size:
                setting = f"sizes.{name}" if name in settings.sizes else "max_size"
                raise InputError(
                    f"the vectors of {name!r} in {self.origins[name]} have size {size}, but "
                    f"pretrain.{setting} is {asked}. Vectors cannot be cut or padded and keep "
                    f"their meaning: set it to {size}, or start without them."
                )
        return replace(settings, sizes=sizes)

    def matches(self, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """Return the codes of the column's categories that have a vector, and those vectors."""
        lookup = self.lookups[column.name]
        codes = column.codes(lookup.values)
        return codes[codes != UNSEEN], lookup.vectors[codes != UNSEEN]

    def apply(self, encoder: Encoder, columns: Columns, target: Target | None) -> None:
        """Copy the vectors into the encoder. Any other category starts at the unknown vector."""
        assert isinstance(encoder, EntityEncoder)
        for position, column in enumerate(columns.categories):
            if column.name in self.lookups:
                codes, vectors = self.matches(column)
                given = (codes.astype(np.int64), vectors, self.lookups[column.name].unknown)
                encoder.inputs.set_vectors(position, *map(torch.tensor, given))
        if self.carries_layers(encoder, columns, target):
            assert self.whole is not None
            assert self.whole.network is not None
            member, theirs = self.whole.network.serving[0], _layers(self.whole.network.encoder)
            for name, weights in _layers(encoder).items():
                weights.data.copy_(theirs[name][member])

    def carries_layers(self, encoder: Encoder, columns: Columns, target: Target | None) -> bool:
        def unscaled(own: Target | None) -> Target | None:
            """A network standardises its target, so the offset and the scale do not matter."""
            return own and replace(own, offset=0.0, scale=1.0)

        if self.whole is None or self.whole.network is None:
            return False
        if unscaled(self.whole.target) != unscaled(target):
            return False

        def layout(encoder: Encoder, columns: Columns) -> object:
            shapes = {name: weights.shape[1:] for name, weights in _layers(encoder).items()}
            return type(encoder), shapes, [(c.name, c.role, c.parts) for c in columns.columns]

        return layout(encoder, columns) == layout(
            self.whole.network.encoder, self.whole.preprocessor.columns
        )


def _layers(encoder: Encoder) -> dict[str, torch.Tensor]:
    return {name: weights for name, weights in encoder.named_parameters() if "tables" not in name}
