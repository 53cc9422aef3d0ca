"""Fitting a training schedule into a time budget."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# The clock counts only after this share of the budget, so that a slow first step cannot change a
# run that finishes well within it.
_GRACE = 0.2
_CHECKING_SHARE = 0.2


class Clock:
    def __init__(self, budget: float | None) -> None:
        self.budget, self.cut_short = budget, False
        self._started, self._checking = time.monotonic(), 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def state_dict(self) -> dict[str, float]:
        return {"seconds": self.seconds, "checking": self._checking}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self._started, self._checking = time.monotonic() - state["seconds"], state["checking"]

    def progress(self, by_steps: float) -> float:
        """The share of the schedule that is done. Where time runs ahead of the steps, the schedule
        follows time, so that the learning rate still comes down before the end."""
        by_time = (self.seconds / self.budget - _GRACE) / (1 - _GRACE) if self.budget else 0.0
        self.cut_short |= by_time > by_steps
        return min(max(by_steps, by_time), 1.0)

    @property
    def can_afford_a_check(self) -> bool:
        """A short budget must not all go on validation."""
        return not self.cut_short or self._checking <= _CHECKING_SHARE * self.seconds

    @contextmanager
    def checking(self) -> Iterator[None]:
        before = self.seconds
        yield
        self._checking += self.seconds - before
