"""Values with 95% intervals on a common axis. The page draws them, and so does ``plots.py``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentab.explanation.record import Explanation, Slice
from latentab.feature_store.manifest import Evaluation, GainRecord
from latentab.report.numbers import change, score, signed_alike, span

MAX_BARS, _MAX_SLICES = 15, 8


@dataclass(frozen=True)
class Bar:
    label: str
    value: float | None
    low: float | None
    high: float | None
    text: str
    """The value and its interval, as they are printed."""
    kind: str = "plain"
    """``plain``, ``muted`` or ``marked``."""


@dataclass(frozen=True)
class Bars:
    bars: Sequence[Bar]
    reference: float
    """Where a vertical line is drawn."""
    start: float
    end: float

    @classmethod
    def of(cls, bars: Sequence[Bar], reference: float, fitted: Sequence[Bar] = ()) -> "Bars":
        """The axis covers the ``fitted`` bars, by default all. Others may run off its ends."""
        ends = [x for b in fitted or bars for x in (b.value, b.low, b.high) if x is not None]
        start, end = min(reference, *ends, reference), max(reference, *ends, reference)
        room = 0.05 * (end - start) or abs(reference) or 1.0
        return cls(bars, reference, start - room, end + room)

    def place(self, value: float) -> float:
        """Return a value's position along the axis, from 0 to 100."""
        return round(
            float(np.clip(100 * (value - self.start) / (self.end - self.start), 0, 100)), 1
        )


def gain_bars(evaluation: Evaluation) -> Bars:
    """The lifts, and then each candidate's gain over the best raw model."""
    signed = signed_alike(each.gain_over_raw for each in evaluation.scores)

    def bar(label: str, gain: GainRecord, kind: str) -> Bar:
        interval = span(gain.low, gain.high, signed)
        text = (
            change(gain.value, signed) + f" ({interval})" * bool(interval)
            if gain.value
            else "no change"
        )
        return Bar(label, gain.value, gain.low, gain.high, text, kind)

    bars = [bar("The lift", evaluation.lift, "marked")]
    if evaluation.stored_lift:
        bars.append(bar("Added to a plain LightGBM", evaluation.stored_lift, "marked"))
    n_lifts = len(bars)
    for each in evaluation.scores:
        roles = [key for key in ("champion", "best_raw") if getattr(evaluation, key) == each]
        marks = f" ({', '.join(roles).replace('_', ' ')})" if roles else ""
        gain = GainRecord(value=each.gain_over_raw, low=each.gain_low, high=each.gain_high)
        bars.append(bar(each.title + marks, gain, "muted" if each.features == "raw" else "plain"))
    # One poor model must not squeeze all the others onto the line.
    reaches = [max(abs(x or 0) for x in (b.value, b.low, b.high)) for b in bars]
    limit = 3 * max(*reaches[:n_lifts], float(np.quantile(reaches, 0.4)))
    return Bars.of(bars, 0, [b for b, reach in zip(bars, reaches, strict=True) if reach <= limit])


def importance_bars(found: Explanation) -> Bars:
    bars, signed = [], signed_alike(each.value for each in found.importance[:MAX_BARS])
    for each in found.importance[:MAX_BARS]:
        interval, is_clear = span(each.low, each.high, signed), (each.low or 0) > 0
        text = signed(each.value) + f" ({interval})" * bool(interval)
        kind = "plain" if is_clear else "muted"
        bars.append(Bar(each.column, each.value, each.low, each.high, text, kind))
    return Bars.of(bars, 0)


def slice_bars(found: Explanation, named: Sequence[str]) -> Bars:
    """The clearly weak slices, or the weakest if those are few, and then the ``named`` columns."""
    weak = [each for each in found.slices if each.weak][:MAX_BARS]
    others = [each for each in found.slices if not each.weak and each.column not in named]
    shown = [*weak, *others[: max(_MAX_SLICES - len(weak), 0)]]
    shown += [each for each in found.slices if each.column in named and each not in shown]
    return Bars.of([_slice_bar(each) for each in shown], found.score or 0)


def _slice_bar(each: Slice) -> Bar:
    interval = span(each.low, each.high, score)
    text = "undefined" if each.score is None else score(each.score)
    text += f" ({interval})" * bool(interval) + f", {each.rows:,} rows"
    label, kind = f"{each.column}: {each.value}", "marked" if each.weak else "muted"
    return Bar(label, each.score, each.low, each.high, text, kind)
