"""Label scaling and early stopping, for the downstream models that are neural networks."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from latentab.data.target import Target
from latentab.models.base import Boosting, Sample
from latentab.models.metrics import training_loss
from latentab.runtime.budget import must_stop

State = TypeVar("State")


def label_scaling(train: Sample, target: Target) -> tuple[float, float]:
    """Return the mean and standard deviation of a numeric target, or 0 and 1 for classes."""
    return (
        (0, 1) if target.classes else (float(train.labels.mean()), float(train.labels.std()) or 1)
    )


def best_epoch(
    train_an_epoch: Callable[[], State],
    margins: Callable[[np.ndarray, State], np.ndarray],
    validation: tuple[np.ndarray, Sample] | None,
    target: Target,
    steps_an_epoch: int,
    boosting: Boosting,
) -> tuple[State, int]:
    """Train, and return the state and epoch with the least validation loss, or else the last."""
    if validation is None:
        for epoch in range(1, boosting.max_rounds + 1):
            state = train_an_epoch()
            if must_stop(epoch):
                break
        return state, epoch
    (x, rows), patience = validation, min(max(400 // steps_an_epoch, 5), 40)
    best: tuple[float, int, State] | None = None
    for epoch in range(1, min(boosting.max_rounds, max(4000 // steps_an_epoch, 30)) + 1):
        state = train_an_epoch()
        loss = training_loss(margins(x, state), rows, target)
        if best is None or loss < best[0]:
            best = loss, epoch, state
        if epoch - best[1] >= patience or must_stop(epoch):
            break
    assert best is not None
    return best[2], best[1]
