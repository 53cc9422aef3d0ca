"""A log whose true events are known, and the ways in which a source can deliver it."""

from datetime import timedelta

import numpy as np
import polars as pl

from support import START

KINDS = ("whole", "appended", "trimmed", "late", "corrected", "removed", "repeated")


def events(n, first, last, seed=0, n_customers=30, start_id=0):
    """Events at distinct times between two days."""
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.choice(int((last - first) * 86_400), n, replace=False))
    return pl.DataFrame(
        {
            "event": np.arange(n) + start_id,
            "customer": rng.integers(n_customers, size=n),
            "time": [START + timedelta(first, int(each)) for each in seconds],
            "amount": rng.integers(1, 100, n).astype(float),
        }
    )


def since_day(frame, day):
    return frame.filter(pl.col("time") >= START + timedelta(day))


class World:
    """``true`` holds what has happened up to ``day``. Each delivery moves it on by a week."""

    def __init__(self, seed, day=100, rate=8):
        self.rng, self.day, self.rate = np.random.default_rng(seed), day, rate
        self.last = self.true = events(rate * day, 0, day, seed)
        self._n_made = len(self.true)

    def deliver(self, kind):
        if kind == "repeated":
            return self.last
        week = self._made(7 * self.rate, self.day, self.day + 7)
        late = self._made(int(self.rng.integers(1, 4)) * (kind == "late"), 5, self.day - 5)
        self.day += 7
        start = self.day - 60 if kind == "trimmed" or self.rng.random() < 0.5 else 0
        if kind in ("corrected", "removed"):
            inside = self.rng.choice(since_day(self.true, start + 3)["event"], 3)
            chosen, amount = pl.col("event").is_in(inside), pl.col("amount")
            self.true = self.true.with_columns(amount=amount + 1000 * chosen)
            self.true = self.true.filter(~chosen | (kind == "corrected"))
        self.true = pl.concat([self.true, week, late])
        if kind in ("appended", "late"):
            self.last = pl.concat([week, late])
        else:
            self.last = since_day(self.true, 0 if kind == "whole" else start)
        return self.last

    def _made(self, n, first, last):
        self._n_made += n
        made = events(n, first, last, self.rng.integers(2**30), start_id=self._n_made - n)
        return made.cast(self.true.schema)


def plain_join(rows, true):
    """Each row's count and sum of its customer's earlier events: of 28 days, and of all."""
    both = rows.select("customer", "day").with_row_index().join(true, on="customer", how="left")
    earlier = (pl.col("time") < pl.col("day")).fill_null(False)
    spans = {"28d": earlier & (pl.col("time") >= pl.col("day") - timedelta(28)), "all": earlier}
    counts = {f"lines_count_{name}": own.sum().cast(pl.Int64) for name, own in spans.items()}
    sums = {f"lines_amount_sum_{n}": pl.col("amount").filter(own).sum() for n, own in spans.items()}
    return both.group_by("index").agg(**counts, **sums).sort("index").drop("index")
