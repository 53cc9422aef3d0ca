"""The whole loop: from a database, on a schedule, to a table of scores and an endpoint."""

import os
import runpy
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import mlflow
import numpy as np
import polars as pl
import psutil
import pytest
import yaml
from polars.testing import assert_frame_equal
from prefect.client.orchestration import get_client
from sklearn.metrics import roc_auc_score

from latentab import FeatureStore
from latentab.config.loading import with_overrides
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.sent_scores import SentScores
from latentab.places.database import as_place
from latentab.readers.source import open_source
from latentab.tracking.backend import open_client, tracking_uri
from postgres import PASSWORD
from support import QUICK, ROOT, running, table, wait_for

EXAMPLE = ROOT / "examples" / "shop"
SHOP = runpy.run_path(str(EXAMPLE / "make_shop.py"))
START, WEEK = datetime(2024, 6, 5, 6, 30, tzinfo=UTC), timedelta(7)
ORDERED = pl.col("ordered_at")
SMALL = QUICK | {"models": "lightgbm", "history.max_columns": 10, "scoring.top": 40}


def job_for(database, folder, **settings):
    text = (
        (EXAMPLE / "shop.yaml")
        .read_text()
        .replace("postgresql://shop@127.0.0.1:5432/shop", database.url)
    )
    (job := folder / "job.yaml").write_text(
        yaml.safe_dump(with_overrides(yaml.safe_load(text), SMALL | settings))
    )
    return str(job)


def rows_in(place):
    return open_source(as_place(place)).read()


def kill_a_worker_while_it_writes(database, job, home, at, folder):
    variables = {"LATENTAB_CONFIG": job, "LATENTAB_HOME": str(home), "LATENTAB_WORK_POOL": "shop"}
    shutil.copy(ROOT / "prefect.yaml", folder)
    for words in ("work-pool create shop --type process", "--no-prompt deploy -n score"):
        command = ["prefect", *words.split()]
        subprocess.run(
            command, cwd=folder, env=os.environ | variables, check=True, capture_output=True
        )
    with get_client(sync_client=True) as client, database.connect() as other:
        deployment = client.read_deployment_by_name("latentab-score/score")
        client.delete_deployment_schedule(deployment.id, deployment.schedules[0].id)
        client.create_flow_run_from_deployment(deployment.id, parameters={"at": at})
        with other.cursor() as cursor:
            cursor.execute("BEGIN")
            cursor.execute("LOCK at_risk IN SHARE MODE")
            command, log = ["prefect", "worker", "start", "--pool", "shop"], folder / "worker.log"
            with running(command, log) as worker:
                waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
                wait_for(lambda: database.run(waiting), log.read_text, seconds=200)
                for process in (own := psutil.Process(worker.pid), *own.children(recursive=True)):
                    process.kill()
        client.delete_deployment(deployment.id)
    assert PASSWORD not in log.read_text()


def test_twelve_weeks_of_a_shop(postgres, cli, home, tmp_path, write, monkeypatch, page):
    from latentab.flows import score_entities

    log = SHOP["orders"](START + 12 * WEEK, n_customers=200, n_days=200)
    # One order in twenty reaches the database ten days late.
    is_late = pl.col("order_id") % 20 == 0
    log = log.with_columns(updated_at=ORDERED + pl.duration(days=is_late * 10))
    postgres.run(SHOP["TABLE"])
    postgres.add("orders", log.filter(pl.col("updated_at") < START - WEEK))
    job, out, sent = job_for(postgres, tmp_path), f"{postgres.url}#at_risk", {}
    cli("backtest", job, "--periods", 2)
    cli("run", job)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    monkeypatch.setenv("LATENTAB_FOLLOW", "current")
    endpoint, leaver = mlflow.pyfunc.load_model("models:/churn@current"), None
    for week in range(12):
        at = (now := START + week * WEEK).isoformat()
        postgres.add("orders", log.filter(pl.col("updated_at").is_between(now - WEEK, now, "left")))
        if week == 2:  # an old order is corrected
            fixed = f"amount = 500, updated_at = '{now - WEEK / 2}'"
            postgres.run(f"UPDATE orders SET {fixed} WHERE order_id = 701")
            log = log.with_columns(amount=pl.when(order_id=701).then(500).otherwise("amount"))
        if week == 4:
            cli("retrain", job)
        if week == 6:
            cli("rollback", "churn", "--encoder")
        if week == 8:
            leaver = sent[7]["customer"][0]
            cli("delete", "churn", postgres.add("leavers", sent[7][:1, :1]), "--purge")
        if week == 10:
            kill_a_worker_while_it_writes(postgres, job, home, at, tmp_path)
            assert_frame_equal(rows_in(out).sort("rank"), sent[9])
        result = score_entities(yaml.safe_load(Path(job).read_text()), str(home), at)
        sent[week] = scores = rows_in(out).sort("rank")

        # predict is given the whole log from a file, so it shares nothing of the cursor's path.
        whole = write(log.filter(pl.col("updated_at") < now), "orders")
        given = ("--set", f"derive.orders.table={whole}", "--set", "derive.orders.covers=all")
        cli(
            "predict",
            "churn",
            "--at",
            at,
            "--reasons",
            2,
            "--out",
            path := tmp_path / "p.parquet",
            *given,
        )
        expected = pl.read_parquet(path).sort("proba_true", descending=True, maintain_order=True)
        assert len(expected) == result["n_scored"]
        expected = expected[:40].drop("proba_false").rename({"proba_true": "score"})
        assert_frame_equal(scores[expected.columns], expected, check_dtypes=False)
        assert scores["rank"].to_list() == list(range(1, 41))
        current = cli("show", "churn")
        assert {*scores["version"]} == {current["version"]}
        assert leaver not in scores["customer"]
        served = endpoint.predict(scores[:5, :2].to_pandas())
        np.testing.assert_allclose(served["proba_true"], scores["score"][:5], atol=1e-6)

    feature_set = FeatureSet.existing(home, "churn")
    record = SentScores.of(feature_set)
    encoders = [feature_set.find(each.version).manifest.encoder_version for each in record.sendings]
    assert [own == 1 for own in encoders] == [True] * 4 + [False] * 2 + [True] * 6
    assert len(record.judged) == 9
    kept = record.sendings[7].rows(feature_set)
    orders = log.filter(
        ORDERED.is_between(START + 7 * WEEK, START + 9 * WEEK),
        pl.col("updated_at") < START + 10 * WEEK,
    )
    labels = ~kept["customer"].is_in(orders["customer"].implode())
    assert record.sendings[7].outcome.value == pytest.approx(roc_auc_score(labels, kept["_score"]))
    assert record.sendings[7].outcome.among_top == pytest.approx(
        labels.filter(kept["_rank"] <= 40).mean()
    )
    client = open_client(home)
    [run] = client.search_runs(
        [client.get_experiment_by_name("churn").experiment_id], "tags.`latentab.scores` = 'churn'"
    )
    series = sorted(
        client.get_metric_history(run.info.run_id, "period_auroc"), key=lambda m: m.timestamp
    )
    assert [*{m.step: m.value for m in series}.values()] == [s.outcome.value for s in record.judged]
    page.goto(f"file://{cli('report', 'churn')['path']}")
    assert page.locator("#sent tr").count() == 1 + 9
    assert f"{run.data.metrics['backtest_auroc']:.4f}"[:4] in page.locator("#expected").inner_text()

    for path in (home / "store").rglob("*.parquet"):
        assert leaver not in pl.read_parquet(path).write_json(), path
    with get_client(sync_client=True) as prefect:
        assert PASSWORD not in repr([prefect.read_flow_runs(), prefect.read_logs()])
    assert not [p for p in home.rglob("*") if p.is_file() and PASSWORD.encode() in p.read_bytes()]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_nothing_is_sent_from_a_silent_or_blocked_log(database, cli, home, tmp_path):
    from latentab.flows import score_entities

    log, now = SHOP["orders"](datetime.now(UTC), n_customers=150, n_days=150), datetime.now(UTC)
    database.add("orders", log.filter(now - 2 * WEEK > ORDERED))
    job, out = job_for(database, tmp_path), f"{database.url}#at_risk"
    first = cli("score", job, "--at", now - 2 * WEEK)  # it trains, since there is no version yet
    assert (first["version"], first["n_rows"]) == (1, 40)
    before = rows_in(out)
    assert cli("score", job, "--at", now - 2 * WEEK)["version"] == 1
    state = score_entities(job, str(home), return_state=True)
    assert (state.is_failed(), state.name) == (True, "Silent")
    database.add("orders", log.filter(now - 2 * WEEK <= ORDERED))
    strict = job_for(database, tmp_path, **{"monitor.block.embedding_drift": 0})
    state = score_entities(strict, str(home), return_state=True)
    assert (state.is_failed(), state.name) == (True, "Blocked")
    assert_frame_equal(rows_in(out), before)
    assert len(SentScores.of(FeatureSet.existing(home, "churn")).sendings) == 1
    assert score_entities(job_for(database, tmp_path), str(home))["version"] == 2
    assert "no forecast" in cli("score", job, "--at", now - 5 * WEEK, status=2)["error"]
    assert abs(rows_in(out)["ordered_at"][0] - datetime.now(UTC)) < timedelta(minutes=5)


def test_a_table_in_a_database_gives_the_features_of_the_same_table_in_parquet(
    database, cli, write, home, job_file, tmp_path
):
    from latentab.flows import score_entities

    rows = table(600).with_columns(pl.col("x").cast(pl.Decimal(8, 3)), changed=pl.col("id") * 100)
    unanswered = rows.with_columns(y=pl.when(pl.col("id") < 500).then("y"))
    place, roles = (
        database.add("shop", unanswered),
        ("--target", "y", "--id", "id", "--ignore", "changed"),
    )
    if database.engine == "postgresql":
        database.run("ALTER TABLE shop ADD PRIMARY KEY (id)", "UPDATE shop SET y = y WHERE id < 9")
    cli("run", write(unanswered), "--name", "file", *roles)
    data = as_place({"url": place, "cursor": "changed", "overlap": 150})
    assert cli("run", data, *roles)["name"] == "shop"
    ours, theirs = (
        FeatureStore(home).read(n).select("id", "^(emb|score)_.*$").collect()
        for n in ("shop", "file")
    )
    assert_frame_equal(ours, theirs, check_row_order=False)
    for command in ("embed", "predict"):
        cli(command, "shop", place, "--out", out := f"{database.url}#{command}")
        cli(command, "shop", place, "--out", path := tmp_path / "out.parquet")
        assert_frame_equal(rows_in(out), pl.read_parquet(path), check_dtypes=False)

    # Without a question, the rows that await their labels are scored, and judged when those come.
    job = str(job_file(data=data, ignore="changed", scoring__out="scores.csv"))
    assert score_entities(job, str(home))["n_rows"] == 100
    scores = pl.read_csv(tmp_path / "scores.csv").join(rows, on="id")
    assert scores.columns[:6] == ["id", "score", "rank", "prediction", "scored_at", "version"]
    database.add("shop", rows[:3].with_columns(pl.col("id") + 600, pl.col("changed") + 60_000))
    result = cli("update", "shop", data)
    assert (result["added"], result["unchanged"]) == (3, 2)
    cli("update", "shop", database.add("labels", rows[500:]["id", "y"]))
    [judged] = SentScores.of(FeatureSet.existing(home, "shop")).judged
    assert judged.outcome.value == pytest.approx(
        roc_auc_score(scores["y"] == "yes", scores["score"])
    )
    newest = rows[:3].with_columns(pl.col("id") + 700, pl.col("changed") + 70_000)
    database.add("shop", newest.with_columns(y=pl.lit(None, pl.String)))
    cli("update", "shop", data)
    database.run("DELETE FROM shop WHERE id = 701")
    score_entities(job, str(home))
    assert {*pl.read_csv(tmp_path / "scores.csv")["id"]} & {700, 701, 702} == {700, 702}
