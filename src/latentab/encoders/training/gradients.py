"""The forward and backward pass of one training step, run directly or from a CUDA graph."""

import torch
from torch import Tensor

from latentab.encoders.base import Batch, Encoder
from latentab.encoders.devices import training_precision

_WARM_UP_STEPS = 3


class Gradients:
    """Computes the gradients of an encoder's training loss on a batch."""

    def __init__(
        self, encoder: Encoder, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> None:
        self.encoder, self.pool, self.generator = encoder, pool, generator
        self.parameters = tuple(encoder.parameters())
        self.precision = training_precision(generator.device)

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        """Set each parameter's ``grad``, and return the loss terms."""
        for parameter in self.parameters:
            parameter.grad = None
        with self.precision:
            terms = self.encoder.losses(batch, self.pool, self.generator)
        torch.cat(list(terms.values())).sum().backward()
        return {name: term.detach() for name, term in terms.items()}


class GraphedGradients(Gradients):
    """Records the first step as a CUDA graph, and replays the graph for later steps.

    A step of a small network is hundreds of tiny kernels, which a graph launches with one call.
    This needs all batches to have the same size. The optimiser is not part of the graph, because
    its learning rate changes.
    """

    graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        if self.graph is None:
            self.graph = self._capture(batch)
        else:
            torch._foreach_copy_(_tensors(self.batch), _tensors(batch))
        self.graph.replay()
        return self.terms

    def _capture(self, batch: Batch) -> torch.cuda.CUDAGraph:
        """Record the graph. Replays read this batch's tensors, so later ones are copied in."""
        self.batch, graph, side = batch, torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UP_STEPS):
                super().__call__(batch)
        torch.cuda.current_stream().wait_stream(side)
        graph.register_generator_state(self.generator)
        with torch.cuda.graph(graph):
            self.terms = super().__call__(batch)
        return graph


def _tensors(batch: Batch) -> list[Tensor]:
    return [*batch.features, batch.labels, batch.weights]
