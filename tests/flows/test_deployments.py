"""``prefect.yaml`` and ``mlflow/MLproject``, run by the real tools."""

import json
import os
import shutil
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
import yaml
from mlflow import MlflowClient
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.sorting import ArtifactSort
from prefect.states import Scheduled

from support import ROOT, free_port, running, table, wait_for


def call(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=600, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def client(prefect_server):
    with get_client(sync_client=True) as opened:
        yield opened


def test_a_worker_catches_up_once_and_drift_starts_the_retrain(
    client, shop, tmp_path, home, read, write, job_file
):
    write(table(200, seed=1).with_columns(pl.col("x") + 3))
    environment = os.environ | {
        "LATENTAB_CONFIG": str(job_file(monitor__retrain__input_drift=0.5)),
        "LATENTAB_HOME": str(home),
        "LATENTAB_WORK_POOL": "tests",
    }
    shutil.copy(ROOT / "prefect.yaml", tmp_path)
    call("prefect", "work-pool", "create", "tests", "--type", "process")
    call("prefect", "--no-prompt", "deploy", "--all", cwd=tmp_path, env=environment)
    refresh, retrain = (
        client.read_deployment_by_name(f"latentab-{name}/{name}") for name in ("refresh", "retrain")
    )
    assert [d.schedules[0].schedule.cron for d in (refresh, retrain)] == [
        "*/15 * * * *",
        "0 2 * * 0",
    ]
    for deployment in (refresh, retrain):
        client.delete_deployment_schedule(deployment.id, deployment.schedules[0].id)
    # What an hour without a worker leaves behind.
    for minutes in (15, 30, 45, 60):
        due = Scheduled(scheduled_time=datetime.now(UTC) - timedelta(minutes=minutes))
        client.create_flow_run_from_deployment(refresh.id, state=due)

    def ended(deployment):
        runs = client.read_flow_runs(
            deployment_filter=DeploymentFilter(id={"any_": [deployment.id]})
        )
        return sorted(run.state.name for run in runs if run.state.is_final())

    log = tmp_path / "worker.log"
    with running(["prefect", "worker", "start", "--pool", "tests"], log):
        assert wait_for(lambda: ended(retrain), log.read_text) == ["Completed"]
    assert ended(refresh) == ["Cancelled"] * 3 + ["Completed"]
    assert (len(read(2)), len(read(3))) == (600, 600)
    artifacts = client.read_artifacts(sort=ArtifactSort.CREATED_DESC)
    tables = {a.key: json.loads(a.data) for a in reversed(artifacts) if a.type == "table"}
    assert {"shop-scores", "shop-validation", "shop-monitor"} <= set(tables)
    assert sum(row["champion"] for row in tables["shop-scores"]) == 1


def test_the_example_automation_fires_on_a_blocked_refresh(client, shop, home, write, job_file):
    from prefect.events.schemas.automations import AutomationCore

    from latentab.flows import refresh_features

    example = yaml.safe_load((ROOT / "examples" / "alerts" / "automation.yaml").read_text())
    automation = client.create_automation(AutomationCore(**example))
    write(table(200, seed=1).with_columns(pl.col("x") + 3))
    refresh_features(str(job_file(monitor__block__input_drift=0.5)), str(home), return_state=True)
    wanted = {"filter": {"event": {"name": ["prefect.automation.triggered"]}}}
    [event] = wait_for(
        lambda: client.request("POST", "/events/filter", json=wanted).json()["events"], seconds=120
    )
    assert event["payload"]["triggering_event"]["event"] == "prefect.flow-run.Blocked"
    client.delete_automation(automation)


def test_serve_publishes_on_its_schedule_with_nothing_else_started(
    shop, tmp_path, home, read, write, job_file
):
    write(table(20, seed=1))
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
    command = ["latentab", "serve", job_file(), "--cron", "* * * * *", "--home", home]
    log, report = tmp_path / "serve.log", home / "store" / "shop" / "reports" / "v0002.html"
    with running([*command, "--port", str(free_port())], log, env=environment) as server:
        wait_for(lambda: report.exists() or server.poll() is not None, log.read_text)
        assert len(read()) == 420, log.read_text()
        server.send_signal(signal.SIGINT)
        assert server.wait(120) == 0, log.read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--cron", "hourly"], "not a schedule"),
        (["--cron", "0 * * * *", "--timezone", "Oslo"], "not a zone"),
    ],
)
def test_a_bad_schedule_is_refused(cli, job_file, options, words):
    assert words in cli("serve", job_file(), *options, status=2)["error"]


def test_mlflow_runs_the_project_and_its_run_is_the_parent(
    prefect_server, tmp_path, home, write, job_file
):
    write(table())
    config = job_file()
    uri = f"sqlite:///{tmp_path}/own.db"
    command = ["mlflow", "run", str(ROOT / "mlflow"), "-e", "config", "--env-manager", "local"]
    parameters = ["-P", f"config={config}", "-P", f"home={home}"]
    call(*command, *parameters, cwd=tmp_path, env=os.environ | {"MLFLOW_TRACKING_URI": uri})
    [parent] = MlflowClient(uri).search_runs(["0"], "attributes.run_name = 'shop v1'")
    assert parent.info.status == "FINISHED"
    assert parent.data.tags["latentab.path"] == str(home / "store" / "shop" / "v0001" / "data")
    assert not (home / "mlflow.db").exists()
