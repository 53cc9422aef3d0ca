"""Fine-tuning: training a copy of a pretrained encoder, with a new linear head, on the labels."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from latentab.encoders.base import Encoder, Output
from latentab.encoders.devices import FLOAT
from latentab.encoders.inputs import Examples, Inputs, Members
from latentab.encoders.layers import PackedLinear
from latentab.encoders.losses import label_loss
from latentab.encoders.supervised import Supervised, SupervisedSettings
from latentab.encoders.training.batches import Resident
from latentab.encoders.training.loop import Options, Trace, build_and_train
from latentab.encoders.training.memory import halving

_MAX_PROBE_ROWS = 10_000


class FineTuned(Supervised):
    """A copy of the encoder ``body`` with a linear head on its hidden activations."""

    centres: Tensor
    spreads: Tensor

    def __init__(
        self, settings: SupervisedSettings, body: Encoder, n_classes: int, width: int
    ) -> None:
        shape, generator = replace(body.shape, n_classes=n_classes), torch.Generator()
        super().__init__(settings, shape, generator)
        self.body = copy.deepcopy(body)
        self.head = PackedLinear(shape.n_members, width, shape.n_outputs, generator)
        self.head.weight.data.zero_()
        # The hidden activations are standardised because their scale differs between encoders, and
        # one learning rate has to suit them all.
        self.register_buffer("centres", torch.zeros(shape.n_members, 1, width, dtype=FLOAT))
        self.register_buffer("spreads", torch.ones(shape.n_members, 1, 1, dtype=FLOAT))

    def observe(self, train: Inputs, sees: np.ndarray) -> None:
        """Do nothing, so that the encoder keeps the statistics that it was pretrained with."""

    def tensors(self, inputs: Inputs) -> tuple[Tensor, ...]:
        return self.body.tensors(inputs)

    def run(self, features: tuple[Tensor, ...], generator: torch.Generator | None) -> Output:
        output = self.body(features) if generator is None else self.body.noisy(features, generator)
        with torch.autocast(self.centres.device.type, enabled=False):
            margins = self.head((output.hidden.float() - self.centres) / self.spreads)
        return Output(margins[..., :0], margins)

    def probe(self, hidden: Tensor, labels: Tensor, weights: Tensor) -> None:
        """Fit the head while the encoder is frozen.

        Otherwise the large gradients from an untrained head would undo the pretraining.
        """
        assert self.shape.n_classes is not None
        n_classes, (_, n_rows, width) = self.shape.n_classes, hidden.shape
        self.centres.copy_(hidden.mean(1, keepdim=True))
        self.spreads.copy_((hidden - self.centres).std((1, 2), keepdim=True).clamp_min(1e-6))
        x = (hidden - self.centres) / self.spreads
        solver = torch.optim.LBFGS(
            self.head.parameters(), max_iter=30, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            solver.zero_grad()
            penalty = self.head.weight.square().sum() * width / n_rows
            total = label_loss(self.head(x), labels, weights, n_classes).sum() + penalty
            total.backward()
            return total

        solver.step(loss)
        solver.zero_grad()


def fine_tune(
    body: Encoder,
    settings: SupervisedSettings,
    n_classes: int,
    train: Examples,
    validation: Examples | None,
    serving: tuple[int, ...],
    options: Options,
) -> tuple[FineTuned, Trace]:
    """Fit a linear head on a copy of ``body``, and then train all the weights together.

    ``train`` must contain only labelled rows. Every member is trained on all of them: the outputs
    are never stored as features, so they do not need cross-fitting.
    """
    n_rows = len(train.inputs)
    chosen = np.random.default_rng(options.seed).permutation(n_rows)[:_MAX_PROBE_ROWS]
    sample = Resident(
        body, Examples(train.inputs[chosen], train.labels[chosen], train.weights[chosen])
    )

    @torch.no_grad()
    def activations(size: int) -> Tensor:
        return torch.cat([body(batch.features).hidden for batch in sample.in_order(size)], dim=1)

    hidden = halving(512, activations)

    def build(settings: SupervisedSettings) -> FineTuned:
        tuned = FineTuned(settings, body, n_classes, hidden.shape[2])
        tuned.to(sample.device).requires_grad_(True).probe(hidden, sample.labels, sample.weights)
        return tuned

    settings = FineTuned.resolve(settings, body.shape, n_rows, n_rows)
    members = Members(np.ones((body.shape.n_members, n_rows), bool), serving)
    return build_and_train(build, settings, train, validation, members, options)
