"""A question's rows, labels and columns, against plain loops over the events."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from latentab.base.errors import InputError, ignore
from latentab.config import load_config
from latentab.data.target import Target
from latentab.derived.history.asking import Asking
from latentab.derived.history.definition import Feature
from latentab.derived.history.fitted import History
from latentab.derived.rows import DerivedRows
from latentab.inputs import segments
from latentab.inputs.pinning import Since, pin
from latentab.pipeline.question import asked_rows, stand_in_rows
from latentab.pipeline.request import check_table, planned
from latentab.pipeline.steps.history import with_history

MONDAY, BERLIN = datetime(2024, 2, 26), ZoneInfo("Europe/Berlin")
LABELS = {
    "count(*) = 0": lambda own: not own,
    "sum(amount) FILTER (WHERE kind <> 'return')": lambda own: sum(
        e["amount"] for e in own if e["kind"] != "return"
    ),
    "max(amount) >= 3": lambda own: max(e["amount"] for e in own) >= 3 if own else None,
}


def ask(folder, events, label="count(*) = 0", horizon="7d", **more):
    events.write_parquet(path := folder / "log.parquet")
    roles = {"data": str(path), "id": "who", "time": "time", "label": label, "horizon": horizon}
    config = load_config(roles, more)
    plan = planned(config, like := stand_in_rows(config), ignore)[0]
    history = History(plan.asked, pin(plan.sources, Since(), folder / "pinned", ignore))
    return config, plan, like, history


def rows_of(folder, events, *question, **more):
    *_, like, history = ask(folder, events, *question, **more)
    rows = Asking(history, like.read(["who", "time"])).rows()
    window = history.definition.question.horizon
    window = window if history.definition.numeric_time else window / timedelta(microseconds=1)
    last = Feature(name="last", function="last_time", window=window)
    return rows.hstack(history.columns(history.definition.placed(rows), [last]))


def on_the_wall(seed, n=400, days=70):
    """Many events are at midnight or a moment before it, where windows begin and end."""
    rng = np.random.default_rng(seed)
    offsets = [
        timedelta(0),
        timedelta(microseconds=-1),
        *map(timedelta, rng.random(8) * 0.8 + 0.15),
    ]
    times = [
        MONDAY + timedelta(int(d)) + offsets[rng.integers(10)] for d in rng.integers(days, size=n)
    ]
    times = [MONDAY + timedelta(d, hours=12) for d in range(days)] + times
    size = len(times)
    return pl.DataFrame(
        {
            "who": rng.integers(40, size=size),
            "time": times,
            "amount": rng.integers(1, 5, size),
            "kind": rng.choice(["sale", "return"], size),
        }
    )


AS_LOGGED = {
    "naive": pl.col("time"),
    "zoned": pl.col("time").dt.replace_time_zone("Europe/Berlin"),
    "offsets": pl.col("time").dt.replace_time_zone("Europe/Berlin").dt.to_string("iso:strict"),
    "epoch": pl.col("time").dt.epoch("us"),
    "dates": pl.col("time").dt.date(),
}


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    form=st.sampled_from(list(AS_LOGGED)),
    label=st.sampled_from(list(LABELS)),
    days=st.tuples(st.integers(1, 14), st.sampled_from([2, 7, 10]), st.integers(1, 30)),
)
def test_rows_and_labels_equal_a_plain_join(tmp_path_factory, seed, form, label, days):
    """The clocks in Berlin go forward during the log."""
    log, (horizon, every, active) = on_the_wall(seed), map(timedelta, days)
    spans = {"every": every, "active": active}
    made = rows_of(
        tmp_path_factory.mktemp("q"), log.with_columns(AS_LOGGED[form]), label, horizon, **spans
    )
    made = made.with_columns(
        pl.col("time").cast(pl.Datetime)
        if form == "dates"
        else pl.col("time").dt.replace_time_zone(None)
    )
    if form == "dates":
        log = log.with_columns(pl.col("time").dt.truncate("1d"))
    dates, expected = made["time"].unique().sort().to_list(), []
    assert all((date - datetime(1970, 1, 5)) % every == timedelta(0) for date in dates)
    assert dates[0] - every <= log["time"].min() + max(every - active, timedelta(0))
    assert dates[-1] + every > log["time"].max()
    by_id = log.rows_by_key("who", named=True)

    def between(who, start, end):
        return [e for e in by_id[who] if start <= e["time"] < end]

    for date in dates:
        for who in (who for who in sorted(by_id) if between(who, date - active, date)):
            answer, is_due = LABELS[label], date + horizon <= log["time"].max()
            coming = answer(between(who, date, date + horizon)) if is_due else None
            expected.append((who, date, coming, answer(between(who, date - horizon, date))))
    assert made.rows() == expected


@pytest.mark.parametrize("form", ["naive", "zoned", "dates"])
def test_deleting_later_events_changes_only_labels(tmp_path, form):
    log = on_the_wall(0)
    whole = rows_of(tmp_path, log.with_columns(AS_LOGGED[form]), active="21d")
    for position, date in enumerate(whole["time"].unique().sort()[2:-1]):
        earlier = log.with_columns(AS_LOGGED[form]).filter(pl.col("time") < date)
        (folder := tmp_path / str(position)).mkdir()
        cut, kept = rows_of(folder, earlier, active="21d"), whole.filter(pl.col("time") <= date)
        assert_frame_equal(cut.drop("label"), kept.drop("label"))
        assert (cut["label"] == kept["label"]).all()
        assert cut.filter(pl.col("time") >= date - timedelta(7))["label"].is_null().all()


def test_a_log_in_many_parts_with_keys_in_two_spellings_gives_the_same_rows(tmp_path, monkeypatch):
    log = on_the_wall(1).with_columns(pl.col("who").cast(pl.String))
    whole = rows_of(tmp_path, log, "sum(amount)", every="2d")
    monkeypatch.setattr(segments, "PART_ROWS", 50)
    mixed = log.with_columns(
        who=pl.when(pl.col("amount") == 2).then(pl.col("who") + ".0").otherwise("who")
    )
    assert_frame_equal(rows_of(tmp_path, mixed, "sum(amount)", every="2d"), whole)


def test_times_may_be_plain_numbers_and_a_lag_delays_who_is_active(tmp_path):
    log = pl.DataFrame({"who": ["a", "b"] * 10, "time": range(1, 21)})
    rows = rows_of(tmp_path, log, "count(*)", 5, active=1)
    assert rows.rows() == [("b", 5, 2, 2), ("a", 10, 2, 3), ("b", 15, 2, 3), ("a", 20, None, 3)]
    late = rows_of(tmp_path, log, "count(*)", 5, active=1, **{"derive.log.lag": 1})
    assert late["who"].to_list() == ["a", "b", "a", "b"]


@pytest.mark.parametrize(
    ("label", "told"),
    [
        ("count(*) = = 0", "at character 12"),
        ("sum(amont)", "no column 'amont' (at character 5)"),
        ('count(*) FILTER (kind = "sale")', "'single' quotes"),
        ("sum(kind)", "sum(VARCHAR)"),
        ("amount > 3", "sum up all of an entity's events"),
        ("amount + count(*)", "inside an aggregate"),
        ("max(time)", "must give a number"),
        ("count(*); DROP TABLE events", "second statement"),
        ("count(*); SELECT 1", "second statement"),
        ("count(*) FROM read_csv('secrets.csv')", "no FROM"),
        ("count(*) WHERE amount > 1", "no FROM, WHERE"),
        ("count(*) UNION SELECT 1", "one expression"),
        ("count(*), sum(amount)", "not a list"),
        ("(SELECT count(*) FROM 'secrets.csv')", "no subquery"),
        ("sum(amount) OVER ()", "no window function"),
        ("count(*) + random()", "random()"),
        ("count(*) FILTER (time > now())", "now()"),
        ("count(*) FILTER (time > current_date)", "no column 'current_date'"),
        ("max(current_setting('home_directory'))", "depends on more than the events"),
        ("max(read_text('secrets.csv'))", "read_text()"),
        ("max($1)", "no parameter"),
        ("(" * 900 + "1" + ")" * 900, "refused"),
        (" ", "1 to 2,000 characters"),
    ],
)
def test_anything_but_an_aggregate_of_the_events_is_refused_with_the_columns(tmp_path, label, told):
    with pytest.raises(InputError) as refused:
        ask(tmp_path, on_the_wall(0, 10), label)
    assert told in str(refused.value)
    assert "'who', 'time', 'amount', 'kind'" in str(refused.value)


@pytest.mark.parametrize(
    ("label", "answer"),
    [
        ("COUNT(DISTINCT TIME::date) -- days;", 2),
        ("count(*) AS n;", 3),
        ('sum("net amount") / count(*)', 2.0),
        ("last(label)", "c"),
        ("count_if(label = 'é')", 0),
        ("sum(\"net amount\") / count(*) FILTER (label = 'z')", None),
        ("max(hour(time))", 23),
    ],
)
def test_labels_as_people_write_them(tmp_path, label, answer):
    hours = [-1, 1, 23, 30, 24 * 7, 24 * 8]
    times = [(MONDAY + timedelta(hours=h)).replace(tzinfo=BERLIN) for h in hours]
    log = pl.DataFrame({"who": 1, "time": times, "net amount": range(6), "label": [*"zabcde"]})
    assert rows_of(tmp_path, log, label)["label"][0] == answer


@pytest.mark.parametrize(
    ("more", "told"),
    [
        ({"horizon": None}, "needs --horizon"),
        ({"label": None}, "horizon needs a label"),
        ({"target": "amount"}, "label or target"),
        ({"weight": "amount"}, "weight cannot be combined"),
        ({"horizon": 28}, "a duration such as 28d"),
        ({"every": "0d"}, "longer than zero"),
        ({"active": 3}, "both be durations"),
        ({"id": "whom"}, "Did you mean 'who'"),
        ({"ignore": "kindd"}, "Did you mean 'kind'"),
        ({"horizon": "40d"}, "a shorter horizon"),
        ({"every": "1s"}, "more than 100,000 dates"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused(tmp_path, more, told):
    on_the_wall(0).write_parquet(path := tmp_path / "log.parquet")
    given = {"data": str(path), "id": "who", "time": "time", "label": "count(*)", "horizon": "7d"}

    def attempt():
        like = check_table(config := load_config(given | more), tmp_path)[0]
        plan = planned(config, like, ignore)[0]
        asked_rows(config, plan, pin(plan.sources, Since(), tmp_path / "pinned", ignore), like)

    with pytest.raises(InputError, match=told):
        attempt()


def teams(seed, effect):
    """Drivers change teams often. A team's pace drifts, and with ``effect`` decides the points."""
    rng, events = np.random.default_rng(seed), []
    pace, team = rng.normal(size=12), rng.integers(12, size=120)
    for week in range(40):
        pace = 0.8 * pace + 0.6 * rng.normal(size=12)
        points = effect * pace[team] + rng.normal(size=120)
        time = MONDAY + timedelta(7 * week + 3.5)
        events.append(
            pl.DataFrame(
                {"who": range(120), "time": time, "team": [f"t{n}" for n in team], "points": points}
            )
        )
        team = np.where(rng.random(120) < 0.1, rng.integers(12, size=120), team)
    return pl.concat(events)


def test_linked_columns_equal_plain_loops_and_know_no_later_event(tmp_path):
    log = on_the_wall(2).with_columns(team=pl.format("t{}", pl.int_range(pl.len()) % 7))
    log = log.unique(["who", "time"], maintain_order=True)
    history = ask(tmp_path, log)[-1]
    week = timedelta(7) / timedelta(microseconds=1)
    way = {"function": "mean", "column": "amount", "link": "team", "window": week}
    features = [Feature(name="latest", **way), Feature(name="each", of_each=True, **way)]
    rows = log["who", "time"].sample(60, seed=0)
    made, events = (
        history.columns(history.definition.placed(rows), features),
        log.sort("time").to_dicts(),
    )

    def mean(values):
        values = [value for value in values if value is not None]
        return sum(values) / len(values) if values else None

    def of_team(team, start, end):
        return mean(e["amount"] for e in events if e["team"] == team and start <= e["time"] < end)

    for (who, now), found in zip(rows.rows(), made.rows(), strict=True):
        own, start = [e for e in events if e["who"] == who and e["time"] < now], now - timedelta(7)
        latest = of_team(own[-1]["team"], start, now) if own else None
        each = mean(of_team(e["team"], datetime.min, e["time"]) for e in own if e["time"] >= start)
        assert found == pytest.approx((latest, each))
    assert made.null_count().max_horizontal().item() < 30


@pytest.mark.parametrize("effect", [0, 1])
def test_linked_columns_are_kept_only_where_they_help(tmp_path, effect):
    config, plan, like, history = ask(tmp_path, teams(0, effect), "avg(points)")
    source = asked_rows(config, plan, history.inputs, like)
    rows = DerivedRows.declared(config, source, ignore, plan, history.inputs)
    target = Target.of(source.read(["label"]).to_series(), config)
    names = with_history(rows, plan, target, None, config, ignore).derivation.columns
    assert any(name.startswith("log_last_team_points") for name in names) == bool(effect)
    assert {"log_same_as_last_time", "log_days_since_last", "log_points_mean_all"} <= {*names}
    assert len(names) <= config.history.max_columns
