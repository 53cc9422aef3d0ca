"""Shortening a training schedule so that it fits in a time budget."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# Elapsed time is ignored until this fraction of the budget has passed. A slow first step therefore
# cannot change the result of a run that would finish well within its budget.
_GRACE = 0.2
# When time is short, validation may take at most this fraction of it.
_CHECKING_SHARE = 0.2


class Clock:
    """Tracks the progress of training against a budget in seconds. None means no limit."""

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
        """Return the fraction of training that is done, given the fraction of steps that are.

        If the budget is being used up faster than the steps, progress follows the time instead. The
        learning rate then still decays fully before training stops.
        """
        by_time = (self.seconds / self.budget - _GRACE) / (1 - _GRACE) if self.budget else 0.0
        self.cut_short |= by_time > by_steps
        return min(max(by_steps, by_time), 1.0)

    @property
    def can_afford_a_check(self) -> bool:
        """Whether there is time for a validation pass, which must not use up a short budget."""
        return not self.cut_short or self._checking <= _CHECKING_SHARE * self.seconds

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Count the time spent inside the block as validation time."""
        before = self.seconds
        yield
        self._checking += self.seconds - before
