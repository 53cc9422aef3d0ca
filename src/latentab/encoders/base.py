"""The interface that every encoder implements.

The package uses these terms throughout:

*Members* are the copies of one network that an encoder trains side by side for cross-fitting. They
start from the same weights, and each is trained without the labels of one fold. The first axis of
every parameter indexes the members, so one batched operation runs them all.

*Margins* are a network's raw predictions, like the output of scikit-learn's ``decision_function``:
logits for classification, and the standardised target for regression.

A *check* is a point during training at which the losses are recorded and early stopping is
considered. The number of checks is fixed by the ``Schedule``, not by the number of epochs.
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
    """Declare a dataclass field with bounds that are enforced when the config is parsed.

    The bounds take pydantic's names: ``ge``, ``gt``, ``le`` and ``lt``.
    """
    return field(default=default, metadata={"allow_inf_nan": False, **bounds})


@dataclass(frozen=True)
class Shape:
    """The facts about the data that are needed, along with the settings, to rebuild an encoder."""

    sources: tuple[int, ...]
    """For each numeric input, the position of the table column that it comes from."""
    cardinalities: tuple[int, ...]
    """The number of codes in each categorical column, including those for unseen and missing."""
    n_members: int
    n_classes: int | None
    """The number of classes. It is 0 for regression, and None if no labels are used."""
    plan: Mapping[str, Any] = field(default_factory=dict)
    """The result of ``Encoder.plan``."""

    @property
    def n_outputs(self) -> int:
        """The number of margins for each row: one for each class if multiclass, otherwise one.

        It is 0 if no labels are used.
        """
        return 0 if self.n_classes is None else self.n_classes if self.n_classes > 2 else 1


@dataclass(frozen=True)
class Schedule:
    """How long an encoder trains, and how its batches are drawn."""

    batch_size: int
    n_steps: int
    n_checks: int
    """How many times the validation loss is computed, at evenly spaced steps."""
    patience: int | None
    """Training stops after this many checks without improvement. None disables early stopping."""
    labelled_share: float
    """The fraction of each batch that is drawn from labelled rows. The rest come from all rows."""
    averaging: float = 0.0
    """The decay per step of the exponential moving average of the weights. 0 disables it."""
    stops_on_a_rise: bool = False
    """Whether a steady rise of the validation loss ends training before ``patience`` does."""


class Batch(NamedTuple):
    """The rows of one training step. Each member has its own rows."""

    features: tuple[Tensor, ...]
    """The tensors from ``Encoder.tensors``, each with shape ``[members, rows, ...]``."""
    labels: Tensor
    """Shape ``[members, rows]``. A label that is missing or hidden from the member is set to 0."""
    weights: Tensor
    """Sample weights, of shape ``[members, rows]``. A missing or hidden label has weight 0."""


class Output(NamedTuple):
    """The result of an encoder's forward pass."""

    hidden: Tensor
    """The activations of the last hidden layer, of shape ``[members, rows, width]``."""
    margins: Tensor
    """Logits, or the standardised prediction, of shape ``[members, rows, n_outputs]``."""
    embedding: Tensor | None = None
    """The finished embedding, if the encoder has one. Otherwise it is computed from ``hidden``."""


class Block(NamedTuple):
    """Adjacent hidden activations that become columns of the embedding by themselves."""

    width: int
    size: int
    """How many of their principal components are kept."""
    variance: float
    """The total variance of those columns, and so their weight in distances between rows."""


class Optimiser(NamedTuple):
    """An encoder's torch optimisers together with their learning-rate schedule."""

    parts: Sequence[torch.optim.Optimizer]
    """A group of parameters may have a ``multiple``, by which its learning rate is multiplied."""
    rate: Callable[[float], float]
    """Returns the learning rate, given the fraction of training that is done, from 0 to 1."""


class Encoder(nn.Module, ABC):
    """The base class of encoders. A subclass defines a network, its losses and its optimiser.

    ``training.loop.fit_encoder`` calls ``plan`` and ``resolve``, builds the encoder, calls
    ``observe``, and then trains it.
    """

    Settings: ClassVar[type]
    """The frozen dataclass into which the ``pretrain`` section of the config is parsed."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Named sets of settings, which ``pretrain.preset`` chooses from."""
    view: ClassVar[Literal["typed", "scaled"]]
    """The form of input that the encoder takes. ``latentab.preprocessing`` describes both."""
    uses_labels: ClassVar[bool] = True
    """Whether the encoder learns from labels when there are any."""
    needs_labels: ClassVar[bool] = False
    """Whether the encoder cannot be trained without labels."""

    def __init__(self, settings: Any, shape: Shape, generator: torch.Generator) -> None:
        super().__init__()
        self.settings, self.shape = settings, shape

    @classmethod
    @abstractmethod
    def resolve(cls, settings: Any, shape: Shape, n_rows: int, n_labelled: int) -> Any:
        """Return the settings with every default that depends on the data filled in."""

    @classmethod
    def plan(cls, settings: Any, train: Inputs) -> dict[str, Any]:
        """Return any facts about the training rows that determine the sizes of the layers.

        The result is saved with the model, so it must be JSON-serialisable.
        """
        return {}

    @abstractmethod
    def observe(self, train: Inputs, sees: np.ndarray) -> None:
        """Compute the statistics that the network needs from the training rows, such as medians.

        ``sees`` is a ``[members, rows]`` mask of the rows whose labels each member may use.
        """

    @abstractmethod
    def tensors(self, inputs: Inputs) -> tuple[Tensor, ...]:
        """Convert the inputs to tensors of shape ``[rows, ...]`` on the encoder's device.

        Training calls this once for all rows, and takes its batches from the result.
        """

    @abstractmethod
    def forward(self, features: tuple[Tensor, ...]) -> Output:
        """Encode features of shape ``[members, rows, ...]``, without dropout or corruption.

        A row's output must not depend on the other rows in the batch.
        """

    def noisy(self, features: tuple[Tensor, ...], generator: torch.Generator) -> Output:
        """Run ``forward`` with the dropout that the encoder uses in training, if it has any."""
        return self(features)

    @abstractmethod
    def losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Return the terms of the training loss by name, each weighted and of shape ``[members]``.

        ``pool`` contains the features of all training rows, from which corruption draws its values.
        """

    @abstractmethod
    def validation_losses(
        self, batch: Batch, pool: tuple[Tensor, ...], generator: torch.Generator
    ) -> tuple[Tensor, Tensor | None]:
        """Return each member's loss for early stopping, and the margins behind that loss.

        If margins are returned, the members that embed new rows are judged on their mean margin, as
        an ensemble. Return None for the margins if the loss does not depend on labels.
        """

    @abstractmethod
    def schedule(self, n_rows: int, n_labelled: int) -> Schedule:
        """Return the training schedule for this many rows, of which ``n_labelled`` have labels."""

    @abstractmethod
    def optimiser(self) -> Optimiser:
        """Create the optimiser for this encoder's parameters."""

    def input_weights(self, sample: Inputs) -> Tensor | None:
        """Return the weight of each input, of shape ``[members, numbers + categories]``.

        Return None if the encoder learns no such weights.
        """
        return None

    def category_vectors(self) -> list[Tensor] | None:
        """Return the embedding table of each categorical column, as ``[members, codes, width]``.

        Return None if the encoder has no such tables.
        """
        return None

    def blocks(self) -> list[Block] | None:
        """Return how ``Output.hidden`` is divided, if its parts are to stay apart."""
        return None

    @property
    def publishes_vectors(self) -> bool:
        """Whether a row's embedding is the concatenation of the vectors of its categories."""
        return False
