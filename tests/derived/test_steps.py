from datetime import date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentab import InputError
from latentab.config import load_config
from latentab.derived.derivation import Derivation
from latentab.derived.rows import DerivedRows
from latentab.feature_store.layout import VersionFolder
from latentab.pipeline.request import derived_afresh, open_input
from latentab.preprocessing.columns import Columns
from latentab.readers.source import Source


def declare(frame, *steps, warnings=None, **settings):
    config = load_config({"data": "t", "derive": list(steps), **settings})
    return declared(config, Source.of(frame, "t"), ([] if warnings is None else warnings).append)


def declared(config, source, warn=print):
    with TemporaryDirectory() as scratch:
        rows = derived_afresh(config, source, Path(scratch), warn)[0]
        return (rows.derivation, rows.inputs.in_memory()), rows.made


def replay(fitted, source, warn=print):
    return DerivedRows.of(fitted[0], source, fitted[1], warn).made


def derive(frame, *steps, **settings):
    return declare(pl.DataFrame(frame), *steps, **settings)[1].to_dict(as_series=False)


def days(*offsets):
    return [None if n is None else date(2024, 1, 1) + timedelta(n) for n in offsets]


def test_sentinels_and_values_out_of_range_become_missing_for_later_steps_too():
    frame = {
        "age": [30, -1, 999, None],
        "depth": pl.Series([-9.9, 1.5, 2, 3], dtype=pl.Float32),
        "town": ["?", "Oslo", "-9.90", "?"],
        "seen": [date(1900, 1, 1), *days(0, 1, 2)],
        "home": [1, 1, 1, 1],
    }
    made = derive(
        frame,
        {"kind": "missing", "columns": "age", "min": 0, "max": 120},
        {"kind": "missing", "columns": "depth,town,seen", "values": ["-9.90", "?", "1900-01-01"]},
        {"kind": "aggregate", "mean": "age"},
        group="home",
    )
    assert made["age_clean"] == [30, None, None, None]
    assert made["depth_clean"] == [None, 1.5, 2, 3]
    assert made["town_clean"] == [None, "Oslo", None, None]
    assert made["seen_clean"] == days(None, 0, 1, 2)
    assert made["group_mean_age"] == [30] * 4


def test_a_cleaned_copy_takes_the_place_and_the_role_of_its_column():
    frame = pl.DataFrame(
        {"zip": [1, 2, -1], "note": [1, 2, -1], "a": list("xyz"), "b": list("xyz")}
    )
    steps = [
        {"kind": "missing", "columns": "zip,note", "values": [-1]},
        {"kind": "cross", "columns": "a,b", "replace": True},
    ]
    config = load_config({"data": "t", "derive": steps, "categorical": "zip", "ignore": "note"})
    columns = Columns.fit(frame.hstack(declare(frame, *steps)[1]), config)
    assert [column.name for column in columns.categories] == columns.names == ["zip_clean", "a_x_b"]


def test_date_parts():
    made = derive(
        {"at": [date(2024, 2, 29), date(2024, 12, 31), date(2024, 4, 1), None]},
        {"kind": "date_parts"},
        time="at",
    )
    assert [
        made[f"at_{part}"][0]
        for part in ("year", "quarter", "month", "week", "day", "weekday", "day_of_year")
    ] == [2024, 1, 2, 9, 29, 4, 60]
    true = [{name for name, values in made.items() if values[row] is True} for row in range(3)]
    assert true == [
        {"at_is_month_end"},
        {"at_is_month_end", "at_is_quarter_end", "at_is_year_end"},
        {"at_is_month_start", "at_is_quarter_start"},
    ]
    assert (made["at_month_sin"][2], made["at_weekday_cos"][2]) == pytest.approx((1, 1))
    assert {values[3] for values in made.values()} == {None}
    assert "at_hour" not in made


def test_date_parts_are_read_in_the_zone_of_the_first_rows(tmp_path):
    local = pl.DataFrame({"at": [datetime(2024, 1, 1, 1)]}).select(
        pl.col("at").dt.replace_time_zone("Asia/Tokyo")
    )
    derivation, made = declare(local, {"kind": "date_parts", "date": "at"})
    assert made["at_year", "at_hour"].row(0) == (2024, 1)
    derivation[0].save(saved := VersionFolder(tmp_path))
    in_utc = Source.of(local.select(pl.col("at").dt.convert_time_zone("UTC")), "t")
    assert replay((Derivation.load(saved), derivation[1]), in_utc).equals(made)


def test_holidays_by_region():
    warnings, step = (
        [],
        {
            "kind": "holidays",
            "country": "de",
            "region_column": "state",
            "aliases": {"Bavaria": "BY"},
        },
    )
    frame = pl.DataFrame(
        {"at": days(5, 7, 7, 7, 7, None), "state": ["BY", "Bavaria", "BE", None, "Oz", "BY"]}
    )
    derivation, made = declare(frame, step, time="at", warnings=warnings)
    # Epiphany, 6 January, is Bavaria's; 8 March is Berlin's; Good Friday, 29 March, is everyone's.
    assert made["holiday_days_since"].to_list() == [0, 2, 7, 7, 7, None]
    assert made["holiday_days_until"].to_list() == [0, 81, 60, 81, 81, None]
    assert "in 1 rows, such as 'Oz'" in warnings.pop()
    far = Source.of(frame[:1].with_columns(at=date(2099, 1, 1)), "t")
    assert replay(derivation, far, warnings.append).row(0) == (None, None)
    assert "outside the calendar" in warnings.pop()


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 12), st.booleans()), min_size=1),
    st.randoms(),
)
def test_flag_distances_match_a_plain_search_and_any_row_replays_alone(rows, random):
    shops, offsets, flags = zip(*(rows := [*rows, rows[0]]), strict=True)
    frame = pl.DataFrame({"shop": shops, "at": days(*offsets), "sale": flags})
    derivation, made = declare(
        frame, {"kind": "flag", "column": "sale", "by": "shop"}, time="at", known_in_advance="sale"
    )
    for (shop, day, _), found in zip(rows, made.rows(), strict=True):
        gaps = [day - other for place, other, flag in rows if flag and place == shop]
        assert found == tuple(
            min((way * g for g in gaps if way * g >= 0), default=None) for way in (1, -1)
        )
    row = random.randrange(len(rows))
    assert replay(derivation, Source.of(frame[row], "t"), print).equals(made[row])


def test_a_flag_looks_ahead_only_if_known_in_advance():
    frame, step = (
        {"at": days(0, 1, 2, 3), "kind": ["0", "a", "no", None]},
        {"kind": "flag", "column": "kind"},
    )
    assert derive(frame, step, time="at") == {"kind_days_since": [None, 0, 1, 2]}
    with pytest.raises(InputError, match=r"would look ahead.*known_in_advance"):
        derive(frame, {**step, "until": True}, time="at")


def test_a_join_by_key_keeps_every_row_once_and_in_order(tmp_path):
    (tmp_path / "shops.csv").write_text("code;size\n2;20\n1;10\n1;10\n;99\n")
    warnings = []
    step = {"kind": "join", "table": str(tmp_path / "shops.csv"), "key": "shop", "side_key": "code"}
    assert derive({"shop": [1.0, 3, None, 2, 1]}, step, warnings=warnings) == {
        "shops_size": [10, None, None, 20, 10]
    }
    assert warnings == ["2 of 5 rows match nothing in 'shops', such as shop 3.0."]
    (tmp_path / "shops.csv").write_text("code;size\n1;10\n1;11\n")
    with pytest.raises(
        InputError, match=r"shops.csv: 2 rows differ but share their 'code', such as '1'"
    ):
        derive({"shop": [1]}, step)


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 9) | st.none()), min_size=1),
    st.sets(st.tuples(st.sampled_from("ab"), st.integers(0, 9)), min_size=1),
    st.integers(0, 2),
    st.integers(2, 9),
)
def test_a_join_as_of_a_date_takes_the_latest_value_that_had_arrived(
    tmp_path_factory, rows, side, lag, age
):
    path = tmp_path_factory.mktemp("side") / "weather.parquet"
    towns, dated = zip(*side, strict=True)
    pl.DataFrame({"town": towns, "on": days(*dated), "rain": dated}).write_parquet(path)
    frame = {
        "town": [town for town, _ in rows],
        "at": pl.Series(days(*(day for _, day in rows)), dtype=pl.Date),
    }
    step = {
        "kind": "join",
        "table": str(path),
        "key": "town",
        "as_of": "on",
        "lag": f"{lag}d",
        "max_age": f"{age}d",
    }
    assert derive(frame, step, time="at")["weather_rain"] == [
        max(
            (d for t, d in side if t == town and day is not None and lag <= day - d <= age),
            default=None,
        )
        for town, day in rows
    ]


def test_different_pairs_never_cross_to_one_category():
    frame = {"a": ["x|y", "x", "x\\", "x", None], "b": ["z", "y|z", "y|z", None, "x"]}
    made = derive(frame, {"kind": "cross", "columns": "a,b"})["a_x_b"]
    assert made[:2] == ["x\\|y|z", "x|y\\|z"]
    assert len(set(made)) == 5


def test_aggregates_by_band():
    frame = {
        "home": ["a", "b", "a", "a", None, None],
        "age": [18, 70, 5, 40, 9, None],
        "school": [9, 6, 0, 12, 3, 1],
    }
    step = {
        "kind": "aggregate",
        "band_by": "age",
        "edges": "18,65",
        "sum": "school",
        "mean": "school",
    }
    made = derive(frame, {"kind": "aggregate", "max": "age"}, step, group="home")
    assert made["group_count"] == [3, 1, 3, 3, 1, 1]
    assert made["group_max_age"] == [40, 70, 40, 40, 9, None]
    assert made["group_age_under_18_count"] == [1, 0, 1, 1, 1, 0]
    assert made["group_age_from_18_sum_school"] == [21, 0, 21, 21, 0, 0]
    assert made["group_age_from_65_mean_school"] == [None, 6, None, None, None, None]


@pytest.mark.parametrize(
    ("step", "settings", "message"),
    [
        ({"kind": "holiday"}, {}, "Did you mean 'holidays'"),
        ({"column": "x"}, {}, r"derive\[0\]: it needs a kind"),
        ({"kind": "cross", "colums": "x,g"}, {}, "Did you mean 'columns'"),
        ({"kind": "cross", "columns": "x,gg"}, {}, "no column 'gg'. Did you mean 'g'"),
        ({"kind": "cross", "columns": "x,y"}, {}, "reads the target 'y'"),
        ({"kind": "cross", "columns": "x,g", "name": "at"}, {}, "a column 'at' already"),
        ({"kind": "date_parts"}, {}, "needs 'date: COLUMN'"),
        ({"kind": "date_parts", "date": "x"}, {}, "'x' must hold dates"),
        ({"kind": "date_parts", "date": "at", "parts": "mnth"}, {}, "Did you mean 'month'"),
        ({"kind": "date_parts", "date": "at", "time_zone": "Berlin"}, {}, "unknown time_zone"),
        ({"kind": "holidays", "date": "at", "country": "Narnia"}, {}, "ISO code"),
        (
            {"kind": "holidays", "date": "at", "country": "DE", "region": "by"},
            {},
            "Did you mean 'BY'",
        ),
        ({"kind": "flag", "column": "g"}, {"id": "x", "time": "at"}, "none has a history"),
        ({"kind": "missing", "columns": "at", "values": "31.12.9999"}, {}, "as in 9999-12-31"),
        ({"kind": "aggregate"}, {}, "over --group"),
        (
            {"kind": "aggregate"},
            {"group": "g", "time": "at"},
            "2 groups have rows at different times",
        ),
        ({"kind": "join", "table": "none.csv", "key": "g"}, {}, "none.csv: no such file"),
        ({"kind": "join", "table": "none.csv", "as_of": "at", "lag": 7}, {}, "needs a unit"),
        ({"kind": "missing", "columns": "x"}, {}, "give values, min or max"),
    ],
)
def test_a_bad_step_is_refused_with_its_cause(step, settings, message):
    frame = {"x": np.arange(4), "g": list("aabb"), "at": days(0, 1, 2, 3), "y": [0, 1, 0, 1]}
    with pytest.raises(InputError, match=message):
        derive(frame, step, target="y", **settings)


def test_a_date_key_matches_a_csv_however_either_is_typed(tmp_path):
    (tmp_path / "rain.csv").write_text("at,mm\n02.01.2024,5\n01.01.2024,7\n")
    step = {
        "kind": "join",
        "table": str(tmp_path / "rain.csv"),
        "key": "at",
        "csv": {"date_format": "%d.%m.%Y"},
    }
    steps = (
        step,
        {"kind": "cross", "columns": "at,rain_mm"},
        {"kind": "date_parts", "date": "at", "time_zone": "America/Lima"},
    )
    frame = pl.DataFrame({"at": days(0, 1)})
    derivation, made = declare(frame, *steps)
    assert made["rain_mm", "at_day"].rows() == [(7, 1), (5, 2)]
    for dtype in (pl.Datetime("ms"), pl.String):
        assert replay(derivation, Source.of(frame.cast(dtype), "t"), print).equals(made)


def test_a_step_gets_the_words_in_a_later_column_of_numbers():
    step = {"kind": "missing", "columns": ["x"], "values": ["unknown"]}
    derivation, _ = declare(pl.DataFrame({"x": [1, 2]}), step)
    made = replay(derivation, Source.of(pl.DataFrame({"x": ["7", "unknown"]}), "t"), print)
    assert made.to_series().cast(pl.Int64).to_list() == [7, None]


def test_advice_on_a_side_table_names_its_own_settings(tmp_path):
    (tmp_path / "rain.csv").write_text("town;mm\na;1,500\nb;2,250\n")
    with pytest.raises(InputError, match=r"derive\.rain\.csv\.decimal_comma"):
        derive(
            {"town": ["a"]}, {"kind": "join", "table": str(tmp_path / "rain.csv"), "key": "town"}
        )


def test_a_later_row_can_take_its_flag_down():
    frame = pl.DataFrame({"shop": [1, 1], "at": days(0, 3), "sale": [True, True]})
    derivation, _ = declare(frame, {"kind": "flag", "column": "sale"}, id="shop", time="at")
    assert replay(derivation, Source.of(frame[1].with_columns(sale=False), "t"), print).item() == 3


def test_a_word_that_stands_for_a_missing_number(tmp_path):
    (tmp_path / "t.csv").write_text("size,zip\n" + "1.5,01\n2,02\n" * 30 + "unknown,unknown\n")
    step = {"kind": "missing", "columns": "size,zip", "values": "unknown"}
    config = load_config({"data": str(tmp_path / "t.csv"), "derive": [step]})
    assert declared(config, open_input(config))[1][-2:].rows() == [
        (2.0, "02"),
        (None, None),
    ]
