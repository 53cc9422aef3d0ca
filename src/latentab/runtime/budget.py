"""Dividing a run's ``total_time_budget`` among the things that it fits.

Each part takes a share of the time that is left, so what one does not use goes to those after it.
Without a budget, the time that is left is infinite and nothing here has any effect.
"""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

# However late it is, a model gets this many rounds, so that it is a model at all.
_LEAST_ROUNDS = 5


@dataclass
class Allowance:
    deadline: float
    outer: "Allowance | None" = None
    cut_short: bool = False
    """Whether a model inside it was stopped before its best round."""

    @property
    def end(self) -> float:
        return min(self.deadline, self.outer.end) if self.outer else self.deadline

    def expire(self) -> None:
        """Make the models inside it stop at their next round, in whatever thread they are."""
        self.deadline = -math.inf


_current = ContextVar[Allowance | None]("allowance", default=None)


def time_left() -> float:
    allowance = _current.get()
    return math.inf if allowance is None else max(allowance.end - time.monotonic(), 0)


@contextmanager
def allowing(seconds: float | None, optional: bool = False) -> Iterator[Allowance]:
    """Give the block so many seconds at most, and never more than is left.

    If ``optional`` work is cut short, that does not count for the allowance around it.
    """
    outer = _current.get()
    own = Allowance(time.monotonic() + (math.inf if seconds is None else seconds), outer)
    token = _current.set(own)
    try:
        yield own
    finally:
        _current.reset(token)
        if outer and not optional:
            outer.cut_short |= own.cut_short


@contextmanager
def unlimited() -> Iterator[None]:
    """For work that is of no use unless it is whole."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


def share(fraction: float, keep: float = 0) -> AbstractContextManager[Allowance]:
    """Give the block a fraction of the time that is left, after keeping some seconds back."""
    return allowing(fraction * max(time_left() - keep, 0))


def must_stop(n_rounds: int) -> bool:
    """Whether a model that has been fitted for so many rounds is out of time."""
    if (allowance := _current.get()) is None or n_rounds < _LEAST_ROUNDS or time_left():
        return False
    allowance.cut_short = True
    return True


def within(seconds: float | None, fraction: float = 1) -> float | None:
    """Return the least of a budget for a network and that fraction of the time that is left."""
    least = min(seconds or math.inf, max(fraction * time_left(), 0.01))
    return None if least == math.inf else least
