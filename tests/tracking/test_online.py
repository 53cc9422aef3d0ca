"""The MLflow model, asked about one entity at a time."""

import json
import os
import threading
from datetime import UTC, datetime, timedelta

import mlflow
import numpy as np
import pandas as pd
import polars as pl
import pytest
import requests

from latentab.base.errors import InputError
from latentab.tracking.backend import tracking_uri
from support import free_port, running, table

NOW = datetime.now(UTC).replace(tzinfo=None)
CUT, TIME = NOW - timedelta(days=2), pl.col("time")


def orders(n=4000):
    rng = np.random.default_rng(0)
    rows = {
        "order": range(n),
        "customer": [f"C{each:03}" for each in (150 * rng.random(n) ** 2).astype(int)],
        "time": [NOW - timedelta(each) for each in rng.random(n) * 100],
        "amount": rng.integers(1, 50, n),
        "item": rng.choice(["a", "b", "c"], n),
    }
    return pl.DataFrame(rows).sort("time")


@pytest.fixture
def load(home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    return lambda: mlflow.pyfunc.load_model("models:/shop@current")


def as_json(events):
    return json.loads(events.write_json())


@pytest.mark.parametrize("event_id", ["order", None])
def test_an_id_and_its_newest_events_give_what_predict_gives_on_the_whole_log(
    cli, write, job_file, load, tmp_path, event_id
):
    log = orders()
    log = pl.concat([log, log[-1].with_columns(order=pl.lit(-1, pl.Int64))])  # bought twice
    write(log.filter(TIME < CUT))
    write(pl.DataFrame({"item": ["a", "b", "c"], "price": [1, 2, 3]}), "items")
    step = {"kind": "history", "table": "shop.parquet", "event_id": event_id, "windows": "7d"}
    step |= {
        "lookups": [{"table": "items.parquet", "key": "item"}],
        "columns": "amount,item,items_price",
    }
    step |= {"functions": "count,sum,recency,linked"}
    asked = {"target": None, "id": "customer", "time": "time", "label": "sum(amount)"}
    cli("run", job_file(**asked, horizon="7d", derive=[step]))
    model = load()

    def predicted(who, events, at=NOW):
        given = ("--set", f"derive.shop.table={write(events, 'all')}", "--at", at)
        cli(
            "embed",
            "shop",
            write(pl.DataFrame({"customer": [who]}), "ids"),
            "--out",
            out := tmp_path / "o.parquet",
            *given,
        )
        return pl.read_parquet(out).select("^emb_.*$").to_numpy()

    manifest = json.loads(
        next((tmp_path / "a home").rglob("store/shop/v0001/manifest.json")).read_text()
    )
    encoder, stored = (
        mlflow.pyfunc.load_model(manifest["mlflow"]["models"]["encoder"]),
        log.filter(TIME < CUT),
    )

    def served(who, events=None):
        row = {"customer": who, "time": NOW.isoformat(), "_events": events and {"shop": events}}
        return encoder.predict(pd.DataFrame([row])).filter(like="emb_").to_numpy()

    for who in (log["customer"][-1], "C000"):
        theirs = log.filter(CUT - timedelta(days=5) < TIME, customer=who)  # the store has some
        expected = predicted(who, pl.concat([stored, theirs.filter(TIME >= CUT)]))
        np.testing.assert_allclose(
            served(who, as_json(theirs.drop("customer"))), expected, atol=1e-5
        )
        assert np.abs(served(who) - expected).max() > 1e-3
        np.testing.assert_allclose(served(who), predicted(who, stored), atol=1e-5)
    np.testing.assert_allclose(served("nobody"), predicted("nobody", stored), atol=1e-5)
    first = log[-1].with_columns(customer=pl.lit("new"))
    expected = predicted("new", pl.concat([stored, first]))
    np.testing.assert_allclose(served("new", as_json(first)), expected, atol=1e-5)
    if event_id:
        last = stored.filter(customer="C000")[-1].with_columns(pl.col("amount") + 500)
        expected = predicted("C000", stored.update(last, on="order"))
        np.testing.assert_allclose(served("C000", as_json(last)), expected, atol=1e-5)

    for events, words in (
        ({"shops": []}, "Did you mean 'shop'"),
        ({"shop": [{"time": str(NOW), "ammount": 1, "item": "a"}]}, "lack 'amount'"),
        ({"shop": [{"time": "soon", "amount": 1, "item": "a"}]}, "_events.shop.*soon"),
        ({"shop": as_json(first)}, "not this row's entity"),
        ({"shop": [1]}, "list of events"),
        ([], "must map"),
    ):
        with pytest.raises(InputError, match=words):
            model.predict(pd.DataFrame([{"customer": "C000", "_events": events}]))

    for row, words in (
        ({"customer_id": "C000"}, "no column 'customer'"),
        ({"customer": None}, "no value in 'customer'"),
        ({"customer": "C000", "events": {"shop": []}}, "'_events'"),
    ):
        with pytest.raises(InputError, match=words):
            model.predict(pd.DataFrame([row]))

    def just_ordered(seconds_ahead, *others):
        time = datetime.now(UTC).replace(tzinfo=None) + timedelta(seconds=seconds_ahead)
        events = {"shop": [{"time": str(time), "amount": 40, "item": "a"}]}
        rows = pd.DataFrame([{"customer": "C149", "_events": events}, *others])
        return encoder.predict(rows).filter(like="emb_").to_numpy()[0]

    assert np.abs(just_ordered(0) - served("C149")[0]).max() > 0.02
    np.testing.assert_allclose(just_ordered(2), just_ordered(0), atol=0.01)
    dated = {"customer": "C000", "time": str(CUT)}
    np.testing.assert_allclose(just_ordered(2, dated), just_ordered(0), atol=0.01)
    with pytest.raises(InputError, match="60 minutes in the future"):
        just_ordered(3600)

    # With only an id it is scored now, and after a refresh from the newer events.
    cli("update", "shop", write(log))
    cli("predict", "shop", "--out", out := tmp_path / "now.parquet")
    some = pl.read_parquet(out)[:20]
    found = model.predict(some[:, :1].to_pandas())["prediction"]
    assert np.isclose(found, some["prediction"], rtol=1e-3).mean() > 0.8  # seconds have passed


def test_a_bare_id_gets_its_stored_row(cli, write, load):
    rows = table()
    cli("run", write(rows), "--target", "y", "--id", "id")
    model = load()
    cli("update", "shop", write(rows := rows.with_columns(pl.col("x") + (pl.col("id") == 7))))
    expected = model.predict(rows[5:9].to_pandas())
    pd.testing.assert_frame_equal(
        model.predict(pd.DataFrame({"id": ["5", "6", "7", "8"]})), expected
    )
    assert 0 < model.predict({"id": -1})["proba_yes"][0] < 1
    with pytest.raises(InputError, match="no column 'city'"):
        model.predict(rows.drop("city").to_pandas())


def test_a_server_follows_a_retrain_and_a_rollback_and_fails_no_request(cli, write, home, tmp_path):
    asked = ("--name", "shop", "--id", "customer", "--time", "time", "--label", "count(*) = 0")
    asked += ("--horizon", "7d", "--set", "history.max_columns=8")
    cli("run", path := write(orders().filter(TIME < CUT)), *asked)
    url, ids = (
        f"http://127.0.0.1:{(port := free_port())}",
        write(pl.DataFrame({"customer": ["C090"]}), "ids"),
    )
    command = ["mlflow", "models", "serve", "-m", "models:/shop@current", "--env-manager", "local"]
    variables = os.environ | {
        "MLFLOW_TRACKING_URI": tracking_uri(home),
        "LATENTAB_FOLLOW": "current",
    }
    statuses, done = [], threading.Event()

    def ask(**row):
        body = {"dataframe_records": [{"customer": "C090", **row}]}
        return requests.post(f"{url}/invocations", json=body, timeout=60)

    def keep_asking():
        while not done.wait(0.1):
            statuses.append(ask().status_code)

    def agrees():
        cli("predict", "shop", ids, "--at", NOW, "--out", out := tmp_path / "out.parquet")
        found = ask(time=str(NOW)).json()["predictions"][0]["proba_true"]
        assert found == pytest.approx(pl.read_parquet(out)["proba_true"][0], abs=1e-6)
        return found

    with running([*command, "--port", str(port)], tmp_path / "log", f"{url}/ping", env=variables):
        (client := threading.Thread(target=keep_asking)).start()
        try:
            first = agrees()
            cli("retrain", path, *asked, "--seed", 1, "--set", "history.max_columns=12")
            assert agrees() != first
            cli("rollback", "shop")
            assert agrees() == first
            cli("update", "shop", write(orders()))
            cli("gc", "shop", "--keep", 1)
            agrees()
        finally:
            done.set()
            client.join()
        refused = ask(_events={"orders": []})
        assert (refused.status_code, "names no log" in refused.json()["message"]) == (400, True)
        event = {"time": str(NOW), "amount": 1, "item": "a", "order": 1}
        row = {"customer": "C090", "_events": {"shop": [event]}}
        for body in ({"inputs": row}, {"inputs": [row]}, {"instances": [row]}):
            answer = requests.post(f"{url}/invocations", json=body, timeout=60)
            assert answer.status_code == 200, answer.text
    assert set(statuses) == {200}
