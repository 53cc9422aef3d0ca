import warnings
from datetime import UTC, date, datetime, timedelta, timezone

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from latentab import FeatureStore, InputError, LeakWarning
from stores import publish_rows

KEYED = {"id": "id", "time": "day"}
MONDAY = datetime(2024, 1, 1, tzinfo=UTC)


def day(n):
    return MONDAY + timedelta(n)


@pytest.fixture
def store(home):
    rows = {"id": [1, 1, 2], "day": [day(0), day(2), day(1)], "v": ["a", "b", "c"], "y": [0, 1, 0]}
    publish_rows(home, pl.DataFrame(rows), settings=KEYED | {"target": "y"})
    return FeatureStore(home)


small = st.integers(0, 6)


@given(
    written=st.lists(st.tuples(st.integers(0, 2), small, small), min_size=1, unique=True),
    asked=st.lists(st.tuples(st.none() | st.integers(0, 3), st.none() | small)),
    max_age=st.none() | small,
    as_known=st.booleans(),
    zone=st.sampled_from(["UTC", "Asia/Kolkata", "America/Lima"]),
)
def test_the_join_agrees_with_a_search_of_every_row(
    tmp_path_factory, written, asked, max_age, as_known, zone
):
    def frame(rows):
        schema = {"id": pl.Int64, "day": pl.Datetime("us", "UTC")}
        schema |= {"v": pl.String, "_written_at": schema["day"]}
        return pl.DataFrame(
            [(i, day(t), f"{t}/{w}", day(w)) for i, t, w in rows], schema, orient="row"
        )

    latest = list({row[:2]: row for row in sorted(written)}.values())
    home = tmp_path_factory.mktemp("join")
    publish_rows(home, frame(latest), frame(set(written) - set(latest)), settings=KEYED)
    events = pl.DataFrame(
        [(i, None if t is None else day(t)) for i, t in asked],
        {"id": pl.Int32, "at": pl.Datetime("ns", "UTC")},
        orient="row",
    ).with_columns(pl.col("at").dt.convert_time_zone(zone))
    age = None if max_age is None else timedelta(max_age)
    joined = FeatureStore(home).join(events, "t", "id", "at", max_age=age, as_known=as_known)

    def search(key, at):
        rows = [(t, w) for i, t, w in written if i == key and at is not None and t <= at]
        best = max(((t, w) for t, w in rows if not as_known or w <= at), default=None)
        return "{}/{}".format(*best) if best and (age is None or at - best[0] <= max_age) else None

    assert_frame_equal(joined[events.columns], events)
    assert joined["v"].to_list() == [search(*event) for event in asked]


def test_events_that_share_a_key_and_a_time_stay_apart_and_get_no_target(store):
    events = pl.LazyFrame({"who": ["1", "1", "9"], "at": [day(2)] * 3, "v": [1, 2, 3]})
    joined = store.join(events, "t", on="who", at="at").collect()
    assert joined.columns == ["who", "at", "v", "day", "v_t"]
    assert joined["v", "v_t"].rows() == [(1, "b"), (2, "b"), (3, None)]


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        (datetime(2024, 1, 3, 1, 59, tzinfo=timezone(timedelta(hours=2))), "a"),
        (datetime(2024, 1, 3, 2, tzinfo=timezone(timedelta(hours=2))), "b"),
        ("2024-01-03T01:59:00+02:00", "a"),
        (datetime(2024, 1, 2, 23, 59), "a"),
        (datetime(2024, 1, 3), "b"),
        (date(2024, 1, 3), "b"),
        (datetime(9999, 1, 1), "b"),
    ],
)
def test_instants_are_compared_and_a_time_without_a_zone_is_in_utc(store, at, expected):
    assert store.join(pl.DataFrame({"id": [1], "at": [at]}), "t", "id", "at")["v"][0] == expected


def test_a_pandas_frame_comes_back_with_its_index_and_types(store):
    events = pd.DataFrame({"id": [2, None, 1], "at": day(1)}, index=[7, 3, 7]).astype(
        {"id": "Int8"}
    )
    joined = store.join(events, "t", "id", "at", columns=["v"])
    pd.testing.assert_frame_equal(joined[["id", "at"]], events)
    assert joined["v"].fillna("").tolist() == ["c", "", "a"]


def test_an_encoder_that_saw_later_labels_is_a_leak(home):
    rows = pl.DataFrame({"id": [1], "day": [day(0)], "v": [1]})
    publish_rows(home, rows, latest_label=day(5).isoformat(), settings=KEYED)
    events = pl.DataFrame({"id": 1, "at": [day(-1), day(4), day(6)]})
    with pytest.warns(LeakWarning, match="after 1 of the 2 matched events"):
        FeatureStore(home).join(events, "t", "id", "at")
    with warnings.catch_warnings(action="error"):
        FeatureStore(home).join(events[2], "t", "id", "at")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"on": "ID"}, "Did you mean 'id'"),
        ({"columns": ["w"]}, "no column 'w'"),
        ({"max_age": 3}, "a duration such as"),
        ({"max_age": "-1d"}, "not negative"),
        ({"at": "id"}, "must hold dates"),
    ],
)
def test_a_bad_join_is_explained(store, options, words):
    with pytest.raises(InputError, match=words):
        store.join(
            pl.DataFrame({"id": [1], "at": day(0)}), "t", **{"on": "id", "at": "at"} | options
        )


@pytest.mark.parametrize(
    "stored",
    [
        pl.col("day"),
        pl.col("day").dt.convert_time_zone("Asia/Kolkata").dt.cast_time_unit("ns"),
        pl.col("day").dt.replace_time_zone(None),
        pl.col("day").dt.date(),
        pl.col("day").dt.date().cast(pl.String),
    ],
    ids=["utc", "zoned", "zoneless", "date", "text"],
)
def test_a_read_keeps_its_start_and_leaves_out_its_end(home, stored):
    rows = pl.DataFrame({"id": range(5), "day": map(day, range(5))}).with_columns(stored)
    publish_rows(home, rows, settings=KEYED)
    found = FeatureStore(home).read("t", columns=["id"], start="2024-01-02", end=day(3))
    assert found.collect().to_dict(as_series=False) == {"id": [1, 2]}


def test_the_command_joins_a_csv(store, cli, tmp_path):
    (events := tmp_path / "events.csv").write_text("id;at\n1;2024-01-02 10:00\n2;2024-03-01\n")
    options = ["--on", "id", "--at", "at", "--max-age", "7d", "--out", tmp_path / "out.parquet"]
    assert cli("join", "t", events, *options)["matched"] == 1
    assert pl.read_parquet(tmp_path / "out.parquet")["v"].to_list() == ["a", None]


@given(
    stored=st.lists(st.tuples(st.integers(0, 2), small), min_size=1, unique=True),
    asked=st.lists(st.tuples(st.integers(0, 3), st.none() | st.integers(0, 9))),
    delay=st.integers(0, 4),
    dated=st.booleans(),
)
def test_a_label_is_handed_out_from_the_moment_that_it_arrives(
    tmp_path_factory, stored, asked, delay, dated
):
    clock, dtype = (day, pl.Datetime("us", "UTC")) if dated else (int, pl.Int64)
    rows = pl.DataFrame([{"id": i, "day": clock(t), "y": f"{i}/{t}"} for i, t in stored])
    settings = KEYED | {"target": "y", "label_delay": f"{24 * delay}h" if dated else delay}
    publish_rows(home := tmp_path_factory.mktemp("join"), rows, settings=settings)
    events = pl.DataFrame(
        [(i, None if t is None else clock(t)) for i, t in asked],
        {"id": pl.Int64, "at": dtype},
        orient="row",
    )

    def search(key, at):
        t = max((t for i, t in stored if i == key and at is not None and t <= at), default=None)
        return f"{key}/{t}" if t is not None and t + delay <= at else None

    joined = FeatureStore(home).join(events, "t", "id", "at", columns=["y"])
    assert joined["y"].to_list() == [search(*event) for event in asked]


def test_the_encoders_labels_leak_until_the_last_has_arrived(home):
    rows = pl.DataFrame({"id": [1], "day": [day(0)], "v": [1]})
    settings = KEYED | {"target": "y", "label_delay": "3d"}
    publish_rows(home, rows, latest_label=day(5).isoformat(), settings=settings)
    events = pl.DataFrame({"id": 1, "at": [day(6), day(8) - timedelta(seconds=1), day(8)]})
    with pytest.warns(LeakWarning, match="after 2 of the 3 matched events"):
        FeatureStore(home).join(events, "t", "id", "at")
