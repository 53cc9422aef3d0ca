"""The loss, schedule and optimiser of the networks that learn only from labels."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from latentab.encoders.base import Batch, Encoder, Optimiser, Output, Schedule, Shape, setting
from latentab.encoders.losses import label_loss

_WARM_UP = 0.03


@dataclass(frozen=True)
class SupervisedSettings:
    """The training settings that all supervised networks have."""

    epochs: int | None = setting(None, ge=1)
    batch_size: int | None = setting(None, ge=1)
    patience: int | None = setting(6, ge=1)
    learning_rate: float = setting(3e-3, gt=0)
    weight_decay: float = setting(0.05, ge=0)


class Supervised(Encoder):
    """The base class of supervised networks. A subclass supplies the forward pass, in ``run``."""

    needs_labels = True

    @abstractmethod
    def run(self, features: tuple[Tensor, ...], generator: torch.Generator | None) -> Output:
        """Run the forward pass. Dropout is applied only if a generator is given."""

    def rate_multiple(self, parameter_name: str) -> float:
        """Return the factor by which this parameter's learning rate is multiplied."""
        return 1.0

    @classmethod
    def resolve(cls, settings: Any, shape: Shape, n_rows: int, n_labelled: int) -> Any:
        batch_size = 2 ** round(math.log2(max(n_labelled, 1) ** 0.5))
        return replace(
            settings,
            batch_size=settings.batch_size or min(max(batch_size, 32), 1024),
            epochs=settings.epochs or min(max(round(10 * (30_000 / n_labelled) ** 0.4), 2), 40),
        )

    def forward(self, features: tuple[Tensor, ...]) -> Output:
        return self.run(features, None)

    def noisy(self, features: tuple[Tensor, ...], generator: torch.Generator) -> Output:
        return self.run(features, generator)

    def losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> dict[str, Tensor]:
        return {"label": self._loss(self.run(batch.features, generator).margins, batch)}

    def validation_losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> tuple[Tensor, Tensor | None]:
        margins = self(batch.features).margins
        return self._loss(margins, batch), margins

    def schedule(self, n_rows: int, n_labelled: int) -> Schedule:
        settings = self.settings
        n_steps = settings.epochs * math.ceil(n_labelled / settings.batch_size)
        return Schedule(
            settings.batch_size, n_steps, min(n_steps, 20), settings.patience, 1.0, 0.99
        )

    def optimiser(self) -> Optimiser:
        """Use AdamW, with a short warm-up and then cosine decay."""
        groups: dict[float, list[Tensor]] = {}
        for name, parameter in self.named_parameters():
            groups.setdefault(self.rate_multiple(name), []).append(parameter)
        adam = torch.optim.AdamW(
            [{"params": tensors, "multiple": multiple} for multiple, tensors in groups.items()],
            weight_decay=self.settings.weight_decay,
            fused=True,
        )
        return Optimiser([adam], lambda done: self.settings.learning_rate * warm_then_cosine(done))

    def _loss(self, margins: Tensor, batch: Batch) -> Tensor:
        assert self.shape.n_classes is not None
        return label_loss(margins, batch.labels, batch.weights, self.shape.n_classes)


def warm_then_cosine(progress: float) -> float:
    """Return the fraction of the full learning rate to use, given the fraction of training done."""
    return min(0.03 + progress / _WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2
