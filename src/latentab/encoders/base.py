"""The interface that every encoder implements.

An encoder holds several *members*: copies of one network that start from the same weights and
train side by side, each on the labels that it may see. Every parameter has the members as its
first axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from latentab.encoders.inputs import Inputs


def setting(default: Any, **bounds: float) -> Any:
    """A settings field with bounds (``ge``, ``gt``, ``le``, ``lt``) for the config to enforce."""
    return field(default=default, metadata={"allow_inf_nan": False, **bounds})


@dataclass(frozen=True)
class Shape:
    """What, beside its settings, it takes to rebuild an encoder."""

    sources: tuple[int, ...]
    cardinalities: tuple[int, ...]
    n_members: int
    n_classes: int | None
    """0 for a numeric target; None where no labels are used."""
    plan: Mapping[str, Any] = field(default_factory=dict)
    """What the encoder's ``plan`` returned."""

    @property
    def n_outputs(self) -> int:
        return 0 if self.n_classes is None else self.n_classes if self.n_classes > 2 else 1


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    n_steps: int
    n_checks: int
    """How many times, evenly spread, the validation loss is taken."""
    patience: int | None
    """Checks without a better loss before stopping. None trains on and keeps the last weights."""
    labelled_share: float
    """The part of a batch that is drawn from labelled rows; the rest comes from all rows."""
    averaging: float = 0.0
    """Decay, for each step, of the moving average of the weights; 0 uses them as they are."""


class Batch(NamedTuple):
    features: tuple[Tensor, ...]
    """What ``tensors`` returned, each as ``[members, rows, ...]``."""
    labels: Tensor
    """``[members, rows]``; 0 where the weight is 0."""
    weights: Tensor
    """``[members, rows]``; 0 where there is no label that the member may see."""


class Output(NamedTuple):
    hidden: Tensor
    """``[members, rows, width]``."""
    margins: Tensor
    """``[members, rows, n_outputs]``: logits, or the standardised value."""
    embedding: Tensor | None = None
    """What to publish as it is, where that is not made from ``hidden``."""


class Optimiser(NamedTuple):
    step: Callable[[float], None]
    """Applies the gradients, given the share of the schedule that is done."""
    parts: Sequence[Any]
    """Whatever has a ``state_dict`` that a checkpoint must hold."""


class Encoder(nn.Module, ABC):
    Settings: ClassVar[type]
    """A frozen dataclass: the ``pretrain`` section of the config."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    view: ClassVar[Literal["typed", "scaled"]]
    uses_labels: ClassVar[bool] = True
    needs_labels: ClassVar[bool] = False

    def __init__(self, settings: Any, shape: Shape, generator: torch.Generator) -> None:
        super().__init__()
        self.settings, self.shape = settings, shape

    @classmethod
    @abstractmethod
    def resolve(cls, settings: Any, shape: Shape, n_rows: int, n_labelled: int) -> Any:
        """The settings with every default that depends on the table filled in."""

    @classmethod
    def plan(cls, settings: Any, train: Inputs) -> dict[str, Any]:
        """Any facts about the training rows that decide the sizes of layers, as plain JSON."""
        return {}

    @abstractmethod
    def observe(self, train: Inputs, sees: np.ndarray) -> None:
        """Fill buffers with statistics of the training rows; ``sees`` marks each member's own."""

    @abstractmethod
    def tensors(self, inputs: Inputs) -> tuple[Tensor, ...]:
        """Each ``[rows, ...]``, on the encoder's device. Called once, not for each step."""

    @abstractmethod
    def forward(self, features: tuple[Tensor, ...]) -> Output:
        """Encode ``[members, rows, ...]`` features, without noise, each row on its own."""

    def noisy(self, features: tuple[Tensor, ...], generator: torch.Generator) -> Output:
        """``forward`` with whatever dropout the encoder trains with."""
        return self(features)

    @abstractmethod
    def losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Weighted loss terms, each ``[members]``. ``pool`` holds every training row."""

    @abstractmethod
    def validation_losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> tuple[Tensor, Tensor | None]:
        """``[members]`` losses to stop on, and margins if an ensemble of them should decide."""

    @abstractmethod
    def schedule(self, n_rows: int, n_labelled: int) -> Schedule: ...

    @abstractmethod
    def optimiser(self) -> Optimiser: ...

    def input_weights(self, sample: Inputs) -> Tensor | None:
        """``[members, numbers + categories]``, if the encoder learns a weight for each input."""
        return None

    def category_vectors(self) -> list[Tensor] | None:
        """``[members, codes, width]`` for each category column, if the encoder has such tables."""
        return None

    @property
    def publishes_vectors(self) -> bool:
        """Whether the embedding is a row's category vectors side by side."""
        return False
