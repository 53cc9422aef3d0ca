"""``prefect.yaml`` and ``mlflow/MLproject``, run by the real tools."""

import os
import shutil
import subprocess
import time

import pytest
import yaml
from mlflow import MlflowClient

from latentab import FeatureStore
from latentab.config import with_overrides
from support import QUICK, ROOT, running, table


@pytest.fixture
def config(tmp_path, write):
    settings = with_overrides(
        {"data": write(table()).name, "target": "y", "models": "lightgbm"}, QUICK
    )
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "job.yaml"


def call(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=600, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_worker_runs_the_scheduled_deployment(prefect_server, tmp_path, home, config):
    from prefect.client.orchestration import get_client

    environment = os.environ | {
        "LATENTAB_CONFIG": str(config),
        "LATENTAB_HOME": str(home),
        "LATENTAB_WORK_POOL": "tests",
    }
    shutil.copy(ROOT / "prefect.yaml", tmp_path)
    call("prefect", "work-pool", "create", "tests", "--type", "process")
    call("prefect", "--no-prompt", "deploy", "--all", cwd=tmp_path, env=environment)
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name("latentab-run/nightly")
        assert [entry.schedule.cron for entry in deployment.schedules] == ["0 2 * * *"]
        run = client.create_flow_run_from_deployment(deployment.id)
        with running(["prefect", "worker", "start", "--pool", "tests"], tmp_path / "worker.log"):
            deadline = time.monotonic() + 400
            while (
                not (state := client.read_flow_run(run.id).state).is_final()
                and time.monotonic() < deadline
            ):
                time.sleep(1)
        client.delete_deployment(deployment.id)
    assert state.is_completed(), (tmp_path / "worker.log").read_text()
    assert len(FeatureStore(home).read("shop").collect()) == 400


def test_mlflow_runs_the_project_and_its_run_is_the_parent(prefect_server, tmp_path, home, config):
    uri = f"sqlite:///{tmp_path}/own.db"
    command = ["mlflow", "run", str(ROOT / "mlflow"), "-e", "config", "--env-manager", "local"]
    parameters = ["-P", f"config={config}", "-P", f"home={home}"]
    call(*command, *parameters, cwd=tmp_path, env=os.environ | {"MLFLOW_TRACKING_URI": uri})
    [parent] = MlflowClient(uri).search_runs(["0"], "attributes.run_name = 'shop v1'")
    assert parent.info.status == "FINISHED"
    assert parent.data.tags["latentab.path"] == str(home / "store" / "shop" / "v0001" / "data")
    assert not (home / "mlflow.db").exists()
