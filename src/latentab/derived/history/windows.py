"""Arithmetic on many ranges of one array at once. A range is ``start[i]:stop[i]``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

State = Sequence[np.ndarray]
Merge = Callable[[State, State, Any, int], State]
"""Takes the summaries of two neighbouring ranges and their lengths, and summarises their union."""


def search(
    times: np.ndarray, start: np.ndarray, stop: np.ndarray, moments: np.ndarray, inclusive: bool
) -> np.ndarray:
    """Return, for each sorted range, where its times cease to be earlier than its moment.

    With ``inclusive``, a time that equals the moment counts as earlier.
    """
    if len(start) == 1 and not np.isnan(moments[0]):
        side: Any = "right" if inclusive else "left"
        return start + times[start[0] : stop[0]].searchsorted(moments, side)
    is_earlier = np.less_equal if inclusive else np.less
    while (unsettled := start < stop).any():
        middle = (start + stop) // 2
        earlier = is_earlier(times.take(middle, mode="clip"), moments)
        start = np.where(unsettled & earlier, middle + 1, start)
        stop = np.where(unsettled & ~earlier, middle, stop)
    return start


def pick(values: np.ndarray, positions: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return the values at the valid positions, and NaN for the others."""
    picked = np.full(len(positions), np.nan)
    picked[valid] = values[positions[valid]]
    return picked


def running_count(mask: np.ndarray) -> np.ndarray:
    """Return how many values are true before each position, the end included."""
    return np.concatenate([[0], np.cumsum(mask)])


def fold(merge: Merge, leaves: State, start: np.ndarray, stop: np.ndarray) -> State:
    """Summarise each range, with NaN for an empty one. ``leaves`` summarises each single value.

    A range is cut into blocks whose lengths are the binary digits of its own. Only its own values
    enter the result. A difference of running sums would be as fast, but one huge value would spoil
    all later sums, and values outside the range would change the rounding.
    """
    if len(start) == 1:
        return _fold_one(merge, [each[start[0] : stop[0]] for each in leaves])
    sizes, result = stop - start, [np.full(len(start), np.nan) for _ in leaves]
    blocks, width, longest = leaves, 1, sizes.max(initial=0)
    with np.errstate(all="ignore"):  # blocks that span two entities are never used
        while width <= longest:
            if width > 1:
                half = width // 2
                blocks = merge([b[:-half] for b in blocks], [b[half:] for b in blocks], half, half)
            ranges = np.flatnonzero(sizes & width)
            n_done = sizes[ranges] & (width - 1)
            own = [block[start[ranges] + n_done] for block in blocks]
            merged = merge([part[ranges] for part in result], own, n_done, width)
            for part, alone, together in zip(result, own, merged, strict=True):
                part[ranges] = np.where(n_done > 0, together, alone)
            width *= 2
    return result


def _fold_one(merge: Merge, blocks: State) -> State:
    """The same merges in the same order, in a fifth of the calls. A served model has one range."""
    result: State = [np.nan] * len(blocks)  # type: ignore[list-item]
    n_done, width = 0, 1
    with np.errstate(all="ignore"):
        while size := len(blocks[0]):
            if odd := size % 2:
                first = [each[0] for each in blocks]
                result = merge(result, first, n_done, width) if n_done else first
                n_done += width
            if size == 1:
                break
            blocks = merge(
                [b[odd::2] for b in blocks], [b[odd + 1 :: 2] for b in blocks], width, width
            )
            width *= 2
    return [np.array([each]) for each in result]


def reduce(
    operation: np.ufunc, values: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    if len(start) == 1 and operation is not np.add and start[0] < stop[0]:  # no order matters
        return operation.reduce(values[start[0] : stop[0]], keepdims=True)
    return fold(lambda a, b, *_: [operation(a[0], b[0])], [values], start, stop)[0]


def standard_deviation(values: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return the sample standard deviation, by merging means and sums of squared deviations."""

    def merge(a: State, b: State, n_a: Any, n_b: int) -> State:
        step, share = b[0] - a[0], n_b / (n_a + n_b)
        return a[0] + step * share, a[1] + b[1] + step * step * (n_a * share)

    squares = fold(merge, [values, np.zeros(len(values))], start, stop)[1]
    return np.sqrt(squares / np.where(stop - start > 1, stop - start - 1, np.nan))


def decayed_mean(
    values: np.ndarray, start: np.ndarray, stop: np.ndarray, half_life: int
) -> np.ndarray:
    """Return a mean in which the weight halves with every ``half_life`` later values."""
    ratio = 0.5 ** (1 / half_life)
    (total,) = fold(lambda a, b, _, n_b: [a[0] * ratio**n_b + b[0]], [values], start, stop)
    return total * (1 - ratio) / (1 - ratio ** np.maximum(stop - start, 1))


def decayed_count(
    times: np.ndarray, start: np.ndarray, stop: np.ndarray, moments: np.ndarray, half_life: float
) -> np.ndarray:
    """Return a count in which an event's weight halves with every ``half_life`` of its age."""

    def merge(a: State, b: State, *_: Any) -> State:
        return a[0] * np.exp2((a[1] - b[1]) / half_life) + b[0], b[1]

    weight, latest = fold(merge, [np.ones(len(times)), times], start, stop)
    counts = weight * np.exp2((latest - moments) / half_life)
    return np.where(np.isnan(counts), 0, counts)


def distinct(previous: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Count the distinct values in each range. Neither ``start`` nor ``stop`` may ever decrease.

    ``previous`` gives, for each value, the position of the last equal one before it, or -1. The
    ranges that hold both are consecutive, and each of them has one distinct value less.
    """
    first = np.searchsorted(stop, np.arange(len(previous)), side="right")
    after = np.searchsorted(start, previous, side="right")
    repeated, size = first < after, len(start) + 1
    steps = np.bincount(first[repeated], None, size) - np.bincount(after[repeated], None, size)
    return stop - start - np.cumsum(steps)[:-1]
