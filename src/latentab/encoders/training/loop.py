"""The training loop, which trains all members at once, with early stopping and a time budget."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from latentab.encoders.alignment import Alignment
from latentab.encoders.base import Encoder, Shape
from latentab.encoders.devices import FLOAT, training_precision
from latentab.encoders.inputs import Examples, Inputs, Members
from latentab.encoders.losses import label_loss
from latentab.encoders.training.batches import Resident
from latentab.encoders.training.checkpoint import Checkpoint
from latentab.encoders.training.clock import Clock
from latentab.encoders.training.memory import halving
from latentab.encoders.training.step import CompiledStep, GraphedStep, TrainingStep

E = TypeVar("E", bound=Encoder)
_MAX_VALIDATION_ROWS = 10_000
_AVERAGE_EVERY = 4
_RISES, _RISEN_SHARE = 2, 0.01


@dataclass(frozen=True)
class Options:
    """How to run one training, apart from the encoder's own settings."""

    seed: int = 0
    device: str = "cpu"
    time_budget: float | None = None
    stop_at: Sequence[int] | None = None
    """For each member, the check to stop at. A refit has no validation rows, and uses this."""
    on_progress: Callable[[float], None] = lambda share: None
    """Called after each check with the fraction of training that is done."""
    start: Callable[[Encoder], None] = lambda encoder: None
    """Called with the new encoder before training. A warm start uses it to set the weights."""
    checkpoint: Path | None = None
    cuda_graphs: bool = False
    compile: bool = False


@dataclass
class Trace:
    """A record of one training."""

    checks: list[dict[str, float]] = field(default_factory=list)
    """For each check: the step, the epoch, the training loss terms and the validation loss."""
    kept: list[int] = field(default_factory=list)
    """For each member, the number of the check whose weights were kept, counting from 1."""
    seconds: float = 0.0
    cut_short: bool = False
    """Whether the time budget shortened the schedule."""
    resumed_at: int = 0
    """The step at which training resumed from a checkpoint, or 0 if it did not."""
    n_halvings: int = 0
    """How many times the batch size was halved because the device ran out of memory."""


def fit_encoder(
    kind: type[Encoder],
    settings: Any,
    n_classes: int | None,
    train: Examples,
    validation: Examples | None,
    members: Members,
    options: Options,
) -> tuple[Encoder, Trace]:
    """Build and train an encoder, and return it with its trace.

    The encoder stays on the device that it was trained on.
    """
    inputs, plan = train.inputs, kind.plan(settings, train.inputs)
    shape = Shape(inputs.sources, inputs.cardinalities, len(members.sees), n_classes, plan)

    def build(settings: Any) -> Encoder:
        # Every random draw uses an explicit generator, because torch's global one is shared between
        # threads.
        encoder = kind(settings, shape, torch.Generator().manual_seed(options.seed))
        encoder.observe(train.inputs, members.sees)
        options.start(encoder)
        return encoder

    settings = kind.resolve(settings, shape, len(train.inputs), train.n_labelled)
    return build_and_train(build, settings, train, validation, members, options)


def build_and_train(
    build: Callable[[Any], E],
    settings: Any,
    train: Examples,
    validation: Examples | None,
    members: Members,
    options: Options,
) -> tuple[E, Trace]:
    """Train ``build(settings)``, and start again with half the batch if memory runs out."""

    def attempt(size: int) -> tuple[E, Trace]:
        n_halvings = (settings.batch_size // size).bit_length() - 1
        if n_halvings and options.checkpoint:
            # The checkpoint counts its steps in the old batch size.
            options.checkpoint.unlink(missing_ok=True)
        encoder = build(replace(settings, batch_size=size)).to(options.device)
        trace = _train(encoder, train, validation, members, options)
        return encoder.requires_grad_(False), replace(trace, n_halvings=n_halvings)

    return halving(settings.batch_size, attempt)


def encode(
    encoder: Encoder, inputs: Inputs, alignment: Alignment | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return every member's representation and margins, each as ``[members, rows, width]``.

    The representation is ``Output.embedding`` if the encoder has one, and otherwise the hidden
    activations. An ``alignment`` turns it into the embedding.
    """
    return halving(_inference_rows(encoder), partial(_encode, encoder, inputs, alignment))


@torch.inference_mode()
def _encode(
    encoder: Encoder, inputs: Inputs, alignment: Alignment | None, size: int
) -> tuple[np.ndarray, np.ndarray]:
    outputs, block = [], 16 * size
    for start in range(0, max(len(inputs), 1), block):
        whole = encoder.tensors(inputs[start : start + block])
        for tensors in zip(*(tensor.split(size) for tensor in whole), strict=True):
            output = encoder(tuple(t.expand(encoder.shape.n_members, *t.shape) for t in tensors))
            values = output.hidden if output.embedding is None else output.embedding
            values = alignment.apply(values, output.margins) if alignment else values
            outputs.append([tensor.cpu().numpy() for tensor in (values, output.margins)])
    hidden, margins = (np.concatenate(parts, axis=1) for parts in zip(*outputs, strict=True))
    return hidden, margins


def _train(
    encoder: Encoder,
    train: Examples,
    validation: Examples | None,
    members: Members,
    options: Options,
) -> Trace:
    """Train an encoder in place, and leave each member with the weights of its chosen check."""
    rows = Resident(encoder, train, members.sees)
    generator = torch.Generator(rows.device).manual_seed(options.seed)
    schedule = encoder.schedule(len(rows), train.n_labelled)
    batches = rows.shuffled(schedule.batch_size, schedule.labelled_share, generator)
    held_out = validation and Resident(encoder, _sample(validation, encoder.shape, options.seed))
    average = copy.deepcopy(encoder) if schedule.averaging else encoder
    parameters, averaged = tuple(encoder.parameters()), tuple(average.parameters())
    optimiser, keeper = encoder.optimiser(), _Keeper(averaged)
    trace, sums, n_summed, step, progress = Trace(), dict[str, Tensor](), 0, 0, 0.0
    clock = Clock(options.time_budget)
    checkpoint = Checkpoint(options.checkpoint, [encoder, average, keeper, clock, *optimiser.parts])
    if saved := checkpoint.restore():
        trace.checks, progress = saved["checks"], saved["progress"]
        trace.resumed_at = step = int(trace.checks[-1]["step"])
        clock.cut_short = saved["cut_short"]
        # Use a new seed, so that the batches from the start of training are not repeated.
        generator.manual_seed(options.seed + step)
    take_step = _step_class(options, rows.device)(encoder, optimiser, rows.features, generator)
    while progress < 1:
        terms = take_step(next(batches), progress)
        step, n_summed = step + 1, n_summed + 1
        with torch.no_grad():
            sums = {name: sums.get(name, 0) + term for name, term in terms.items()}
            if schedule.averaging and (step % _AVERAGE_EVERY == 0 or step < _AVERAGE_EVERY):
                rate = max(1 - schedule.averaging**_AVERAGE_EVERY, 20 / (step + 19))
                torch._foreach_lerp_(averaged, parameters, rate)

        progress = clock.progress(step / schedule.n_steps)
        check = math.floor(progress * schedule.n_checks + 1e-9)
        if check <= keeper.last_check or (progress < 1 and not clock.can_afford_a_check):
            continue
        record = {f"train_{name}": float(total.mean()) / n_summed for name, total in sums.items()}
        record["train_loss"] = sum(record.values())
        if not math.isfinite(record["train_loss"]):
            raise FloatingPointError(
                "The training loss is not finite; lower pretrain.learning_rate."
            )
        record |= {"step": step, "epoch": step * schedule.batch_size / len(rows)}
        if held_out:
            with clock.checking():
                given = average, held_out, rows.features, members.serving, options.seed
                losses = halving(_inference_rows(average), partial(_validate, *given))
            record["validation_loss"] = float(losses[members.serving[0]])
        if options.stop_at:
            keeper.keep(check, keeper.kept < np.array(options.stop_at))
            patience_left = check < max(options.stop_at)
        elif held_out and schedule.patience:
            keeper.keep_better(check, losses)
            is_open = check - keeper.kept < schedule.patience
            is_open &= ~(keeper.overfits(losses) & schedule.stops_on_a_rise)
            patience_left = bool(is_open.any())
        else:
            keeper.keep(check, np.ones_like(keeper.kept, dtype=bool))
            patience_left = True
        trace.checks.append(record)
        sums, n_summed = {}, 0
        progress = progress if patience_left else 1.0
        reached = {"checks": trace.checks, "progress": progress, "cut_short": clock.cut_short}
        checkpoint.save(reached, last=progress == 1)
        options.on_progress(progress)
    keeper.restore(parameters)
    encoder.zero_grad()
    trace.kept, trace.seconds, trace.cut_short = (
        keeper.kept.tolist(),
        clock.seconds,
        clock.cut_short,
    )
    return trace


def _step_class(options: Options, device: torch.device) -> type[TrainingStep]:
    if device.type == "cuda":
        return GraphedStep if options.cuda_graphs else TrainingStep
    return CompiledStep if options.compile else TrainingStep


class _Keeper:
    """Keeps a copy of each member's weights from one check, for early stopping."""

    def __init__(self, watched: Sequence[Tensor]) -> None:
        self.watched = watched
        self.copies = [tensor.detach().clone() for tensor in watched]
        self.kept = np.zeros(len(watched[0]), np.int64)
        self.best = np.full(len(self.kept), np.inf)
        self.last_check = 0
        self.recent: list[list[float]] = []

    def keep(self, check: int, members: np.ndarray) -> None:
        index = torch.from_numpy(np.flatnonzero(members)).to(self.watched[0].device)
        for saved, tensor in zip(self.copies, self.watched, strict=True):
            saved[index] = tensor.detach()[index]
        self.kept[members], self.last_check = check, check

    def keep_better(self, check: int, losses: np.ndarray) -> None:
        self.keep(check, losses < self.best)
        self.best = np.fmin(self.best, losses)
        self.recent = [*self.recent, losses.tolist()][-_RISES - 1 :]

    def overfits(self, losses: np.ndarray) -> np.ndarray:
        """Return the members whose loss has climbed steadily, to well above their best."""
        rises = (np.diff(self.recent, axis=0) > 0).sum(0)
        return (rises == _RISES) & (losses > (1 + _RISEN_SHARE) * self.best)

    def state_dict(self) -> dict[str, Any]:
        lists = {"kept": self.kept.tolist(), "best": self.best.tolist(), "recent": self.recent}
        return {"copies": self.copies, "last_check": self.last_check, **lists}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.copies = [tensor.to(self.watched[0].device) for tensor in state["copies"]]
        self.kept, self.best = np.array(state["kept"]), np.array(state["best"])
        self.last_check, self.recent = state["last_check"], state.get("recent", [])

    def restore(self, parameters: Sequence[Tensor]) -> None:
        for parameter, saved in zip(parameters, self.copies, strict=True):
            parameter.data.copy_(saved)


@torch.no_grad()
def _validate(
    encoder: Encoder,
    rows: Resident,
    pool: tuple[Tensor, ...],
    serving: Sequence[int],
    seed: int,
    size: int,
) -> np.ndarray:
    """Return the validation loss of each member.

    The members in ``serving`` are averaged to embed new rows, so if there are labels they all get
    the loss of their averaged margins.
    """
    # Reseeding gives the same corruption at every check, so that the losses are comparable.
    generator = torch.Generator(rows.device).manual_seed(seed)
    total, weight, together = (
        torch.zeros(len(rows.labels), device=rows.device, dtype=FLOAT),
        0.0,
        list(serving),
    )
    for batch in rows.in_order(size):
        with training_precision(rows.device):
            losses, margins = encoder.validation_losses(batch, pool, generator)
        share = float(batch.labels.shape[1])
        if margins is not None:
            assert encoder.shape.n_classes is not None
            mean = margins[together].float().mean(0, keepdim=True)
            labels, weights = batch.labels[:1], batch.weights[:1]
            losses[together] = label_loss(mean, labels, weights, encoder.shape.n_classes)
            share = float(weights.sum())
        total, weight = total + losses * share, weight + share
    return (total / weight).cpu().numpy()


def _sample(examples: Examples, shape: Shape, seed: int) -> Examples:
    """Return a sample of the validation rows, with only labelled ones if labels are used."""
    rows = np.flatnonzero(~np.isnan(examples.labels) | (shape.n_classes is None))
    rows = np.random.default_rng(seed).permutation(rows)[:_MAX_VALIDATION_ROWS]
    return Examples(examples.inputs[rows], examples.labels[rows], examples.weights[rows])


def _inference_rows(encoder: Encoder) -> int:
    """Return a batch size for inference that keeps the activations within the CPU's cache."""
    shape, on_gpu = encoder.shape, next(encoder.parameters()).is_cuda
    n_rows = min(max(100_000 // (len(shape.sources) + len(shape.cardinalities)), 32), 512)
    return 8 * n_rows if on_gpu else n_rows
