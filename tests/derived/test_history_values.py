"""Every history function against a loop that follows docs/history.md word for word."""

import math
import statistics
from datetime import datetime, time, timedelta
from itertools import pairwise
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import get_args
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from latentab.config import load_config
from latentab.config.derive import Function
from latentab.data.target import Target
from latentab.derived.history import fitted, windows
from latentab.derived.history.fitted import History, with_own_past
from latentab.derived.history.proposing import propose
from latentab.inputs import segments
from latentab.pipeline.request import derived_afresh, history_definitions
from latentab.readers.source import Source

START, DAY = datetime(2024, 2, 28), timedelta(1)
EVENT_TYPES = {"k": pl.String, "t": pl.Datetime("us"), "x": pl.Float64, "c": pl.String}
ROW_TYPES = {"k": pl.String, "t": pl.Datetime("us")}
STEP = {"kind": "history", "key": "k", "windows": "12h,2d", "functions": [*get_args(Function)]}

TIMES = [START + n * DAY / 4 for n in range(25)]


def drawn_from(choices, max_size):
    """Records with one of each list of choices. Hypothesis's own lists leave most windows empty."""

    def draw(seed):
        random = Random(seed)
        return [tuple(map(random.choice, choices)) for _ in range(random.randint(0, max_size))]

    return st.integers(0, 10**6).map(draw)


NUMBERS = [None, math.nan, math.inf, 0.1, -3.0, 7.5, 1e9 + 1]
events = drawn_from([[*"abc", None], [*TIMES, None], NUMBERS, [*"pqr", None]], 80)
rows = drawn_from([["a", "b", "nobody", None], TIMES], 12)
# With these, some row always has a past to propose columns from.
FIRST_EVENTS = [("a", START - 5 * DAY, 1.0, "p"), ("a", START - 4 * DAY, 2.0, "q")]
FIRST_ROW = ("a", START)


def stored_as(frame, form):
    if form == "date":
        return frame.with_columns(pl.col("t").dt.date())
    if form == "zoned":
        zoned = pl.col("t").dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin")
        return frame.with_columns(zoned.dt.cast_time_unit("ns"))
    return frame


def on_the_wall(frame):
    """Berlin's clocks do not change in these days."""

    def plain(t):
        return t if isinstance(t, datetime) else t and datetime(t.year, t.month, t.day)

    return [(k, plain(t) and plain(t).replace(tzinfo=None), *rest) for k, t, *rest in frame.rows()]


def made(table, logged, step, part_events=segments.PART_ROWS, **options):
    """Return the proposed features and their values."""
    sizes = patch.object(segments, "PART_ROWS", part_events), patch.object(fitted, "_FEW_ROWS", 1)
    with TemporaryDirectory() as folder, sizes[0], sizes[1]:
        if logged is not None:
            logged.write_parquet(path := Path(folder, "log.parquet"))
            step = {**step, "table": str(path)}
        config = load_config({"data": "rows", "time": "t", "derive": [step], **options})
        source = Source.of(table, "rows")
        target = config.target and Target(config.target, "regression")
        rows, plan = derived_afresh(config, source, Path(folder, "parts"), print)
        (definition,) = history_definitions(config, rows, target, print, plan)
        history = History(definition, with_own_past(definition, rows.inputs, source))
        features = propose(history, placed := definition.place(source))
        return features, history.columns(placed, features)


def mean(values):
    return statistics.fmean(values) if values else None


def std(values):
    return statistics.stdev(values) if len(values) > 1 else None


def by_loop(feature, past, now, end, wait=timedelta(0)):
    """``past`` holds the row's earlier events as (time, x, c), and ``end`` is now less the lag.

    An event counts from ``wait`` after its time.
    """
    span = timedelta(microseconds=feature.window) if feature.window else 1000 * DAY
    inside = [event for event in past if event[0] + wait >= end - span]
    before = [event for event in past if end - 2 * span <= event[0] + wait < end - span]
    position, n = 1 if feature.column == "x" else 2, feature.n
    values, earlier = (
        [e[position] for e in es if e[position] is not None] for es in (inside, before)
    )
    moments = sorted({event[0] for event in inside})
    gaps = [(b - a) / DAY for a, b in pairwise(moments)]
    weights = [0.5 ** (age / n) for age in range(len(values))][::-1]
    return {
        "count": lambda: len(inside),
        "count_trend": lambda: len(inside) - len(before),
        "decayed_count": lambda: sum(0.5 ** ((now - event[0]) / span) for event in past),
        "distinct_times": lambda: len(moments),
        "active_days": lambda: len({moment.date() for moment in moments}),
        "since_last": lambda: (now - moments[-n]) / DAY if len(moments) >= n else None,
        "since_first": lambda: (now - moments[0]) / DAY if moments else None,
        "gap_mean": lambda: mean(gaps),
        "gap_max": lambda: max(gaps, default=None),
        "gap_std": lambda: std(gaps),
        "sum": lambda: math.fsum(values),
        "mean": lambda: mean(values),
        "min": lambda: min(values, default=None),
        "max": lambda: max(values, default=None),
        "std": lambda: std(values),
        "decayed_mean": lambda: np.average(values, weights=weights) if values else None,
        "trend": lambda: mean(values) - mean(earlier) if values and earlier else None,
        "last": lambda: values[-n] if len(values) >= n else None,
        "share": lambda: mean([value == feature.level for value in values]),
        "distinct": lambda: len(set(values)),
    }[feature.function]()


def in_order(event):
    """By time, then by the values, with nulls first."""
    return event[0], *((value is not None, value) for value in event[1:])


forms = st.sampled_from(["plain", "date", "zoned"])


@given(events, rows, forms, forms, st.sampled_from([0, 6, 30]), st.sampled_from([7, 1000]))
def test_values_are_those_of_a_loop(drawn, asked, log_form, row_form, lag_hours, part_events):
    logged = stored_as(pl.DataFrame(drawn + FIRST_EVENTS, EVENT_TYPES, orient="row"), log_form)
    table = stored_as(pl.DataFrame([*asked, FIRST_ROW], ROW_TYPES, orient="row"), row_form)
    features, found = made(
        table, logged, STEP | {"lag": f"{lag_hours}h", "time_zone": "Europe/Berlin"}, part_events
    )
    assert len({feature.function for feature in features}) == 20
    clean = [
        (k, t, x if x is not None and math.isfinite(x) else None, c)
        for k, t, x, c in on_the_wall(logged)
        if k and t
    ]
    for (key, now), values in zip(on_the_wall(table), found.rows(named=True), strict=True):
        end = now - timedelta(hours=lag_hours)
        wait = (DAY - timedelta.resolution) * all(e[1].time() == time.min for e in clean)
        past = sorted((e[1:] for e in clean if e[0] == key and e[1] + wait < end), key=in_order)
        wanted = {feature.name: by_loop(feature, past, now, end, wait) for feature in features}
        for name, value in wanted.items():
            exact = value is None or isinstance(value, str)
            assert values[name] == (value if exact else pytest.approx(value, 1e-6, 1e-6)), name


@settings(max_examples=15)
@given(events, events, rows, st.randoms(use_true_random=False))
def test_later_events_and_the_order_of_the_log_change_nothing(drawn, others, asked, random):
    table = pl.DataFrame([*asked, FIRST_ROW], ROW_TYPES, orient="row")
    ends = dict(table.group_by("k").max().rows())

    def is_known(event):
        return bool(event[1] and event[0] in ends and event[1] < ends[event[0]])

    changed = [*filter(is_known, drawn), *(e for e in others if not is_known(e)), *FIRST_EVENTS]
    random.shuffle(changed)
    (names, values), (new_names, new_values) = (
        made(
            table, pl.DataFrame(each, EVENT_TYPES, orient="row"), {"kind": "history", "key": "k"}, n
        )
        for each, n in ((drawn + FIRST_EVENTS, 1000), (changed, 9))
    )
    assert new_names == names
    assert_frame_equal(new_values, values, check_exact=True)


@pytest.mark.parametrize(
    ("delay", "last", "count"),
    [
        ("0d", [None, 0, 1, 2], [0, 1, 2, 3]),
        ("7d", [None, 0, 1, 2], [0, 1, 2, 3]),
        ("8d", [None, None, 0, 1], [0, 1, 2, 3]),
    ],
)
def test_the_targets_past_counts_from_the_moment_that_it_is_known(delay, last, count):
    days = [START + 7 * n * DAY for n in range(4)]
    table = pl.DataFrame({"k": "a", "t": days, "x": [10, 11, 12, 13], "y": [0, 1, 2, 3]})
    _, found = made(table, None, STEP, id="k", target="y", label_delay=delay)
    assert found["history_y_last"].to_list() == last
    assert found["history_x_last"].to_list() == [None, 10, 11, 12]
    assert found["history_count_all"].to_list() == count


def test_without_a_label_delay_the_target_has_no_past():
    table = pl.DataFrame({"k": "a", "t": [START, START + DAY], "x": [1, 2], "y": [0, 1]})
    features, _ = made(table, None, STEP, id="k", target="y")
    assert {feature.column for feature in features} == {None, "x"}


def test_a_key_of_two_columns_a_filter_a_lookup_and_a_numeric_time(tmp_path):
    table = pl.DataFrame({"shop": [1, 1, 2], "till": ["a", "b", "a"], "t": [10, 10, 10]})
    logged = pl.DataFrame(
        [
            (1, "a", 9, 5, "x"),
            (1, "a", 8, -1, "x"),
            (1, "a", 7, 2, "y"),
            (1, "a", 2, 4, "x"),
            (2, "a", 10, 1, "x"),
        ],
        ["store", "till", "t", "n", "item"],
        orient="row",
    )
    pl.DataFrame({"item": ["x", "y"], "kg": [3, 8], "fresh": [True, False]}).write_csv(
        tmp_path / "items.csv"
    )
    step = STEP | {
        "key": ["shop", "till"],
        "side_key": ["store", "till"],
        "windows": [5],
        "lookups": [{"table": str(tmp_path / "items.csv"), "key": "item"}],
        "filter": {"n": {"min": 0}, "items_fresh": True},
    }
    _, found = made(table, logged, step)
    assert found["log_n_sum_5", "log_items_kg_sum_all", "log_time_since_last"].rows() == [
        (5, 6, 1),
        (0, 0, None),
        (0, 0, None),
    ]


def test_a_huge_value_spoils_no_later_window():
    values, start, stop = np.array([1e300, 0.1, 0.2, 1e9 + 1, 1e9 + 2, 1e9 + 3]), [1, 3], [3, 6]
    ranges = np.array(start), np.array(stop)
    assert windows.reduce(np.add, values, *ranges).tolist() == [0.1 + 0.2, 3e9 + 6]
    assert windows.standard_deviation(values, *ranges)[1] == 1


@pytest.mark.parametrize(
    ("pause", "shortest"), [(timedelta(minutes=10), "5min"), (timedelta(days=10), "7d")]
)
def test_windows_follow_the_pace_of_the_events(pause, shortest):
    logged = pl.DataFrame({"k": "a", "t": [START + n * pause for n in range(300)]})
    features, _ = made(logged[100:], logged, {"kind": "history", "key": "k"})
    counts = [f for f in features if f.function == "count" and f.window]
    assert f"log_count_{shortest}" in [feature.name for feature in counts]
    assert pause / 3 < timedelta(microseconds=counts[0].window) < 3 * pause
    assert 10 * pause < timedelta(microseconds=counts[-1].window) < 300 * pause
