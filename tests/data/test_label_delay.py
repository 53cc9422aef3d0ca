from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentab import InputError
from latentab.data.split import GAP, SPLIT_NAMES, TEST, TRAIN, VALIDATION, divide, split_rows
from latentab.learned.folds import plan_folds
from support import config_of, rows_of, snapshots, table

SNAPSHOTS = {"id": "customer", "time": "day", "label_delay": "28d"}
START = datetime(2024, 1, 1, 0, 0, 0, 123_456)
# How a whole number of ticks is written as a time, and as a delay.
CLOCKS = {
    "integers": (int, int),
    "tenths": (lambda n: n / 10, lambda n: n / 10),
    "minutes": (lambda n: START + timedelta(minutes=n), "{}min".format),
    "microseconds": (lambda n: START + timedelta(microseconds=n), lambda n: timedelta(0, 0, n)),
}


@st.composite
def timelines(draw):
    """Rows, their config, and their times and delay in ticks."""
    sizes = draw(st.dictionaries(st.integers(0, 30), st.integers(5, 12), min_size=5, max_size=12))
    ticks = [tick for tick, size in sizes.items() for _ in range(size)]
    newest_labelled = max(ticks) - draw(st.integers(0, 1))
    delay, (as_time, as_delay) = draw(st.integers(0, 5)), CLOCKS[draw(st.sampled_from([*CLOCKS]))]
    labels = [i + 0.5 if tick <= newest_labelled else None for i, tick in enumerate(ticks)]
    config = config_of(time="t", label_delay=as_delay(delay))
    frame = pl.DataFrame({"t": map(as_time, ticks), "x": range(len(ticks)), "y": labels})
    return rows_of(frame, config), config, ticks, delay


def is_known(tick, delay, at):
    return tick < at and tick + delay <= at


@settings(max_examples=200)
@given(timelines())
def test_a_row_is_left_out_exactly_if_its_label_is_late_for_the_next_part(timeline):
    rows, _, ticks, delay = timeline
    pairs = list(zip(ticks, divide(rows, (0.65, 0.15, 0.2), 0), strict=True))
    for tick, part in pairs:
        later = [t for t, other in pairs if other != GAP and t > tick and other != part]
        assert all(is_known(tick, delay, at) for at in later) == (part != GAP)
    parts = [part for _, part in sorted(pairs) if part != GAP]
    assert parts == sorted(parts)


@settings(max_examples=200)
@given(timelines())
def test_a_table_is_refused_only_if_no_three_dates_are_far_enough_apart(timeline):
    rows, config, ticks, delay = timeline
    dates = {tick for tick, labelled in zip(ticks, rows.labelled, strict=True) if labelled}
    if any(
        is_known(a, delay, b) and is_known(b, delay, c) for a in dates for b in dates for c in dates
    ):
        assert {TRAIN, VALIDATION, TEST} <= set(split_rows(rows, config))
    else:
        with pytest.raises(InputError, match="must each be label_delay apart"):
            split_rows(rows, config)


@settings(max_examples=200)
@given(timelines())
def test_a_member_sees_exactly_the_labels_known_at_the_first_row_that_it_embeds(timeline):
    rows, config, ticks, delay = timeline
    plan = plan_folds(rows, config)
    for member in set(plan.folds):
        first = min(tick for tick, fold in zip(ticks, plan.folds, strict=True) if fold == member)
        known = [is_known(tick, delay, first) for tick in ticks]
        assert (plan.members.sees[member] == (known & rows.labelled)).all()
    assert (plan.members.sees[plan.members.serving] == rows.labelled).all()


def parts_by_date(frame, **settings):
    config = config_of(**settings)
    split = split_rows(rows_of(frame, config), config)
    pairs = sorted(set(zip(frame["day"], split, strict=True)))
    return " ".join(SPLIT_NAMES[code] for _, code in pairs)


@pytest.mark.parametrize(
    ("n_dates", "settings", "expected"),
    [
        (8, {}, "train train train train train validation test test"),
        (8, {"group": "customer"}, "train train train train train validation test test"),
        (4, {}, "train validation test test"),
        (8, {"label_delay": "28d 1min"}, "train train train gap validation gap test test"),
        (5, {"label_delay": None}, "train train validation test test"),
        (
            8,
            {"label_delay": None, "group": "customer"},
            "train train train train train validation test test",
        ),
        (
            8,
            {"label_delay": None, "split__gap": "28d"},
            "train train train gap validation gap test test",
        ),
    ],
)
def test_snapshots_whose_newest_date_has_no_labels(n_dates, settings, expected):
    assert parts_by_date(snapshots(50, n_dates), **SNAPSHOTS | settings) == expected


def test_in_a_refit_the_newest_snapshot_is_embedded_with_every_label():
    frame, config = snapshots(50), config_of(**SNAPSHOTS)
    plan = plan_folds(rows_of(frame, config), config)
    assert set(plan.folds[frame["y"].is_null()]) == set(plan.members.serving)


def test_short_groups_stay_on_one_side_and_in_order():
    frame = table(600).sort("day").with_columns(order=np.arange(600) // 7)
    config = config_of(time="day", group="order", label_delay="1d")
    split = split_rows(rows := rows_of(frame, config), config)
    train, validation, test = (frame.filter(split == code) for code in (TRAIN, VALIDATION, TEST))
    for before, after in ((train, validation), (validation, test)):
        assert before["day"].max() < after["day"].min()
        assert not set(before["order"]) & set(after["order"])
    assert (split == GAP).sum() <= 12
    plan = plan_folds(rows, config)
    for member, sees in enumerate(plan.members.sees):
        assert not set(rows.groups[sees]) & set(rows.groups[plan.folds == member])


def test_late_labels_are_left_out_of_a_split_by_column_too():
    sides = np.repeat(["train", "validation", "test"], [200, 100, 100])
    found = parts_by_date(
        snapshots(50).with_columns(side=sides),
        **SNAPSHOTS | {"label_delay": "30d", "split__column": "side"},
    )
    assert found == "train train train gap validation gap test test"


def test_a_label_cannot_be_known_before_its_delay_has_passed():
    rows = rows_of(snapshots(50), config_of(**SNAPSHOTS))
    third_date = datetime(2024, 2, 26, tzinfo=UTC).timestamp()
    assert rows.as_of(third_date).labelled.sum() == 100
    assert rows.as_of(third_date - 1).labelled.sum() == 50


def test_the_delay_must_suit_the_time_column():
    with pytest.raises(InputError, match="'day' has type Date, so label_delay must be a duration"):
        rows_of(snapshots(50), config_of(time="day", label_delay=28))
