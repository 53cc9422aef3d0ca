"""Logs as people export them give the values of a plain join with the clean log, or an error."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import polars as pl
import pytest

from latentab import InputError
from latentab.config import load_config
from latentab.data.rows import Rows, without_future_labels
from latentab.data.target import Target
from latentab.pipeline.request import derived_afresh
from latentab.pipeline.steps.history import with_history
from latentab.readers.source import Source
from support import customers

ROWS, LOG = customers(40, 6)
ROWS = ROWS.with_columns(pl.col("day").dt.date(), customer=pl.col("customer") + 1000)
LOG = LOG.drop("kind").with_columns(customer=pl.col("customer") + 1000).sort("time")
TIME, DAY, WHO = pl.col("time"), pl.col("day"), pl.col("customer")
STEP = {"kind": "history", "name": "log", "windows": "28d", "functions": ["count", "sum"]}
HALF = pl.int_range(pl.len()) % 2 == 0


def plain_join(rows=ROWS, log=LOG):
    """Count the events of the 28 days before each row."""
    day = DAY.cast(pl.Datetime("us"))
    pairs = rows.with_row_index().join(log, on="customer", how="left")
    inside = TIME.is_between(day - timedelta(28), day, "left")
    return pairs.group_by("index").agg(inside.sum()).sort("index")["time"].to_list()


@pytest.fixture
def derive(tmp_path):
    """Takes a log as a frame or a path. Returns the derived rows, and keeps the warnings."""

    def call(log, rows=ROWS, name="log.parquet", roles=None, **step):
        if isinstance(log, pl.DataFrame):
            kind = {"csv": log.write_csv, "jsonl": log.write_ndjson}
            kind.get(name.partition(".")[2], log.write_parquet)(log := tmp_path / name)
        step = STEP | ({"table": str(log)} if log else {}) | step
        settings = {"data": "rows", "id": "customer", "time": "day", "derive": [step]}
        config = call.config = load_config(settings | (roles or {}))
        target, warn = config.target and Target.of(rows["y"], config), call.warnings.append
        begun, plan = derived_afresh(config, Source.of(rows, "rows"), tmp_path / "parts", warn)
        return with_history(begun, plan, target, None, config, warn)

    call.warnings = []
    return call


def counts(derived):
    return derived.made["log_count_28d"].to_list()


def keys(template):
    return pl.format(template, "customer")


def half(spelled, others=None):
    others = WHO.cast(pl.String) if others is None else others
    return LOG.with_columns(customer=pl.when(HALF).then(spelled).otherwise(others))


def timed(times):
    return LOG.with_columns(time=times)


TOKYO = TIME.dt.replace_time_zone("Asia/Tokyo")
LOGS = {
    "zoned": (timed(TOKYO), "log.parquet"),
    "offsets": (timed(TOKYO), "log.csv"),
    "offsets as text": (timed(TOKYO.dt.strftime("%FT%T%:z")), "log.parquet"),
    "offsets in JSON": (timed(TOKYO), "log.jsonl"),
    "summer time": (
        timed(
            TIME.dt.replace_time_zone("America/Denver", non_existent="null", ambiguous="earliest")
        ),
        "log.csv",
    ),
    "milliseconds": (timed(TIME.dt.epoch("ms")), "log.parquet"),
    "seconds": (timed(TIME.dt.epoch("s")), "log.csv"),
    "both units": (timed(TIME.dt.epoch("s") * pl.when(HALF).then(1000).otherwise(1)), "log.csv"),
    "dates as numbers": (timed(TIME.dt.strftime("%Y%m%d").cast(int)), "log.csv"),
    "a browser's times": (timed(TIME.dt.strftime("%-m/%-d/%Y, %-I:%M %p")), "log.csv"),
    "a narrow space": (timed(TIME.dt.strftime("%b %-d, %Y at %-I:%M:%S\u202f%p")), "log.csv"),
    "1001.0": (half(keys("{}.0")), "log.csv"),
    "leading zeros": (half(keys("00{}")), "log.csv"),
    "a zero-width space": (half(keys("\u200b{}")), "log.csv"),
    "capitals": (LOG.rename(str.upper), "log.csv"),
    "quoted keys": (LOG.with_columns(WHO.cast(str)), "log.jsonl"),
    "float keys": (LOG.with_columns(WHO.cast(float)), "log.parquet"),
}


@pytest.mark.parametrize("kind", LOGS)
def test_a_log_gives_the_clean_logs_values(derive, kind):
    log, name = LOGS[kind]
    assert counts(derive(log, name=name)) == plain_join()
    assert not derive.warnings or kind == "capitals"


@pytest.mark.parametrize("spelling", ["Shop\u00a0{}", "shop {}", " Shop  {}"])
def test_text_keys_match_in_other_spellings(derive, monkeypatch, spelling):
    monkeypatch.setattr("latentab.inputs.segments.PART_ROWS", 300)
    rows, log = ROWS.with_columns(customer=keys("Shop {}")), half(keys(spelling), keys("Shop {}"))
    assert counts(derive(log, rows, "log.csv")) == plain_join()
    assert counts(derive(log, rows, exact_keys=True)) == plain_join(log=LOG.filter(~HALF))


@pytest.mark.parametrize(("one", "other"), [("a{}", "A{}"), ("0{}", "{}"), ("{}.1", "{}.10")])
def test_keys_that_the_table_tells_apart_stay_apart(derive, one, other):
    spelled = (
        pl.when(WHO % 2 == 0).then(pl.format(one, WHO // 2)).otherwise(pl.format(other, WHO // 2))
    )
    rows, log = (frame.with_columns(customer=spelled) for frame in (ROWS, LOG))
    assert counts(derive(log, rows, "log.csv")) == plain_join()


def test_events_that_stay_unmatched_are_counted(derive):
    derive(half(keys("#{}")).with_columns(WHO.replace("1003", None)))
    keyless, unmatched = derive.warnings
    assert f"{len(LOG.filter(~HALF, WHO == 1003))} events have no 'customer'" in keyless
    assert f"{len(LOG.filter(HALF))} events match no row" in unmatched


@pytest.mark.parametrize("form", ["dates", "midnights", "local midnights", "mixed"])
def test_an_event_with_only_a_date_counts_from_the_end_of_its_day(derive, form):
    rows = ROWS.with_columns(day=DAY.cast(pl.Datetime("us")) + timedelta(hours=15))
    midnight, is_date = TIME.dt.truncate("1d"), HALF if form == "mixed" else pl.lit(True)
    log = timed(pl.when(is_date).then(midnight).otherwise(TIME))
    known = timed(pl.when(is_date).then(midnight + timedelta(1, 0, -1)).otherwise(TIME))
    assert (expected := plain_join(rows, known)) != plain_join(rows, log)
    if form == "local midnights":
        log, rows = (
            log.with_columns(TOKYO),
            rows.with_columns(DAY.dt.replace_time_zone("Asia/Tokyo")),
        )
    log = log.with_columns(TIME.dt.date()) if form == "dates" else log
    assert counts(derive(log, rows)) == expected


def test_times_with_no_zone_beside_zoned_ones_need_theirs(derive):
    rows = ROWS.with_columns(day=DAY.cast(pl.Datetime("us")) + timedelta(hours=15))
    with pytest.raises(InputError, match=r"Asia/Tokyo.*derive\.log\.time_zone=UTC"):
        derive(timed(TOKYO), rows)
    assert counts(derive(timed(TOKYO), rows, time_zone="Asia/Tokyo")) == plain_join(rows)
    in_utc = plain_join(rows, timed(TIME - timedelta(hours=9)))
    assert counts(derive(timed(TOKYO), rows, time_zone="UTC")) == in_utc


@pytest.mark.parametrize(("ours", "theirs"), [("ms", "s"), ("s", "ms"), ("ns", "us")])
def test_numbers_in_different_units_are_refused(derive, ours, theirs):
    rows = ROWS.with_columns(DAY.dt.epoch(ours))
    with pytest.raises(InputError, match=r"times in \w*seconds since 1970.*are in \w*seconds"):
        derive(timed(TIME.dt.epoch(theirs)), rows, windows="100")


@pytest.mark.parametrize("start", [date(2024, 2, 20), date(2024, 10, 15)])
def test_days_are_those_of_the_calendar_when_the_clocks_change(derive, start):
    zone, days = ZoneInfo("America/New_York"), np.arange(40)
    midnights = [
        datetime.combine(start + timedelta(int(n)), datetime.min.time(), zone) for n in days
    ]
    rows = pl.DataFrame({"customer": 1, "day": midnights, "y": days + 0.5})
    roles = {"target": "y", "label_delay": "7d"}
    made = derive(None, rows, roles=roles, windows="3d", functions=["last", "count"]).made
    assert made["log_y_last"][7:].to_list() == rows["y"][:-7].to_list()
    assert {*made["log_count_3d"][3:]} == {3}
    known = Rows.of(rows, derive.config, None)
    assert [known.known_at(time).sum() for time in known.times[7:]] == [*range(1, 34)]


def test_a_side_tables_row_is_not_seen_before_its_local_day(derive, tmp_path):
    since = pl.Series([datetime(2023, 1, 1), datetime(2024, 1, 29, 8)])
    plans = pl.DataFrame({"since": since.dt.replace_time_zone("Asia/Tokyo"), "n": [1, 2]})
    plans.write_parquet(side := tmp_path / "side.parquet")
    config = load_config(
        {
            "data": "x",
            "time": "day",
            "derive": [{"kind": "join", "table": str(side), "as_of": "since"}],
        }
    )
    rows = derived_afresh(config, Source.of(ROWS, "rows"), tmp_path, print)[0]
    assert rows.made["side_n"].equals(1 + (ROWS["day"] > date(2024, 1, 29)).cast(int))


def test_merged_cells_name_every_row_beside_them(derive, tmp_path):
    book, log = openpyxl.Workbook(), LOG.sort("customer").with_row_index("row", 2)
    for row in (LOG.columns, *log.drop("row").rows()):
        book.active.append(row)
    for _, first, last in log.group_by(WHO).agg(pl.min("row"), last=pl.max("row")).rows():
        book.active.merge_cells(f"A{first}:A{last}")
    book.save(tmp_path / "log.xlsx")
    assert counts(derive(tmp_path / "log.xlsx")) == plain_join()
    saved_as_csv = log.drop("row").with_columns(pl.when(WHO.is_first_distinct()).then(WHO))
    with pytest.raises(InputError, match=r"'customer' is blank in .* Fill it down"):
        derive(saved_as_csv, name="log.csv")


def test_nested_fields_are_summarised(derive):
    nested = LOG.select("customer", "time", properties=pl.struct("amount"))
    found = derive(nested, name="log.jsonl").made["log_properties_amount_sum_28d"]
    assert found.to_list() == pytest.approx(derive(LOG).made["log_amount_sum_28d"].to_list())


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("has_ids", [True, False])
def test_exports_that_overlap_are_never_counted_twice(derive, tmp_path, suffix, has_ids):
    log = LOG.with_row_index("event_id") if has_ids else LOG
    (folder := tmp_path / "exports").mkdir()
    for name, part in (("a", log[:500]), ("b", log[300:])):
        getattr(part, f"write_{suffix}")(folder / f"{name}.{suffix}")
    with pytest.raises(InputError, match=r"derive\.log\.event_id="):
        derive(folder)
    doubled = plain_join(log=pl.concat([LOG, LOG[300:500]]))
    assert counts(derive(folder, keeps_repeats=True)) == doubled
    if has_ids:
        assert counts(derive(folder, event_id="event_id")) == plain_join()


def test_equal_events_that_are_simply_common_all_count(derive, tmp_path):
    log = pl.concat([timed(TIME.dt.date()).drop("amount")] * 4).sample(
        fraction=1, shuffle=True, seed=0
    )
    (folder := tmp_path / "parts").mkdir()
    for number, part in enumerate(log.iter_slices(len(log) // 2)):
        part.write_parquet(folder / f"{number}.parquet")
    assert counts(derive(folder)) == [4 * n for n in plain_join()]


STRAYS = [[], [datetime(2099, 1, 1)], [datetime(2099, 1, 1)] * 40, [datetime(2024, 5, 19)] * 2]


@pytest.mark.parametrize("strays", STRAYS, ids=len)
def test_a_log_that_has_stopped_is_refused_unless_it_has_ended(derive, strays):
    stopped = LOG.filter(TIME.lt(datetime(2024, 3, 20)))
    log = pl.concat(
        [
            stopped,
            LOG.head(len(strays)).with_columns(time=pl.Series(strays, dtype=pl.Datetime("us"))),
        ]
    )
    with pytest.raises(InputError, match=r"stops on 2024-03-1.*derive\.log\.ended=true"):
        derive(log)
    assert counts(derive(log, ended=True)) == plain_join(log=log)


def test_a_log_that_starts_again_has_not_stopped(derive):
    log = LOG.filter(~TIME.is_between(datetime(2024, 3, 20), datetime(2024, 5, 10)))
    assert counts(derive(log)) == plain_join(log=log)


@pytest.mark.parametrize(("end", "n_dates"), [(None, 6), (datetime(2024, 6, 10), 5)])
@pytest.mark.parametrize("form", [TIME, TIME.dt.date(), TOKYO], ids=["times", "dates", "zoned"])
def test_a_label_is_not_known_until_the_logs_have_reached_it(derive, end, n_dates, form):
    log = (LOG.filter(TIME.lt(end)) if end else LOG).with_columns(form)
    derived = derive(log, roles={"target": "y", "label_delay": "28d"})
    rows = Rows.of(ROWS, derive.config, Target.of(ROWS["y"], derive.config))
    known, _ = without_future_labels(rows, derive.config, print, derived.inputs.labels_until)
    assert known.labelled.sum() == 40 * n_dates


def test_a_numeric_time_of_zero_is_a_time(derive):
    start = datetime(2024, 1, 1)
    rows = ROWS.with_columns(day=(DAY - start.date()).dt.total_days())
    log = timed((TIME - start).dt.total_minutes() / 1440).filter(TIME >= 0)
    derive(pl.concat([log[0].with_columns(time=0.0), log]), rows, windows="28")
    assert derive.warnings == []
