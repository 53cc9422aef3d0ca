"""One step of training: the gradients of a batch's loss, and the update of the weights."""

import threading

import torch
from torch import Tensor

from latentab.base.errors import InputError
from latentab.encoders.base import Batch, Encoder, Optimiser
from latentab.encoders.devices import FLOAT, training_precision

_WARM_UP_STEPS = 3
# torch can record only one graph at a time in a process.
_recording = threading.Lock()


class TrainingStep:
    """Trains an encoder on one batch at each call. Build it after restoring any checkpoint."""

    def __init__(
        self,
        encoder: Encoder,
        optimiser: Optimiser,
        pool: tuple[Tensor, ...],
        generator: torch.Generator,
    ) -> None:
        self.losses, self.optimiser = encoder.losses, optimiser
        self.pool, self.generator = pool, generator
        self.parameters = tuple(encoder.parameters())
        self.precision = training_precision(generator.device)
        self.groups = [group for part in optimiser.parts for group in part.param_groups]
        for group in self.groups:
            group["capturable"] = False

    def __call__(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """Return the loss terms. ``progress`` is the fraction of training that is done."""
        rate = self.optimiser.rate(progress)
        for group in self.groups:
            group["lr"] = rate * group.get("multiple", 1)
        return self._train(batch)

    def _train(self, batch: Batch) -> dict[str, Tensor]:
        for parameter in self.parameters:
            parameter.grad = None
        with self.precision:
            terms = self.losses(batch, self.pool, self.generator)
        torch.cat(list(terms.values())).sum().backward()
        for part in self.optimiser.parts:
            part.step()
        return {name: term.detach() for name, term in terms.items()}


class CompiledStep(TrainingStep):
    """Computes the loss and its gradients with ``torch.compile``, which fuses small operations.

    Every batch has the same shape, so it is compiled once, at the first call.
    """

    def __init__(
        self,
        encoder: Encoder,
        optimiser: Optimiser,
        pool: tuple[Tensor, ...],
        generator: torch.Generator,
    ) -> None:
        super().__init__(encoder, optimiser, pool, generator)
        self.losses = torch.compile(encoder.losses, dynamic=False)

    def __call__(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        try:
            return super().__call__(batch, progress)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"torch could not compile the network ({cause}). Install a C++ compiler, or set "
                "compile to false."
            ) from error


class GraphedStep(TrainingStep):
    """Records a whole step as a CUDA graph, and replays the graph for later steps.

    A step of a small network is hundreds of tiny kernels, and Python takes longer to launch them
    than the GPU takes to run them. A graph launches them all with one call. It always reads the
    same memory, so each batch is copied there, and the learning rates are kept in a tensor.
    """

    def __init__(
        self,
        encoder: Encoder,
        optimiser: Optimiser,
        pool: tuple[Tensor, ...],
        generator: torch.Generator,
    ) -> None:
        super().__init__(encoder, optimiser, pool, generator)
        multiples = [group.get("multiple", 1) for group in self.groups]
        self.multiples = torch.tensor(multiples, dtype=FLOAT, device=generator.device)
        self.rates = torch.zeros_like(self.multiples)
        for group, rate in zip(self.groups, self.rates, strict=True):
            group |= {"lr": rate, "capturable": True}
        for state in (state for part in optimiser.parts for state in part.state.values()):
            if "step" in state:
                state["step"] = state["step"].to(generator.device)
        self.stream, self.n_steps = torch.cuda.Stream(), 0
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        torch.mul(self.multiples, self.optimiser.rate(progress), out=self.rates)
        self.n_steps += 1
        if self.n_steps <= _WARM_UP_STEPS:
            return self._warm_up(batch)
        if self.n_steps == _WARM_UP_STEPS + 1:
            self._record(batch)
        else:
            torch._foreach_copy_(_tensors(self.batch), _tensors(batch))
        self.graph.replay()
        return self.terms

    def _warm_up(self, batch: Batch) -> dict[str, Tensor]:
        """Take a plain step, in which the libraries and the optimisers set themselves up."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            terms = self._train(batch)
        torch.cuda.current_stream().wait_stream(self.stream)
        return terms

    def _record(self, batch: Batch) -> None:
        self.batch = batch
        self.graph.register_generator_state(self.generator)
        # Without "thread_local", another thread's use of the GPU would spoil the recording.
        graph = torch.cuda.graph(self.graph, None, self.stream, "thread_local")
        with _recording, graph:
            self.terms = self._train(batch)


def _tensors(batch: Batch) -> list[Tensor]:
    return [*batch.features, batch.labels, batch.weights]
