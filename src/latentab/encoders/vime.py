"""A small VIME (Yoon et al., 2020).

A one-layer encoder learns to detect which columns of a row were corrupted, and to reconstruct them.
A predictor on top of it learns the labels, and is penalised if its predictions differ between two
corruptions of one row. The paper trains the two in sequence. Here they are trained together, but no
gradient flows from the predictor into the encoder.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentab.encoders import corruption, losses
from latentab.encoders.base import Batch, Optimiser, Output, Schedule, Shape, setting
from latentab.encoders.layers import PackedLinear
from latentab.encoders.scaled_inputs import ScaledEncoder

_PREDICTOR_WIDTH, _N_VIEWS = 100, 2
_DEFAULT_ROWS_SEEN, _DEFAULT_CELLS_SEEN = 450_000, 50_000_000


@dataclass(frozen=True)
class VimeSettings:
    """The ``pretrain`` settings of VIME, which docs/reference.md describes."""

    epochs: int | None = setting(None, ge=1)
    batch_size: int = setting(128, ge=2)
    patience: int | None = setting(8, ge=1)
    learning_rate: float = setting(3e-3, gt=0)
    corruption_ratio: float = setting(0.3, ge=0, lt=1)
    alpha: float = setting(2.0, ge=0)
    beta: float = setting(1.0, ge=0)
    embedding_size: int | None = setting(None, ge=1)


class Vime(ScaledEncoder):
    Settings = VimeSettings

    settings: VimeSettings

    def __init__(self, settings: VimeSettings, shape: Shape, generator: torch.Generator) -> None:
        super().__init__(settings, shape, generator)
        members, n_inputs, size = shape.n_members, len(shape.sources), settings.embedding_size
        assert size is not None
        self.layer = PackedLinear(members, n_inputs, size, generator)
        self.mask_head = PackedLinear(members, size, self.n_columns, generator)
        self.decoder = PackedLinear(members, size, n_inputs, generator)
        if shape.n_outputs:
            self.predictor = nn.Sequential(
                PackedLinear(members, size, _PREDICTOR_WIDTH, generator),
                nn.ReLU(),
                PackedLinear(members, _PREDICTOR_WIDTH, shape.n_outputs, generator),
            )

    @classmethod
    def resolve(
        cls, settings: VimeSettings, shape: Shape, n_rows: int, n_labelled: int
    ) -> VimeSettings:
        rows_seen = min(_DEFAULT_ROWS_SEEN, _DEFAULT_CELLS_SEEN // len(shape.sources))
        return replace(
            settings,
            embedding_size=settings.embedding_size or min(max(len(shape.sources), 8), 128),
            epochs=settings.epochs or min(max(rows_seen // n_rows, 2), 200),
        )

    def forward(self, features: tuple[Tensor, ...]) -> Output:
        hidden = self.layer(self.standardised(features[0])).relu()
        return Output(
            hidden, self.predictor(hidden.detach()) if self.shape.n_outputs else hidden[..., :0]
        )

    def losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> dict[str, Tensor]:
        terms, margins = self._pretext(batch.features[0].repeat(1, _N_VIEWS, 1), pool[0], generator)
        if (n_classes := self.shape.n_classes) is not None:
            terms["label"] = losses.label_loss(
                self(batch.features).margins, batch.labels, batch.weights, n_classes
            )
            views = margins.float().unflatten(1, (_N_VIEWS, -1))
            if n_classes:
                views = views.softmax(-1) if n_classes > 2 else views.sigmoid()
            terms["consistency"] = self.settings.beta * views.var(1, correction=0).mean((1, 2))
        return terms

    def validation_losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> tuple[Tensor, Tensor | None]:
        if (n_classes := self.shape.n_classes) is None:
            terms, _ = self._pretext(batch.features[0], pool[0], generator)
            return terms["mask"] + terms["reconstruction"], None
        margins = self(batch.features).margins
        return losses.label_loss(margins, batch.labels, batch.weights, n_classes), margins

    def schedule(self, n_rows: int, n_labelled: int) -> Schedule:
        settings = self.settings
        assert settings.epochs is not None
        n_steps = settings.epochs * math.ceil(n_rows / settings.batch_size)
        share = max(n_labelled / n_rows, 0.5) if n_labelled else 0.0
        return Schedule(settings.batch_size, n_steps, min(n_steps, 30), settings.patience, share)

    def optimiser(self) -> Optimiser:
        adam = torch.optim.Adam(self.parameters(), fused=True)
        return Optimiser([adam], lambda done: self.settings.learning_rate * (1 - done))

    def _pretext(
        self, clean: Tensor, pool: Tensor, generator: torch.Generator
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the two self-supervised losses, and the margins of the corrupted rows."""
        chosen = corruption.choose_columns(
            clean.shape[:2], self.n_columns, self.settings.corruption_ratio, generator
        )
        corrupted = corruption.resample(
            clean, corruption.draw_donors(chosen, len(pool), generator), pool, self.columns
        )
        # A value that was replaced with an equal value does not count as corrupted.
        changes = torch.zeros_like(chosen, dtype=clean.dtype).index_add_(
            2, self.columns, (corrupted - clean).abs()
        )
        output = self((corrupted,))
        mask_loss = functional.binary_cross_entropy_with_logits(
            self.mask_head(output.hidden).float(), (changes > 0).float(), reduction="none"
        )
        restoring = losses.reconstruction_loss(self.decoder(output.hidden).sigmoid(), clean)
        return {
            "mask": mask_loss.mean((1, 2)),
            "reconstruction": self.settings.alpha * restoring,
        }, output.margins
