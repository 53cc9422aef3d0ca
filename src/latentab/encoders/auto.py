"""The default encoder: a small MLP over learned embeddings of every column."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from latentab.encoders import losses
from latentab.encoders.base import Batch, Encoder, Optimiser, Output, Schedule, Shape, setting
from latentab.encoders.devices import FLOAT
from latentab.encoders.input_layer import InputLayer, plan_inputs
from latentab.encoders.inputs import Inputs
from latentab.encoders.layers import packed, uniform
from latentab.encoders.muon import Muon
from latentab.encoders.supervised import warm_then_cosine

_RECONSTRUCTED_LEVELS, _WIDE = 16, 2000


@dataclass(frozen=True)
class AutoSettings:
    """The ``pretrain`` settings of the ``auto`` encoder, which docs/reference.md describes."""

    embedding_size: int | None = setting(None, ge=1, le=64)
    """The number of ``emb_*`` columns."""
    width: int = setting(128, ge=64)
    """The size of the first hidden layer."""
    layers: int = setting(3, ge=1)
    """The number of hidden layers."""
    epochs: int | None = setting(None, ge=1)
    """The most passes over the rows."""
    batch_size: int | None = setting(None, ge=2)
    """The rows in a step."""
    patience: int | None = setting(8, ge=1)
    """Stop after this many validation checks without improvement. ``null`` never stops early."""
    learning_rate: float = setting(0.02, gt=0)
    """The peak rate."""
    weight_decay: float = setting(0.05, ge=0)
    """As in AdamW."""
    dropout: float | None = setting(None, ge=0, lt=1)
    """In the hidden layers."""
    category_dropout: float = setting(0.05, ge=0, lt=1)
    """How often even a common category is shown as unseen."""
    averaging: float = setting(0.99, ge=0, lt=1)
    """The decay of the moving average of the weights."""
    bins: int = setting(32, ge=0)
    """For the piecewise-linear embedding. 0 turns it off, as for the next three."""
    frequency_scale: float = setting(0.5, ge=0)
    """For the periodic embedding."""
    max_exact_values: int = setting(256, ge=0)
    """A number with this many values or fewer is also a category."""
    max_crosses: int = setting(32, ge=0)
    """The most pairs of categories."""
    muon: bool = True
    """Whether hidden layers use Muon, and not AdamW."""
    reconstruction: float | None = setting(None, ge=0)
    """The weight of that loss. By default 1 if under half of the rows have labels, else 0."""
    corruption_ratio: float = setting(0.3, ge=0, lt=1)
    """The share of a row's columns that are corrupted for it."""


class AutoEncoder(Encoder):
    """The encoder named ``auto``: an MLP that is trained to predict the target.

    By default it also learns to reconstruct corrupted rows if fewer than half of the rows have
    labels.
    """

    Settings = AutoSettings
    view = "typed"

    settings: AutoSettings

    def __init__(self, settings: AutoSettings, shape: Shape, generator: torch.Generator) -> None:
        super().__init__(settings, shape, generator)
        members, n_numbers, width = shape.n_members, len(shape.sources), settings.width
        self.inputs = InputLayer(shape, settings.bins, settings.frequency_scale, generator)
        n_inputs = len(self.inputs.owners())
        self.scales = packed(torch.ones(n_inputs, 1, dtype=FLOAT), members)
        self.weights = nn.ParameterList(
            packed(uniform(width, n, bound=(2 / n) ** 0.5, generator=generator), members)
            for n in (n_inputs, *[width] * (settings.layers - 1))
        )
        self.biases = nn.ParameterList(
            packed(torch.zeros(width, 1, dtype=FLOAT), members) for _ in self.weights
        )
        self.levels = [min(n, _RECONSTRUCTED_LEVELS) for n in shape.cardinalities]
        n_restored = n_numbers + sum(self.levels) if settings.reconstruction else 0
        head = uniform(
            shape.n_outputs + n_restored, width, bound=0.1 * width**-0.5, generator=generator
        )
        self.head = packed(head, members)
        self.head_bias = packed(torch.zeros(len(head), 1, dtype=FLOAT), members)
        self._masks: Tensor | None = None
        self._mask_offset = 0

    @classmethod
    def resolve(
        cls, settings: AutoSettings, shape: Shape, n_rows: int, n_labelled: int
    ) -> AutoSettings:
        n_taught = n_labelled or n_rows
        batch_size = 2 ** round(math.log2(2 * n_taught**0.5))
        # With thousands of inputs, a step costs about the same however few rows it has.
        least = 32 if len(shape.sources) <= _WIDE else min(max(n_taught, 32), 128)
        defaults = {
            "embedding_size": min(max(8, 2 * shape.n_outputs), 64) if n_labelled else 32,
            "batch_size": min(max(batch_size, least), 2048),
            "epochs": min(max(round(20 * (20_000 / n_taught) ** 0.4), 2), 60),
            "dropout": 0.1 if shape.n_classes else 0.0,
            "reconstruction": float(n_labelled < n_rows / 2),
        }
        if not n_labelled and settings.reconstruction == 0:
            # Without labels, reconstruction is the only loss, so it cannot be switched off.
            settings = replace(settings, reconstruction=None)
        unset = {key: value for key, value in defaults.items() if getattr(settings, key) is None}
        return replace(settings, **unset)

    @classmethod
    def plan(cls, settings: AutoSettings, train: Inputs) -> dict[str, Any]:
        return plan_inputs(train, settings.max_exact_values, settings.max_crosses)

    def observe(self, train: Inputs, sees: np.ndarray) -> None:
        self.inputs.observe(train, sees, self.settings.category_dropout)

    def tensors(self, inputs: Inputs) -> tuple[Tensor, ...]:
        return self.inputs.tensors(inputs)

    def forward(self, features: tuple[Tensor, ...]) -> Output:
        hidden, outputs = self._run(features, None)
        return Output(hidden, outputs[..., : self.shape.n_outputs])

    def noisy(self, features: tuple[Tensor, ...], generator: torch.Generator) -> Output:
        hidden, outputs = self._run(features, generator)
        return Output(hidden, outputs[..., : self.shape.n_outputs])

    def losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Return the label loss and, if it is enabled, the reconstruction loss.

        Only the rows without a usable label are corrupted. Labelled rows are left as they are.
        """
        features, terms, n_outputs = batch.features, {}, self.shape.n_outputs
        if self.settings.reconstruction:
            features = self._corrupt(batch, pool, generator)
        _, outputs = self._run(features, generator)
        if (n_classes := self.shape.n_classes) is not None:
            terms["label"] = losses.label_loss(
                outputs[..., :n_outputs], batch.labels, batch.weights, n_classes
            )
        if self.settings.reconstruction:
            restoring = losses.reconstruction_loss(
                outputs[..., n_outputs:], self._restored(batch.features)
            )
            terms["reconstruction"] = self.settings.reconstruction * restoring
        return terms

    def validation_losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> tuple[Tensor, Tensor | None]:
        if (n_classes := self.shape.n_classes) is None:
            _, outputs = self._run(self._corrupt(batch, pool, generator), None)
            return losses.reconstruction_loss(outputs, self._restored(batch.features)), None
        margins = self(batch.features).margins
        return losses.label_loss(margins, batch.labels, batch.weights, n_classes), margins

    def schedule(self, n_rows: int, n_labelled: int) -> Schedule:
        settings = self.settings
        assert settings.epochs is not None
        assert settings.batch_size is not None
        n_steps = settings.epochs * math.ceil((n_labelled or n_rows) / settings.batch_size)
        share = 0.0 if not n_labelled else 0.25 if settings.reconstruction else 1.0
        size = round(settings.batch_size / (share or 1))
        return Schedule(
            size, n_steps, min(n_steps, 30), settings.patience, share, settings.averaging, True
        )

    def optimiser(self) -> Optimiser:
        """Use Muon for the MLP's weight matrices, and AdamW for all other parameters."""
        settings, inputs, decay = self.settings, self.inputs, self.settings.weight_decay
        # Each group is (parameters, multiple of the learning rate, weight decay).
        groups: list[tuple[list[Tensor], float, float]] = [
            ([*self.biases, self.head_bias], 1, 0),
            ([self.head], 1, decay),
            ([self.scales], 2, 0),
            ([inputs.tables.weight], 2, 1.0),
            ([inputs.cross_tables.weight], 2, 3.0),
        ]
        if inputs.piecewise:
            groups.append(([inputs.piecewise.weight], 0.15, decay))
        if inputs.periodic:
            groups.append(([inputs.periodic.weight], 2, decay))
            groups.append(([inputs.periodic.frequencies, inputs.periodic.phases], 2, 0))
        if not settings.muon:
            groups.append(([*self.weights], 0.25, decay))
        adam = torch.optim.AdamW(
            [{"params": tensors, "multiple": m, "weight_decay": d} for tensors, m, d in groups],
            betas=(0.9, 0.95),
            fused=True,
        )
        parts = [adam, Muon([*self.weights], decay)] if settings.muon else [adam]
        return Optimiser(parts, lambda done: settings.learning_rate * warm_then_cosine(done))

    def input_weights(self, sample: Inputs) -> Tensor:
        """Measure how much each column makes the first layer's pre-activations vary on ``sample``.

        All representations of a column are added up. Numeric columns come first, then categorical
        ones. The weights are scaled by the variance of their inputs because an input that never
        varies, such as the vector of an unseen id, can have large weights that have no effect.
        """
        features = tuple(t.expand(self.shape.n_members, *t.shape) for t in self.tensors(sample))
        variances = self.inputs(features, None).var(2, correction=0)
        squares = ((self.weights[0] * self.scales.mT).square().sum(1) * variances).detach()
        sums = squares.new_zeros(len(squares), self.inputs.n_numbers + self.inputs.n_categories)
        return sums.index_add_(1, self.inputs.owners(), squares).sqrt()

    def category_vectors(self) -> list[Tensor]:
        sizes = self.shape.cardinalities
        return list(self.inputs.tables.weight.detach()[:, : sum(sizes)].split(list(sizes), dim=1))

    def _run(
        self, features: tuple[Tensor, ...], generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Return the hidden activations and the head's outputs. A generator turns dropout on."""
        x = self.inputs(features, generator)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            # Scaling the first layer's weights is equivalent to scaling its inputs, and cheaper.
            x = torch.baddbmm(bias, weight if layer else weight * self.scales.mT, x)
            if x.requires_grad and x.is_cpu:
                x.register_hook(_without_subnormals)
            x = functional.silu(x)
            if generator is not None and self.settings.dropout:
                x = x * self._mask(x, generator)
        with torch.autocast(x.device.type, enabled=False):
            x = x.float()
            return x.mT, torch.baddbmm(self.head_bias, self.head, x).mT

    @torch._disable_dynamo  # it would be compiled again for every offset
    def _mask(self, like: Tensor, generator: torch.Generator) -> Tensor:
        """Return a dropout mask with the shape of ``like``.

        On a CPU, drawing a new mask at every step would take as long as the layer itself. So one
        long mask is drawn, and each call takes a different slice of it.
        """
        rate, size = self.settings.dropout or 0.0, like.numel()
        # On a GPU random numbers are cheap, and a CUDA graph would keep replaying the same slice.
        if like.is_cuda:
            draws = torch.rand(like.shape, generator=generator, device=like.device, dtype=FLOAT)
            return ((draws >= rate).float() / (1 - rate)).to(like.dtype)
        if self._masks is None or len(self._masks) != 8 * size:
            draws = torch.rand(8 * size, generator=generator, device=like.device, dtype=FLOAT)
            self._masks = ((draws >= rate).float() / (1 - rate)).to(like.dtype)
        self._mask_offset = (self._mask_offset + 1_000_003) % (7 * size)
        return self._masks[self._mask_offset : self._mask_offset + size].view(like.shape)

    def _corrupt(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> tuple[Tensor, ...]:
        ratio = self.settings.corruption_ratio
        return self.inputs.corrupt(batch.features, batch.weights == 0, pool, ratio, generator)

    def _restored(self, features: tuple[Tensor, ...]) -> Tensor:
        """Return the reconstruction targets: scaled numbers, and one-hot frequent categories."""
        scaled, _, codes, _ = features
        hot = (
            functional.one_hot(codes[..., i].clamp_max(n - 1), n).float() * 2
            for i, n in enumerate(self.levels)
        )
        return torch.cat([scaled, *hot], dim=2)


def _without_subnormals(gradient: Tensor) -> Tensor:
    """Rows that are fitted perfectly have gradients so small that a CPU is slow to multiply them.

    ``torch.set_flush_denormal`` would reach only one of torch's threads.
    """
    return functional.hardshrink(gradient, 1e-20)
