"""The default encoder: a small MLP over learned embeddings of every column."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from latentab.encoders import column_embeddings as inputs_layer
from latentab.encoders import corruption, losses
from latentab.encoders.base import Batch, Encoder, Output, Schedule, Shape, setting
from latentab.encoders.inputs import Inputs
from latentab.encoders.layers import packed, uniform
from latentab.encoders.muon import Muon

# With more numbers than this, they enter only scaled: embedding each costs more than it gives.
_MAX_EMBEDDED_NUMBERS = 100
_NUMBER_WIDTH, _CATEGORY_WIDTH = 4, 8
_RECONSTRUCTED_LEVELS = 16
_WARM_UP = 0.03


@dataclass(frozen=True)
class AutoSettings:
    embedding_size: int | None = setting(None, ge=1, le=64)
    width: int = setting(128, ge=64)
    layers: int = setting(3, ge=1)
    epochs: int | None = setting(None, ge=1)
    batch_size: int | None = setting(None, ge=2)
    patience: int | None = setting(8, ge=1)
    learning_rate: float = setting(0.02, gt=0)
    weight_decay: float = setting(0.05, ge=0)
    dropout: float | None = setting(None, ge=0, lt=1)
    category_dropout: float = setting(0.05, ge=0, lt=1)
    averaging: float = setting(0.99, ge=0, lt=1)
    bins: int = setting(32, ge=0)
    frequency_scale: float = setting(0.5, ge=0)
    max_exact_values: int = setting(256, ge=0)
    muon: bool = True
    reconstruction: float | None = setting(None, ge=0)
    corruption_ratio: float = setting(0.3, ge=0, lt=1)


class AutoEncoder(Encoder):
    Settings = AutoSettings
    view = "typed"

    settings: AutoSettings

    def __init__(self, settings: AutoSettings, shape: Shape, generator: torch.Generator) -> None:
        super().__init__(settings, shape, generator)
        members, n_numbers, width = shape.n_members, len(shape.sources), settings.width
        embedded = 0 < n_numbers <= _MAX_EMBEDDED_NUMBERS
        self.scaler = inputs_layer.RobustScaler(n_numbers)
        self.piecewise = self.periodic = None
        if embedded and settings.bins:
            self.piecewise = inputs_layer.PiecewiseLinear(
                members, n_numbers, settings.bins, _NUMBER_WIDTH
            )
        if embedded and settings.frequency_scale:
            scale = settings.frequency_scale
            self.periodic = inputs_layer.Periodic(
                members, n_numbers, _NUMBER_WIDTH, scale, generator
            )
        few = [n if 2 < n <= settings.max_exact_values else 0 for n in shape.n_distinct]
        self.exact = inputs_layer.ExactValues(
            {i: n for i, n in enumerate(few) if embedded and (n or shape.has_gaps[i])}
        )
        cardinalities = shape.cardinalities + self.exact.cardinalities
        self.tables = inputs_layer.EntityTables(members, cardinalities, _CATEGORY_WIDTH)

        n_embeddings = (self.piecewise is not None) + (self.periodic is not None)
        n_inputs = n_numbers * (1 + n_embeddings * _NUMBER_WIDTH) + len(cardinalities) * (
            _CATEGORY_WIDTH + 1
        )
        self.scales = packed(torch.ones(n_inputs, 1), members)
        self.weights = nn.ParameterList(
            packed(uniform(width, n, bound=(2 / n) ** 0.5, generator=generator), members)
            for n in (n_inputs, *[width] * (settings.layers - 1))
        )
        self.biases = nn.ParameterList(packed(torch.zeros(width, 1), members) for _ in self.weights)
        self.levels = [min(n, _RECONSTRUCTED_LEVELS) for n in shape.cardinalities]
        n_restored = n_numbers + sum(self.levels) if settings.reconstruction else 0
        head = uniform(
            shape.n_outputs + n_restored, width, bound=0.1 * width**-0.5, generator=generator
        )
        self.head = packed(head, members)
        self.head_bias = packed(torch.zeros(len(head), 1), members)
        self._masks: Tensor | None = None
        self._mask_offset = 0

    @classmethod
    def resolve(
        cls, settings: AutoSettings, shape: Shape, n_rows: int, n_labelled: int
    ) -> AutoSettings:
        n_taught = n_labelled or n_rows
        batch_size = 2 ** round(math.log2(2 * n_taught**0.5))
        defaults = {
            "embedding_size": min(max(8, 2 * shape.n_outputs), 64) if n_labelled else 32,
            "batch_size": min(max(batch_size, 32), 2048),
            "epochs": min(max(round(20 * (20_000 / n_taught) ** 0.4), 2), 60),
            "dropout": 0.1 if shape.n_classes else 0.02,
            "reconstruction": float(n_labelled < n_rows / 2),
        }
        if not n_labelled and settings.reconstruction == 0:
            settings = replace(settings, reconstruction=None)  # it is all there is to learn from
        unset = {key: value for key, value in defaults.items() if getattr(settings, key) is None}
        return replace(settings, **unset)

    def observe(self, train: Inputs, sees: np.ndarray) -> None:
        sample = train.sample().numbers
        self.scaler.observe(sample)
        self.exact.observe(sample)
        if self.piecewise:
            self.piecewise.observe(self.scaler.impute(torch.from_numpy(sample)))
        self.tables.observe(self.tensors(train)[2], sees, self.settings.category_dropout)

    def tensors(self, inputs: Inputs) -> tuple[Tensor, ...]:
        """Scaled numbers, their positions among the bins, and codes."""
        numbers = torch.as_tensor(inputs.numbers, device=self.scales.device)
        positions = (
            self.piecewise.positions(self.scaler.impute(numbers))
            if self.piecewise
            else numbers[:, :0]
        )
        codes = torch.as_tensor(inputs.codes, device=numbers.device)
        return self.scaler(numbers), positions, torch.cat([codes, self.exact(numbers)], dim=1)

    def forward(self, features: tuple[Tensor, ...]) -> Output:
        hidden, outputs = self._run(features, None)
        return Output(hidden, outputs[..., : self.shape.n_outputs])

    def losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Rows with a label are seen as they are; the others are corrupted and reconstructed."""
        features, terms, n_outputs = batch.features, {}, self.shape.n_outputs
        if self.settings.reconstruction:
            features = self._corrupt(features, batch.weights == 0, pool, generator)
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
            _, outputs = self._run(
                self._corrupt(batch.features, batch.weights == 0, pool, generator), None
            )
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
            size, n_steps, min(n_steps, 30), settings.patience, share, settings.averaging
        )

    def optimiser(self) -> Callable[[float], None]:
        """Each kind of parameter has its own multiple of the rate, and its own weight decay."""
        settings, decay = self.settings, self.settings.weight_decay
        groups: list[tuple[list[Tensor], float, float]] = [
            ([*self.biases, self.head_bias], 1, 0),
            ([self.head], 1, decay),
            ([self.scales], 2, 0),
            ([self.tables.weight], 2, 1.0),
        ]
        if self.piecewise:
            groups.append(([self.piecewise.weight], 0.15, decay))
        if self.periodic:
            groups.append(([self.periodic.weight], 2, decay))
            groups.append(([self.periodic.frequencies, self.periodic.phases], 2, 0))
        if not settings.muon:
            groups.append(([*self.weights], 0.25, decay))
        adam = torch.optim.AdamW(
            [{"params": tensors, "multiple": m, "weight_decay": d} for tensors, m, d in groups],
            betas=(0.9, 0.95),
            fused=True,
        )
        muon = Muon([*self.weights] if settings.muon else [], decay)

        def step(progress: float) -> None:
            warm, cool = min(0.03 + progress / _WARM_UP, 1), (1 + math.cos(math.pi * progress)) / 2
            rate = settings.learning_rate * warm * cool
            for group in adam.param_groups:
                group["lr"] = rate * group["multiple"]
            adam.step()
            muon.step(rate)

        return step

    def input_weights(self) -> Tensor:
        """How strongly the first layer reads each number, then each category, in all its forms."""
        n_numbers, n_categories = len(self.shape.sources), len(self.shape.cardinalities)
        numbers = torch.arange(n_numbers, device=self.scales.device)
        coded = torch.cat([n_numbers + torch.arange(n_categories).to(numbers), self.exact.columns])
        embedded = [
            numbers.repeat_interleave(_NUMBER_WIDTH)
            for layer in (self.piecewise, self.periodic)
            if layer
        ]
        owners = torch.cat([numbers, coded.repeat_interleave(_CATEGORY_WIDTH), coded, *embedded])
        squares = (self.weights[0] * self.scales.mT).detach().square().sum(1)
        return (
            squares.new_zeros(len(squares), n_numbers + n_categories)
            .index_add_(1, owners, squares)
            .sqrt()
        )

    def _run(
        self, features: tuple[Tensor, ...], generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Hidden values and the head's outputs; a generator switches the dropouts on."""
        scaled, positions, codes = features
        scaled = scaled.mT.contiguous()
        parts = [scaled, self.tables(codes, generator)]
        if self.piecewise:
            parts.append(self.piecewise(positions.mT.contiguous()).flatten(1, 2))
        if self.periodic:
            parts.append(self.periodic(scaled).flatten(1, 2))
        device = scaled.device.type
        dtype = torch.bfloat16 if torch.is_autocast_enabled(device) else torch.float32
        x = torch.cat([part.to(dtype) for part in parts], dim=1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            # Scaling the first layer's weights costs less than scaling every row's inputs.
            x = functional.silu(
                torch.baddbmm(bias, weight if layer else weight * self.scales.mT, x)
            )
            if generator is not None and self.settings.dropout:
                x = x * self._mask(x, generator)
        with torch.autocast(device, enabled=False):
            x = x.float()
            return x.mT, torch.baddbmm(self.head_bias, self.head, x).mT

    def _mask(self, like: Tensor, generator: torch.Generator) -> Tensor:
        """A moving window on one long dropout mask: fresh draws would cost as much as the layer."""
        rate, size = self.settings.dropout or 0.0, like.numel()
        if self._masks is None:
            draws = torch.rand(8 * size, generator=generator, device=like.device)
            self._masks = ((draws >= rate) / (1 - rate)).to(like.dtype)
        self._mask_offset = (self._mask_offset + 1_000_003) % (7 * size)
        return self._masks[self._mask_offset : self._mask_offset + size].view(like.shape)

    def _corrupt(
        self,
        features: tuple[Tensor, ...],
        rows: Tensor,
        pool: tuple[Tensor, ...],
        generator: torch.Generator,
    ) -> tuple[Tensor, ...]:
        """ReConTab's corruption, on the marked rows. All forms of a number change together."""
        n_numbers, n_categories = len(self.shape.sources), len(self.shape.cardinalities)
        every = torch.arange(n_numbers + n_categories, device=rows.device)
        ratio = self.settings.corruption_ratio
        chosen = (
            corruption.choose_columns(rows.shape, len(every), ratio, generator) & rows[..., None]
        )
        places = (
            every[:n_numbers],
            every[: features[1].shape[2]],
            torch.cat([every[n_numbers:], self.exact.columns]),
        )
        donors = corruption.draw_donors(chosen, len(pool[0]), generator)
        return tuple(
            corruption.resample(x, donors, source, columns)
            for x, source, columns in zip(features, pool, places, strict=True)
        )

    def _restored(self, features: tuple[Tensor, ...]) -> Tensor:
        """What the decoder aims at: scaled numbers, and the commonest categories one-hot."""
        scaled, _, codes = features
        hot = (
            functional.one_hot(codes[..., i].clamp_max(n - 1), n) * 2.0
            for i, n in enumerate(self.levels)
        )
        return torch.cat([scaled, *hot], dim=2)
