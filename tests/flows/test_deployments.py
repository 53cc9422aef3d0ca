"""``serve``, ``prefect.yaml``, the example alerts and ``MLproject``, run by the real tools."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl
import pytest
import yaml
from filelock import FileLock
from mlflow import MlflowClient
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.sorting import ArtifactSort
from prefect.events import emit_event
from prefect.events.related import tags_as_related_resources
from prefect.events.schemas.automations import AutomationCore
from prefect.states import Cancelled, Completed, Pending, Running, Scheduled

from latentab.flows.recovery import AUTOMATION, crash_silent_runs
from support import IS_SLOW, ROOT, free_port, running, table, wait_for

pytestmark = pytest.mark.events


def call(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=600, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def client(prefect_server):
    with get_client(sync_client=True) as opened:
        yield opened


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def runs_of(client, deployment):
    return client.read_flow_runs(deployment_filter=DeploymentFilter(id={"any_": [deployment.id]}))


def run_through(client, deployment_id, *states):
    """Return a new run that has gone through these states, with no process behind it."""
    run = client.create_flow_run_from_deployment(deployment_id, state=Scheduled())
    for state in states:
        client.set_flow_run_state(run.id, state)
    return client.read_flow_run(run.id)


def assert_a_killed_run_stops_blocking_its_deployment(client, deployment):
    [automation] = client.read_automations_by_name(AUTOMATION)
    assert automation.trigger.within == timedelta(minutes=5)
    assert crash_silent_runs("latentab", 10) == {"automation_id": str(automation.id)}
    killed = run_through(client, deployment.id, Pending(), Running())
    assert run_through(client, deployment.id, Pending()).state.is_cancelled()
    emit_event(
        "prefect.flow-run.heartbeat",
        {"prefect.resource.id": f"prefect.flow-run.{killed.id}"},
        related=tags_as_related_resources(killed.tags),
    )
    before = client.request("GET", f"/automations/{automation.id}").json()
    crash_silent_runs("latentab", 10)  # deploying again must not make the server forget the run
    assert client.request("GET", f"/automations/{automation.id}").json() == before
    wait_for(lambda: client.read_flow_run(killed.id).state.is_crashed(), seconds=120)
    client.delete_automation(automation.id)


def test_a_worker_recovers_from_a_killed_run_catches_up_once_and_retrains_on_drift(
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
    assert_a_killed_run_stops_blocking_its_deployment(client, refresh)
    # What an hour without a worker leaves behind.
    for minutes in (15, 30, 45, 60):
        due = Scheduled(scheduled_time=datetime.now(UTC) - timedelta(minutes=minutes))
        client.create_flow_run_from_deployment(refresh.id, state=due)

    def ended(deployment):
        runs = runs_of(client, deployment)
        return sorted(run.state.name for run in runs if run.state.is_final())

    log = tmp_path / "worker.log"
    with running(["prefect", "worker", "start", "--pool", "tests"], log):
        assert wait_for(lambda: ended(retrain), log.read_text) == ["Completed"]
    assert ended(refresh) == ["Cancelled"] * (1 + 3) + ["Completed", "Crashed"]
    assert (len(read(2)), len(read(3))) == (600, 600)
    artifacts = client.read_artifacts(sort=ArtifactSort.CREATED_DESC)
    tables = {a.key: json.loads(a.data) for a in reversed(artifacts) if a.type == "table"}
    assert {"shop-scores", "shop-validation", "shop-monitor"} <= set(tables)
    assert sum(row["champion"] for row in tables["shop-scores"]) == 1


def test_a_retrain_outlives_a_restart_of_the_server_and_has_no_rival(
    shop, tmp_path, home, read, write, job_file
):
    write(table(20, seed=1))
    url = f"http://127.0.0.1:{(port := free_port())}/api"
    environment = os.environ | {"PREFECT_API_URL": url, "PREFECT_HOME": str(tmp_path / "prefect")}
    server = ["prefect", "server", "start", "--no-ui", "--host", "127.0.0.1", "--port", str(port)]
    starting = partial(running, server, tmp_path / "log", f"{url}/health", env=environment)
    serve = ["latentab", "serve", job_file(), "--home", home, "--score-cron", "0 0 1 1 *"]
    job_file(scoring__out=str(tmp_path / "scores.csv"))
    (home / "work").mkdir()
    turn, log = FileLock(home / "work" / "shop.turn"), tmp_path / "serve.log"
    with SyncPrefectClient(url) as own, ExitStack() as stack, ExitStack() as first:
        first.enter_context(starting())
        serving = stack.enter_context(running(serve, log, env=environment))
        wait_for(lambda: len(own.read_deployments()) == 3, log.read_text)
        retrain = own.read_deployment_by_name("latentab-retrain/shop")
        with turn:  # which keeps the retrain under way
            runs = [run_through(own, retrain.id).id for _ in range(2)]

            def states():
                return sorted((own.read_flow_run(run).state for run in runs), key=lambda s: s.name)

            wait_for(lambda: [s.name for s in states()] == ["Cancelled", "Running"], log.read_text)
            assert states()[1].state_details.deployment_concurrency_lease_id is None
            first.close()
            stack.enter_context(starting())
            time.sleep(240 * IS_SLOW)  # a lease would be renewed after 225 seconds
        wait_for(lambda: states()[1].is_final(), log.read_text)
        assert [s.name for s in states()] == ["Cancelled", "Completed"], log.read_text()
        serving.terminate()
        assert serving.wait(60) == 0
    assert len(read()) == 420


@pytest.fixture
def alert(client):
    """Creates an example automation, and returns a function that lists what has made it fire."""
    created = []

    def create(file, **trigger):
        example = yaml.safe_load((ROOT / "examples" / "alerts" / file).read_text())
        example["trigger"] |= trigger
        created.append(automation := client.create_automation(AutomationCore(**example)))
        wanted = {
            "event": {"name": ["prefect.automation.triggered"]},
            "resource": {"id": [f"prefect.automation.{automation}"]},
        }
        return lambda: client.request("POST", "/events/filter", json={"filter": wanted}).json()[
            "events"
        ]

    yield create
    for automation in created:
        client.delete_automation(automation)


@pytest.fixture
def refresh_id(client, request):
    """The id of a deployment of the refresh flow that no worker serves."""
    return client.create_deployment(
        client.create_flow_from_name("latentab-refresh"), request.node.name
    )


def causes(firings):
    events = [firing["payload"]["triggering_event"] for firing in firings]
    return [event and event["event"].removeprefix("prefect.flow-run.") for event in events]


def test_the_example_alert_fires_on_a_blocked_and_on_a_cancelled_refresh(
    client, alert, refresh_id, shop, home, write, job_file
):
    from latentab.flows import refresh_features

    firings = alert("automation.yaml")
    write(table(200, seed=1).with_columns(pl.col("x") + 3))
    refresh_features(str(job_file(monitor__block__input_drift=0.5)), str(home), return_state=True)
    run_through(client, refresh_id, Pending(), Running(), Completed(name="Unchanged"))
    run_through(client, refresh_id, Cancelled())
    wait_for(lambda: len(firings()) >= 2, seconds=120)
    assert sorted(causes(firings())) == ["Blocked", "Cancelled"]


def test_the_example_alert_fires_when_no_refresh_has_succeeded_for_a_while(
    client, alert, refresh_id
):
    firings = alert("no-refresh.yaml", within=10)  # the shortest wait that Prefect allows
    last = run_through(client, refresh_id, Pending(), Running(), Completed(name="Unchanged"))

    def fired_although_runs_keep_coming():
        run_through(client, refresh_id, Cancelled())
        return [firing for firing in firings() if causes([firing]) == ["Unchanged"]]

    [firing] = wait_for(fired_although_runs_keep_coming, seconds=120)
    waited = datetime.fromisoformat(firing["occurred"]) - last.state.timestamp
    assert waited >= timedelta(seconds=10)


def test_serve_publishes_on_its_schedule_after_it_was_killed_during_a_refresh(
    cli, shop, tmp_path, home, read, write, job_file
):
    write(table(20, seed=1))
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
    url = f"http://127.0.0.1:{(port := free_port())}/api"
    command = ["latentab", "serve", job_file(), "--home", home, "--port", str(port), "--cron"]
    log, report = tmp_path / "serve.log", home / "store" / "shop" / "reports" / "v0002.html"
    options = {"url": f"{url}/health", "env": environment, "start_new_session": True}

    with running([*command, "0 0 1 1 *"], log, **options) as server, SyncPrefectClient(url) as own:
        wait_for(lambda: len(own.read_deployments()) == 2, log.read_text)
        killed = run_through(own, own.read_deployment_by_name("latentab-refresh/shop").id)
        wait_for(lambda: own.read_flow_run(killed.id).state.is_running(), log.read_text)
        os.killpg(server.pid, signal.SIGKILL)
    wait_for(lambda: not is_listening(port), seconds=60)
    assert len(read()) == 400

    with running([*command, "* * * * *"], log, **options) as server, SyncPrefectClient(url) as own:
        refused = cli("serve", job_file(), "--cron", "* * * * *", status=2)
        assert "is already serving shop" in refused["error"]
        wait_for(lambda: report.exists() or server.poll() is not None, log.read_text)
        assert len(read()) == 420, log.read_text()
        runs = runs_of(own, own.read_deployment_by_name("latentab-refresh/shop"))
        assert [run.id for run in runs if run.state.is_crashed()] == [killed.id]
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
