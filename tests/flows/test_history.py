"""History features over a feature set's life, through the commands."""

import pickle
from datetime import UTC, datetime, timedelta
from pathlib import Path

import mlflow
import numpy as np
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from homes import copy_home
from latentab import Embedder, FeatureStore
from latentab.cli.main import main
from latentab.inputs import segments
from latentab.tracking.backend import open_client, tracking_uri
from support import QUICK_FLAGS, START, customers, learned

KEY, STEP = ["customer", "day"], timedelta(28)
ROWS, LINES = customers()
OLD, NEXT = (
    ROWS.filter(pl.col("day") < ROWS["day"].max()),
    ROWS.filter(pl.col("day") == pl.max("day")),
)
FLAGS = ("--target", "y", "--id", "customer", "--time", "day", "--models", "lightgbm")
STATED = {"kind": "history", "windows": ["28d"], "functions": ["count", "sum", "mean", "last"]}


def write_job(folder, derive, rows=OLD, **settings):
    rows.write_parquet(folder / "shop.parquet")
    LINES.write_parquet(folder / "lines.parquet")
    roles = {"data": "shop.parquet", "target": "y", "id": "customer", "time": "day"}
    job = roles | {"label_delay": "28d", "models": "lightgbm", "derive": derive} | settings
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder / "job.yaml"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, prefect_server):
    """A home with stated columns from a log and the own past, and a side table."""
    folder = tmp_path_factory.mktemp("history")
    pl.DataFrame({"plan": ["basic", "pro"], "fee": [5, 9]}).write_csv(folder / "plans.csv")
    derive = [
        STATED | {"table": "lines.parquet"},
        STATED | {"name": "past", "columns": ["y"]},
        {"kind": "join", "table": "plans.csv", "key": "plan"},
    ]
    job = write_job(folder, derive)
    assert main(["run", str(job), *QUICK_FLAGS, "--home", str(folder / "home")]) == 0
    return folder


@pytest.fixture
def shop(trained, home):
    copy_home(trained / "home", home)


def with_log(path):
    return "--set", f"derive.lines.table={path}"


def late_line(customer, at):
    return LINES.head(1).with_columns(customer=pl.lit(customer, pl.Int64), time=at, amount=1000.0)


def test_events_alone_give_named_columns_and_a_ladder_that_no_later_event_changes(
    cli, write, home, monkeypatch, page
):
    data = write(OLD)
    first = cli("run", data, *FLAGS, "--events", write(LINES, "lines"))
    assert first["history_lift"]["low"] > 0
    assert first["sentence"].startswith("History helps: a lift of +0.")
    source, history, with_learned = first["ladder"]
    assert history["test"] - source["test"] == pytest.approx(first["history_lift"]["value"])
    assert (history["test"], with_learned["value"]) == (
        first["best_raw"]["test"],
        first["lift"]["value"],
    )
    metrics = open_client(home).get_run(first["mlflow_run_id"]).data.metrics
    assert metrics["history_lift_low"] == first["history_lift"]["low"]
    assert metrics["ladder_source_columns"] == source["test"]
    page.goto(Path(first["report"]).as_uri())
    assert "with history" in page.inner_text("#ladder")
    names = cli("show", "shop")["manifest"]["columns"]["derived"]
    assert 0 < len(names) <= 60
    assert all(name.startswith("lines_") for name in names)

    # Scramble all that only test rows may know, and read the log in several parts.
    stored = FeatureStore(home).read("shop").collect()
    fitted = pl.col("_split") != "test"
    is_later = pl.col("time") >= stored.filter(fitted)["day"].max()
    later = LINES.filter(is_later).with_columns(amount=-1e12, kind=pl.lit("new"))
    monkeypatch.setattr(segments, "PART_ROWS", 1000)
    events = write(pl.concat([later, later, LINES.filter(~is_later).reverse()]), "lines")
    second = cli("run", data, *FLAGS, "--events", events, "--name", "other")
    assert second["space"] == first["space"]
    other = FeatureStore(home).read("other").collect()
    assert_frame_equal(*(each.filter(fitted).drop("_written_at") for each in (other, stored)))
    assert not other[names].equals(stored[names])


def test_every_way_in_gives_a_row_the_same_values(
    shop, cli, write, read, home, tmp_path, monkeypatch
):
    late = pl.concat([LINES, late_line(3, NEXT["day"].max() - timedelta(1))])
    rows, out = NEXT.drop("y"), tmp_path / "out.parquet"
    assert cli("update", "shop", write(rows, "next"), *with_log(write(late, "late")))["added"] == 80
    (tmp_path / "late.parquet").unlink()  # the version has its own copy
    stored = read().tail(80)
    assert stored["lines_amount_last"][3] == 1000

    cli("embed", "shop", tmp_path / "next.parquet", "--out", out)
    embedded = pl.read_parquet(out)
    assert_frame_equal(embedded, stored[embedded.columns], abs_tol=1e-5)
    cli("embed", "shop", write(rows[["customer"]], "ids"), "--at", rows["day"].max(), "--out", out)
    assert_frame_equal(pl.read_parquet(out)[embedded.columns], embedded)

    Embedder.from_store("shop", home=home).save(tmp_path / "embedder.zip")
    embedder = pickle.loads(pickle.dumps(Embedder.load(tmp_path / "embedder.zip")))
    assert embedder.transform(rows.to_pandas()) == pytest.approx(learned(stored), abs=1e-5)
    assert embedder.transform(rows[3:4]) == pytest.approx(learned(stored[3:4]), abs=1e-5)

    cli("predict", "shop", tmp_path / "next.parquet", "--out", out)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    served = mlflow.pyfunc.load_model("models:/shop@current").predict(rows.to_pandas())
    assert_frame_equal(pl.from_pandas(served), pl.read_parquet(out)[list(served)], abs_tol=1e-6)
    models = cli("show", "shop")["manifest"]["mlflow"]["models"]
    assert mlflow.pyfunc.load_model(models["champion"]).predict(rows.to_pandas()).equals(served)
    encoded = mlflow.pyfunc.load_model(models["encoder"]).predict(rows.to_pandas())
    assert encoded.to_numpy() == pytest.approx(learned(stored), abs=1e-5)


def test_scores_on_new_labels_reach_the_training_run_while_the_log_grows(shop, cli, write, home):
    run_id = cli("show", "shop")["manifest"]["mlflow"]["run_id"]
    for n, rows in enumerate(NEXT.iter_slices(40)):
        grown = pl.concat([LINES, late_line(n, LINES["time"].max())])
        assert cli("update", "shop", write(rows, "next"), *with_log(write(grown, "grown")))
    series = open_client(home).get_metric_history(run_id, "performance")
    assert [point.step for point in series] == [2, 3]


def test_at_takes_what_is_missing_from_the_row_that_was_then_the_latest(shop, cli, write, tmp_path):
    ids, out = write(pl.DataFrame({"customer": [3, 999]}), "ids"), tmp_path / "out.parquet"
    result = cli("embed", "shop", ids, "--at", "2024-03-01T10:00+01:00", "--out", out)
    found, moment = pl.read_parquet(out), datetime(2024, 3, 1, 9)
    earlier = LINES.filter(pl.col("customer") == 3, pl.col("time") < moment)
    assert found["day", "lines_count_all", "plan"].rows() == [
        (moment, len(earlier), OLD["plan"][3]),
        (moment, 0, None),
    ]
    assert "1 of 2 entities have no stored row" in result["stderr"]
    assert (
        "look inactive"
        in cli("predict", "shop", ids, "--at", "now", "--out", out, status=2)["error"]
    )
    refused = cli("predict", "shop", ids, "--at", "1/2/2024", "--out", out, status=2)
    assert "--at takes a time such as" in refused["error"]


def test_a_late_event_corrects_its_rows_and_as_known_keeps_the_old_values(
    shop, cli, write, read, home, trained, tmp_path
):
    before, data = read(), trained / "shop.parquet"
    assert cli("update", "shop", data)["skipped"]
    assert cli("update", "shop", data, *with_log(write(LINES.reverse(), "lines")))["skipped"]
    moment, known_at = OLD["day"].max() - STEP - timedelta(1), datetime.now(UTC)
    events = write(pl.concat([LINES, late_line(7, moment)]), "lines")
    result = cli("update", "shop", data, *with_log(events))
    assert (result["added"], result["changed"]) == (0, 2)
    after, touched = read(), (pl.col("customer") == 7) & (pl.col("day") > moment)
    assert_frame_equal(after.filter(~touched), before.filter(~touched))
    old, new = before.filter(touched), after.filter(touched)
    assert (new["lines_amount_sum_all"] - old["lines_amount_sum_all"]).to_list() == pytest.approx(
        [1000] * 2
    )
    assert not np.array_equal(learned(new), learned(old))

    # The version now follows that file. A retrain keeps the columns, and what was known when.
    write(pl.concat([LINES, late_line(7, moment), late_line(8, moment)]), "lines")
    assert cli("update", "shop", data)["changed"] == 2
    write(pl.concat([LINES, *(late_line(n, moment) for n in (7, 8, 9))]), "lines")
    retrained = cli(
        "retrain",
        trained / "job.yaml",
        *with_log(events),
        "--set",
        "promotion.compare=true",
        "--set",
        "promotion.tolerance=1",
    )
    assert retrained["promotion"]["compared_with"] == 3
    asked = pl.DataFrame({"customer": [7, 8, 9], "at": known_at})
    was = before.filter(pl.col("day") == pl.max("day"))["lines_count_all"][7:10]
    for as_known, more in ((True, 0), (False, 1)):
        joined = FeatureStore(home).join(asked, "shop", "customer", "at", as_known=as_known)
        assert joined["lines_count_all"].to_list() == (was + more).to_list()
    newest = read()["lines_count_all"]
    assert cli("rollback", "shop")["space"] == result["space"]
    assert read()["lines_count_all"].equals(newest)
    assert cli("verify", "shop")["problems"] == []


def test_a_label_that_arrives_or_changes_reaches_only_rows_that_could_know_it(
    shop, cli, write, read
):
    before = read()
    row = OLD.filter(pl.col("customer") == 5)[2:3]
    flipped = row.select(*KEY, y=~pl.col("y"))
    result = cli("update", "shop", write(flipped, "labels"))
    differs = read()["past_y_sum_all"].ne_missing(before["past_y_sum_all"])
    later = (before["customer"] == 5) & (before["day"] >= row["day"][0] + STEP)
    assert differs.equals(later)
    assert result["changed"] == later.sum() + 1


def test_a_side_table_corrects_stored_rows_only_if_it_covers_all_time(
    shop, cli, read, trained, tmp_path
):
    plans, always = tmp_path / "plans.csv", ("--set", "derive.plans.covers=all")
    pl.DataFrame({"plan": ["basic", "pro"], "fee": [5, 12]}).write_csv(plans)
    data, n_pro = trained / "shop.parquet", (OLD["plan"] == "pro").sum()
    assert cli("update", "shop", data, "--set", f"derive.plans.table={plans}")["changed"] == 0
    assert cli("update", "shop", data, *always)["changed"] == n_pro
    pl.DataFrame({"plan": ["basic", "pro"], "fee": [6, 12]}).write_csv(plans)
    assert cli("update", "shop", data, *always)["changed"] == len(OLD) - n_pro
    assert sorted(read()["plans_fee"].unique()) == [6, 12]
    plans.unlink()
    assert "the saved copy is used" in cli("update", "shop", data)["stderr"]


def test_a_log_that_is_behind_warns_or_blocks(shop, cli, write):
    cut = write(LINES.filter(pl.col("time") < NEXT["day"].max() - timedelta(2.9)), "lines")
    stopped = (*with_log(cut), "--set", "derive.lines.covers=all")
    rows, limit = write(NEXT, "next"), ("--set", "monitor.block.log_silence=1.5")
    assert "stopped growing" in cli("update", "shop", rows, *stopped, *limit, status=2)["error"]
    assert len(cli("versions", "shop")["versions"]) == 1
    readings = {r["name"]: r for r in cli("update", "shop", rows, *stopped)["monitor"]}
    assert readings["log_silence"]["action"] == "warn"
    whole = with_log(write(LINES, "lines"))
    readings = {r["name"]: r for r in cli("update", "shop", rows, *whole, *limit)["monitor"]}
    assert readings["log_silence"]["action"] is None
    trimmed = with_log(write(LINES.filter(pl.col("time") > START), "lines"))
    assert cli("update", "shop", rows, *trimmed)["skipped"]
    strangers = with_log(write(LINES.with_columns(pl.col("customer") + 1000), "lines"))
    assert "derive.lines.covers" in cli("update", "shop", rows, *strangers, status=2)["error"]
    assert "no event in" in cli("update", "shop", rows, *strangers, *stopped[2:], status=2)["error"]


def test_a_retrain_keeps_the_chosen_columns_and_rows_need_no_id(cli, write, read, tmp_path):
    derive = [{"kind": "history", "table": "lines.parquet", "key": k} for k in ("customer", "plan")]
    job = write_job(tmp_path, derive, id=None, ignore="customer")
    write(LINES.join(ROWS["customer", "plan"].unique(), on="customer"), "lines")
    cli("run", job)
    first = read()
    assert any(name.startswith("lines_by_customer_") for name in first.columns)
    write(ROWS)
    assert cli("update", "shop", tmp_path / "shop.parquet")["added"] == 80
    assert cli("retrain", job)["n_rows"] == len(ROWS)
    history = pl.col("^lines_.*$")
    assert_frame_equal(read().head(len(OLD)).select(history), first.select(history))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pl.col("customer") + 1000, "no event in"),
        (pl.col("time").alias("paid_at"), "It could be 'time', 'paid_at'"),
        (pl.col("time") + timedelta(1000), "no training row"),
    ],
)
def test_a_faulty_log_is_refused_with_the_names_of_both_files(cli, write, home, change, cause):
    events = write(LINES.with_columns(change), "lines")
    error = cli("run", write(OLD), *FLAGS, "--events", events, status=2)["error"]
    assert all(part in error for part in (cause, "shop.parquet", "lines.parquet")), error
    assert not list(home.glob("store/shop/v*"))


def test_a_time_that_cannot_be_read_is_named_with_its_log(cli, write):
    times = pl.col("time").cast(pl.String).replace(f"{LINES['time'][9]}.000000", "soon")
    events = write(LINES.with_columns(times), "lines")
    error = cli("run", write(OLD), *FLAGS, "--events", events, status=2)["error"]
    assert all(part in error for part in ("lines.parquet", "'time'", "'soon'"))


def test_an_empty_log_is_called_empty(cli, write):
    error = cli("run", write(OLD), *FLAGS, "--events", write(LINES.clear(), "lines"), status=2)
    assert "lines.parquet has no events" in error["error"]


@pytest.mark.parametrize(
    ("step", "settings", "cause"),
    [
        ({"columns": ["plan"], "functions": ["mean"]}, {}, "'plan' is a category"),
        ({"columns": ["y"]}, {"label_delay": None}, "Set label_delay"),
        ({"filter": {"y": True}}, {}, "would leak"),
        ({"table": "shop.parquet", "columns": ["y"]}, {}, "only by a step with no table"),
        ({}, {"time": None, "label_delay": None}, "give --time"),
        ({}, {"id": None}, "Give --id"),
        ({"lag": "-1"}, {}, "look ahead"),
        ({"windows": [7]}, {}, "durations such as 7d"),
        ({"functions": ["median"]}, {}, "'count'"),
        ({"table": "lines.parquet", "columns": ["amont"]}, {}, "amount"),
    ],
)
def test_settings_that_would_leak_or_cannot_work_are_refused(cli, tmp_path, step, settings, cause):
    job = write_job(tmp_path, [{"kind": "history", **step}], **settings)
    assert cause in cli("run", job, status=2)["error"]


def test_inspect_describes_a_log_and_writes_a_config_with_it(cli, write, tmp_path):
    LINES.filter(pl.col("customer") < 60).write_csv(events := tmp_path / "lines.csv")
    out = tmp_path / "job.yaml"
    (found,) = cli("inspect", write(OLD), *FLAGS, "--events", events, "--out", out)["history"]
    assert found["match_rate"] == pytest.approx(0.75, abs=0.03)
    assert found["row_times"][0] == "2024-01-01"
    assert found["event_times"][0] < "2024-01-01"
    assert "lines_amount_sum_28d" in found["candidates"]
    assert yaml.safe_load(out.read_text())["derive"] == [{"kind": "history", "table": str(events)}]
