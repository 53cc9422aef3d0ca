"""A question over its life, and its backtest, through the commands."""

from datetime import datetime, timedelta
from pathlib import Path

import mlflow
import numpy as np
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from latentab import Embedder
from latentab.config import load_config
from latentab.tracking.backend import open_client, tracking_uri
from support import QUICK_FLAGS, learned, table

MONDAY, WEEK, KEY = datetime(2024, 1, 1), timedelta(7), ["customer", "time"]
ASKED = ("--name", "shop", "--id", "customer", "--time", "time", "--horizon", "7d")
CHURN = (*ASKED, "--label", "count(*) = 0", "--set", "history.max_columns=12")
COMPARED = ("--set", "promotion.compare=true", "--set", "promotion.tolerance=1")
SMALL = (*QUICK_FLAGS, "--models", "lightgbm")


def orders(weeks=16, n=120, seed=0):
    """Each customer has a rate of their own. Some only start in the course of the log."""
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(0, 1, n)
    who = rng.choice(n, int(rates.sum() * weeks), p=rates / rates.sum())
    days = rng.random(len(who)) * 7 * weeks
    events = {
        "customer": [f"C{each:03}" for each in who],
        "time": [MONDAY + timedelta(day) for day in days],
        "amount": rng.integers(1, 50, len(who)),
    }
    return pl.DataFrame(events).filter(days > 2 * (who - 70)).sort("time")


ORDERS = orders()


def until(weeks, log=ORDERS):
    return log.filter(pl.col("time") < MONDAY + weeks * WEEK)


def check(stored, log):
    """The labels, and who has a row, by a plain join."""
    dates = pl.datetime_range(MONDAY + WEEK, log["time"].max(), WEEK, eager=True).to_frame("date")
    time, date = pl.col("time"), pl.col("date")
    expected = (
        log.join(dates, how="cross")
        .group_by("customer", "date")
        .agg(
            is_active=time.is_between(date - 6 * WEEK, date, "left").any(),
            label=~time.is_between(date, date + WEEK, "left").any(),
        )
        .filter("is_active")
        .select(
            "customer", time=date, label=pl.when(date + WEEK <= log["time"].max()).then("label")
        )
    )
    assert_frame_equal(stored[expected.columns], expected, check_row_order=False)


def test_a_question_over_its_life(cli, write, read, home, tmp_path, monkeypatch):
    path = write(log := until(10.5), "orders")
    result = cli("run", path, *CHURN)
    assert "every 7d about each customer with an event in the last 42d" in result["stderr"]
    steps = [rung["columns"] for rung in result["ladder"]]
    assert steps == [
        "same as last time",
        "quick aggregates",
        "with history",
        "with learned columns",
    ]
    check(first := read(), log)
    test = first.filter(_split="test").drop_nulls("label")
    by_hand = roc_auc_score(test["label"], test["orders_same_as_last_time"])
    assert result["ladder"][0]["test"] == pytest.approx(by_hand)
    assert "kind of entity" in {each["column"] for each in cli("explain", "shop")["slices"]}
    assert cli("update", "shop", path)["skipped"]

    # Only the newest events are delivered. Two more windows close.
    log = until(12.5)
    result = cli("update", "shop", write(log.filter(pl.col("time") > MONDAY + 10 * WEEK), "new"))
    check(read(), log)
    assert result["performance"]["rows"] == read()["label"].count() - first["label"].count()

    # An event arrives late, for a customer who seemed to have left.
    quiet = first.filter("label").sort("time")[-1]
    late = quiet.select("customer", pl.col("time") + timedelta(1), amount=pl.lit(5, pl.Int64))
    write(log := pl.concat([log, late]), "orders")
    assert cli("update", "shop", path)["changed"] >= 1
    check(stored := read(), log)
    assert stored.join(quiet, on=KEY, how="semi")["label"].to_list() == [False]

    newest, out = stored.filter(pl.col("time") == pl.max("time")).sort(KEY), tmp_path / "out.csv"
    cli("embed", "shop", "--at", newest["time"][0], "--out", out)
    assert pl.read_csv(out)["customer"].equals(newest["customer"])
    np.testing.assert_allclose(learned(pl.read_csv(out)), learned(newest), atol=1e-4)
    again = Embedder.from_store("shop", home=home).transform(newest[KEY])
    np.testing.assert_allclose(again, learned(newest), atol=1e-4)
    cli("predict", "shop", "--at", newest["time"][0], "--out", out)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    served = mlflow.pyfunc.load_model("models:/shop@current").predict(newest[KEY].to_pandas())
    np.testing.assert_allclose(served["proba_true"], pl.read_csv(out)["proba_true"], atol=1e-5)
    now = ("predict", "shop", "--at", "now", "--out", out)
    assert "derive.orders.ended=true" in cli(*now, status=2)["error"]
    cli(*now, "--set", "derive.orders.ended=true")
    assert pl.read_csv(out)["proba_true"].std() > 0.05  # they do not all look lapsed

    leaver = newest["customer"][0]
    cli("delete", "shop", write(newest[:1, :1], "leaver"))
    log = pl.concat([until(14.5), late])
    april = write(log.filter(pl.col("time") > MONDAY + 12 * WEEK), "april")
    result = cli("retrain", april, *CHURN, *COMPARED)
    assert "compared_with" in result["promotion"]
    check(read(), log.filter(pl.col("customer") != leaver))
    assert read().columns == stored.columns

    # The rollback finds newer events in the log, which the next refresh turns into rows.
    write(log := pl.concat([until(15.5), late]), "april")
    cli("rollback", "shop")
    cli("update", "shop", april)
    check(read(), log.filter(pl.col("customer") != leaver))
    assert "needs its --label" in cli("retrain", path, *ASKED[:6], status=2)["error"]
    assert cli("verify", "shop")["problems"] == []


def test_a_config_with_other_tables_is_refreshed_and_then_asks_something_else(
    cli, write, read, job_file, home
):
    from latentab.flows import refresh_features

    log = ORDERS.with_row_index("order")
    write(until(10.5, log))
    write(until(12.5, orders(seed=1)).drop("amount"), "visits")
    write(ORDERS.select("customer").unique().with_columns(plan=pl.lit("pro")), "people")
    derive = [
        {"kind": "history", "table": "shop.parquet", "event_id": "order"},
        {"kind": "history", "table": "visits.parquet"},
        {"kind": "join", "table": "people.parquet", "key": "customer"},
    ]
    roles = {"id": "customer", "time": "time", "target": None, "horizon": "7d", "derive": derive}
    job = job_file(**roles, label="max(amount)", models="lightgbm", history__max_columns=12)
    result = cli("run", job)
    assert (result["metric"], read()["people_plan"].unique().to_list()) == ("rmse", ["pro"])
    assert "The score is for entities that had an event" in result["sentence"]

    # An order is corrected, and a customer's first order turns out to be someone else's.
    stored = read()
    row = stored.drop_nulls("label").sort("time")[-1]
    theirs = (pl.col("customer") == row["customer"][0]) & (pl.col("time") >= row["time"][0])
    order = log.filter(theirs)["order"][0]
    log = log.with_columns(amount=pl.when(pl.col("order") == order).then(99).otherwise("amount"))
    newcomer = stored.group_by("customer").agg(pl.min("time")).sort("time", "customer")[-1]
    is_wrong = (pl.col("customer") == newcomer["customer"][0]) & (
        pl.col("time") < newcomer["time"][0]
    )
    log = log.with_columns(customer=pl.when(is_wrong).then(pl.lit("C000")).otherwise("customer"))
    write(until(12.5, log))
    assert refresh_features(str(job), str(home))["added"] > 100
    assert read().join(row, on=KEY, how="semi")["label"].to_list() == [99]
    assert read().join(newcomer, on=KEY, how="semi")["label"].to_list() == [None]

    result = cli("retrain", job, "--label", "count(*)", *COMPARED)
    assert "answers another question" in result["promotion"]["reason"]
    assert (result["metric"], len(read().join(newcomer, on=KEY))) == ("rmse", 0)
    assert "different questions" in cli("rollback", "shop", "--encoder", status=2)["error"]


def test_inspect_recognises_a_log_and_writes_a_question_that_runs(cli, write, read, tmp_path):
    path, out = write(ORDERS), tmp_path / "job.yaml"
    found = cli("inspect", path, "--out", out)["question"]
    settings = {"id": "customer", "time": "time", "label": "count(*) = 0", "horizon": "7d"}
    assert yaml.safe_load(out.read_text()) == {"data": "shop.parquet", **settings}
    cli("run", out, "--models", "lightgbm")
    dates = read().group_by("time").agg(pl.len(), pl.mean("label")).sort("time")
    assert [(d["entities"], d["label_rate"]) for d in found["dates"]] == dates[:, 1:].rows()
    cli("inspect", out, "--set", "label_delay=30d", "--out", later := tmp_path / "later.yaml")
    assert load_config(later).label_delay == timedelta(30)
    snapshots = read().select(KEY).with_columns(x=pl.int_range(pl.len()))
    assert not cli("inspect", write(snapshots, "rows"), "--out", tmp_path / "b.yaml")["question"]


def test_a_backtest_knows_nothing_after_a_periods_start_and_is_shown_everywhere(
    cli, write, home, page
):
    result = cli("backtest", write(ORDERS), *CHURN, *SMALL, "--periods", 3)
    periods = result["periods"]
    assert [p["start"] for p in periods] == ["2024-03-25", "2024-04-01", "2024-04-08"]
    assert result["score"]["value"] == pytest.approx(np.mean([p["score"] for p in periods]))
    assert result["score"]["low"] < result["score"]["value"] < result["score"]["high"]
    assert not list(home.glob("store/*/v*"))
    series = open_client(home).get_metric_history(result["mlflow_run_id"], "period_auroc")
    assert [point.value for point in series] == [p["score"] for p in periods]
    page.goto(Path(result["report"]).as_uri())
    assert page.locator("#verdict").inner_text() == result["sentence"]
    assert page.locator("#periods tr").count() == 4
    assert page.evaluate("document.querySelector('img').naturalWidth") > 100

    # The first period is the last one of a shorter log, and Dask changes nothing either.
    shorter = cli("backtest", write(until(13.5)), *CHURN, *SMALL, "--periods", 2, "--dask", "local")
    assert shorter["periods"][-1] == pytest.approx(periods[0])
    assert (
        "room for 12 periods"
        in cli("backtest", write(ORDERS), *CHURN, "--periods", 13, status=2)["error"]
    )


def test_a_backtest_of_a_table_starts_from_each_ids_last_known_label(cli, write):
    rng, n = np.random.default_rng(0), 60
    day, who = np.divmod(np.arange(n * 8), n)
    rows = pl.DataFrame({"who": who, "day": day, "x": rng.normal(size=len(who))})
    rows = rows.with_columns(y=pl.col("who") + pl.col("day") * 1.0)
    roles = ("--target", "y", "--id", "who", "--time", "day", "--set", "label_delay=2")
    result = cli("backtest", write(rows), *roles, *SMALL, "--periods", 2)
    assert [(p["start"], p["rows"], p["baseline"]) for p in result["periods"]] == [
        (6, n, 2),
        (7, n, 2),
    ]
    assert result["verdict"] == "hurts"
    assert "needs --time" in cli("backtest", write(rows), *roles[:2], status=2)["error"]


def test_a_corrected_lookup_corrects_the_labels_of_every_date(cli, write, read, job_file):
    path = write(until(10.5).with_columns(item=pl.col("amount") % 2))
    write(pl.DataFrame({"item": [0, 1], "price": [1, 2]}), "items")
    lookup = {"table": "items.parquet", "key": "item", "covers": "all"}
    derive = [{"kind": "history", "table": "shop.parquet", "lookups": [lookup]}]
    roles = {"id": "customer", "time": "time", "target": None, "horizon": "7d", "derive": derive}
    cli(
        "run",
        job_file(**roles, label="sum(items_price)", models="lightgbm", history__max_columns=12),
    )
    before = read()["label"]
    write(pl.DataFrame({"item": [0, 1], "price": [10, 20]}), "items")
    cli("update", "shop", path)
    assert read()["label"].equals(10 * before)


def test_rows_may_be_given_after_an_option_though_they_are_optional(shop, cli, write, tmp_path):
    rows, out = write(table(7, seed=1)), tmp_path / "out.csv"
    assert cli("predict", "shop", "--out", out, rows)["n_rows"] == 7
    assert (
        "unexpected argument" in cli("predict", "shop", "--out", out, rows, rows, status=2)["error"]
    )
    assert "give a table of rows" in cli("predict", "shop", "--out", out, status=2)["error"]
