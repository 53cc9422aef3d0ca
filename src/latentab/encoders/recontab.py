"""ReConTab: a transformer autoencoder with learned input weights and a contrastive label loss.

From "ReConTab: Regularized Contrastive Representation Learning for Tabular Data".
docs/methods.md lists the choices made where the paper is silent.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from latentab.encoders import corruption, losses
from latentab.encoders.base import Batch, Optimiser, Output, Schedule, Shape, setting
from latentab.encoders.devices import FLOAT
from latentab.encoders.inputs import Inputs
from latentab.encoders.layers import PackedLinear, TransformerLayer, packed, uniform
from latentab.encoders.scaled_inputs import ScaledEncoder

_MAX_DEFAULT_EPOCHS = 200
_DEFAULT_ROWS_SEEN = 450_000


@dataclass(frozen=True)
class ReConTabSettings:
    """The ``pretrain`` settings of ReConTab, which docs/reference.md describes."""

    preset: Literal["paper"] | None = None
    """The paper's schedule. Other settings override it."""
    epochs: int | None = setting(None, ge=1)
    patience: int | None = setting(8, ge=1)
    batch_size: int = setting(128, ge=1)
    learning_rate: float = setting(2e-3, gt=0)
    anneal: bool = True
    """Whether the learning rate falls to 0."""
    corruption: Literal["resample", "gaussian"] = "resample"
    """How a column is corrupted."""
    corruption_ratio: float = setting(0.3, ge=0, lt=1)
    noise_penalty: float = setting(0.01, ge=0)
    """On the Gaussian noise's size."""
    weight_penalty: float = setting(0.01, ge=0)
    """The paper's λ."""
    weight_norm: float = setting(2.0, ge=1)
    """The paper's p."""
    alpha: float = setting(1.0, ge=0)
    """The weight of the label loss or, for VIME, of reconstruction."""
    beta: float = setting(1.0, ge=0)
    """The weight of the contrastive loss or, for VIME, of consistency."""
    margin: float = setting(2.0, gt=0)
    """Of the contrastive loss."""
    layers: int = setting(3, ge=1)
    heads: int = setting(2, ge=1)
    """The number of attention heads."""
    head_size: int = setting(8, ge=1)
    """The width of each."""
    max_tokens: int = setting(24, ge=1)
    """Beyond this many columns, neighbours share a token."""
    embedding_size: int | None = setting(None, ge=1)
    max_embedding_size: int | None = setting(128, ge=1)
    """A cap on the default size, which is half the input's."""


class ReConTab(ScaledEncoder):
    """Learns to reconstruct corrupted rows and, where there are labels, to predict them."""

    Settings = ReConTabSettings
    presets = {  # noqa: RUF012
        "paper": {
            "epochs": 1000,
            "patience": None,
            "learning_rate": 1e-4,
            "anneal": False,
            "corruption": "gaussian",
            "max_embedding_size": None,
        }
    }

    settings: ReConTabSettings
    slots: Tensor
    slot_used: Tensor

    def __init__(
        self, settings: ReConTabSettings, shape: Shape, generator: torch.Generator
    ) -> None:
        super().__init__(settings, shape, generator)
        members, n_inputs, size = shape.n_members, len(shape.sources), settings.embedding_size
        assert size is not None
        width = settings.heads * settings.head_size
        slots = torch.from_numpy(token_slots(self.columns.numpy(), settings.max_tokens))
        self.register_buffer("slots", slots.clamp_min(0))
        self.register_buffer("slot_used", (slots >= 0).float())

        self.weights = packed(torch.ones(n_inputs, dtype=FLOAT), members)
        self.log_deviations = packed(torch.full((n_inputs,), math.log(0.1), dtype=FLOAT), members)
        fan_in = self.slot_used.sum(1)[:, None, None]
        projection = uniform(*slots.shape, width, bound=1, generator=generator) / fan_in.sqrt()
        self.token_weight = packed(projection, members)
        self.token_bias = packed(
            uniform(len(slots), 1, width, bound=1, generator=generator), members
        )
        self.transformer = nn.Sequential(
            *(
                TransformerLayer(members, width, settings.heads, generator)
                for _ in range(settings.layers)
            )
        )
        self.bottleneck = PackedLinear(members, len(slots) * width, size, generator)
        self.decoder = PackedLinear(members, size, n_inputs, generator)
        if shape.n_outputs:
            hidden = max(size, 32)
            self.label_head = nn.Sequential(
                PackedLinear(members, size, hidden, generator),
                nn.ReLU(),
                PackedLinear(members, hidden, shape.n_outputs, generator),
            )

    @classmethod
    def resolve(
        cls, settings: ReConTabSettings, shape: Shape, n_rows: int, n_labelled: int
    ) -> ReConTabSettings:
        half = max(len(shape.sources) // 2, 2)
        return replace(
            settings,
            embedding_size=settings.embedding_size
            or min(half, settings.max_embedding_size or half),
            epochs=settings.epochs
            or min(max(_DEFAULT_ROWS_SEEN // n_rows, 2), _MAX_DEFAULT_EPOCHS),
        )

    def observe(self, train: Inputs, sees: np.ndarray) -> None:
        super().observe(train, sees)
        self.decoder.bias.data.copy_(self.centres.logit(eps=1e-3))

    def forward(self, features: tuple[Tensor, ...]) -> Output:
        x = self.standardised(features[0]) * self.weights[:, None]
        gathered = x.mT[:, self.slots] * self.slot_used[..., None]
        # Each input's projection is normalised to a fixed length. Otherwise it could grow as the
        # input's weight shrinks, and the penalty on the weights would select no features.
        lengths = (self.token_weight.shape[-1] / 3 / self.slot_used.sum(1)).sqrt()[:, None, None]
        tokens = gathered.mT @ (functional.normalize(self.token_weight, dim=-1) * lengths)
        tokens = self.transformer(
            (tokens + self.token_bias.to(tokens.dtype)).transpose(1, 2).contiguous()
        )
        embedding = self.bottleneck(functional.layer_norm(tokens, tokens.shape[-1:]).flatten(2))
        margins = self.label_head(embedding) if self.shape.n_outputs else embedding[..., :0]
        return Output(embedding, margins)

    def losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Return the terms of the paper's loss.

        The even and the odd rows of the batch serve as the paper's two mini-batches, so each
        contrastive pair is two adjacent rows.
        """
        settings, clean = self.settings, batch.features[0]
        output = self((self._corrupt(clean, pool[0], generator),))
        # The paper sums the mean losses of its two mini-batches, which is twice the overall mean.
        terms = {
            "reconstruction": 2 * losses.reconstruction_loss(self._decode(output), clean),
            "weight_penalty": losses.norm_penalty(
                self.weights, settings.weight_penalty, settings.weight_norm
            ),
        }
        if settings.corruption == "gaussian":
            deviations = self.log_deviations.exp()
            terms["noise_penalty"] = losses.norm_penalty(deviations, settings.noise_penalty, 2)
        if (n_classes := self.shape.n_classes) is not None:
            label = losses.label_loss(output.margins, batch.labels, batch.weights, n_classes)
            terms["label"] = 2 * settings.alpha * label
            terms["contrastive"] = settings.beta * losses.contrastive_loss(
                output.hidden[:, 0::2],
                output.hidden[:, 1::2],
                losses.similarity(batch.labels[:, 0::2], batch.labels[:, 1::2], n_classes),
                batch.weights[:, 0::2] * batch.weights[:, 1::2],
                settings.margin,
            )
        return terms

    def validation_losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> tuple[Tensor, Tensor | None]:
        """Return the label loss on uncorrupted rows or, without labels, the reconstruction loss."""
        clean = batch.features[0]
        if (n_classes := self.shape.n_classes) is None:
            output = self((self._corrupt(clean, pool[0], generator),))
            return 2 * losses.reconstruction_loss(self._decode(output), clean), None
        margins = self(batch.features).margins
        return losses.label_loss(margins, batch.labels, batch.weights, n_classes), margins

    def schedule(self, n_rows: int, n_labelled: int) -> Schedule:
        settings = self.settings
        assert settings.epochs is not None
        batch_size = 2 * min(settings.batch_size, max(n_rows // 2, 1))
        n_steps = settings.epochs * math.ceil(n_rows / batch_size)
        # At least half of each batch is labelled. If labels are scarce, a random pair would almost
        # never have both of the labels that the contrastive loss needs.
        share = (
            1.0 if n_labelled == n_rows else max(n_labelled / n_rows, 0.5) if n_labelled else 0.0
        )
        n_checks = min(n_steps, max(min(settings.epochs, 50), 20))
        return Schedule(batch_size, n_steps, n_checks, settings.patience, share)

    def optimiser(self) -> Optimiser:
        peak, anneal = self.settings.learning_rate, self.settings.anneal
        others = [tensor for tensor in self.parameters() if tensor is not self.weights]
        # The input weights start at 1, which is far larger than the other weights, so they get a
        # higher learning rate.
        own: dict[str, Any] = {"params": [self.weights], "multiple": 5 if anneal else 1}
        optimiser = torch.optim.RMSprop([{"params": others}, own], peak, foreach=True)

        def rate(done: float) -> float:
            # Warm up, because RMSProp has no bias correction, and so its first steps are ten times
            # as large as the learning rate.
            return peak * min(0.1 + 20 * done, 1) * (1 - done) if anneal else peak

        return Optimiser([optimiser], rate)

    def input_weights(self, sample: Inputs) -> Tensor:
        return self.weights.detach()

    def _decode(self, output: Output) -> Tensor:
        return self.decoder(output.hidden).sigmoid()

    def _corrupt(self, clean: Tensor, pool: Tensor, generator: torch.Generator) -> Tensor:
        ratio = self.settings.corruption_ratio
        chosen = corruption.choose_columns(clean.shape[:2], self.n_columns, ratio, generator)
        if self.settings.corruption == "resample":
            donors = corruption.draw_donors(chosen, len(pool), generator)
            return corruption.resample(clean, donors, pool, self.columns)
        deviations = self.log_deviations.exp()[:, None]
        return corruption.add_noise(clean, chosen, deviations, self.columns, generator)


class SelfSupervisedReConTab(ReConTab):
    """ReConTab without its label and contrastive losses."""

    uses_labels = False


def token_slots(columns: np.ndarray, max_tokens: int) -> np.ndarray:
    """Return the indices of the inputs that form each token, as rows padded with -1.

    ``columns`` gives the table column of each input. Each table column becomes one token. If there
    are more than ``max_tokens`` columns, adjacent columns share a token.
    """
    n_columns = int(columns.max()) + 1
    n_tokens = min(n_columns, max_tokens)
    owners = columns * n_tokens // n_columns
    slots = np.full((n_tokens, np.bincount(owners).max()), -1)
    for token in range(n_tokens):
        inputs = np.flatnonzero(owners == token)
        slots[token, : len(inputs)] = inputs
    return slots
