"""What Prefect is shown of a run and of an update, and how often the steps load their inputs."""

import os

import pytest
import requests

from latentab.cli.servers import flush_prefect
from latentab.learned.model import FeatureModel
from latentab.readers.source import Source
from support import table, wait_for

pytestmark = pytest.mark.events


def last_graph(flow):
    """For each task of the flow's last run, the tasks whose results it was given."""
    flush_prefect()
    api = os.environ["PREFECT_API_URL"]
    query = {"flows": {"name": {"any_": [flow]}}, "sort": "START_TIME_DESC", "limit": 1}
    [run] = requests.post(f"{api}/flow_runs/filter", json=query, timeout=30).json()

    def complete():
        query = {"flow_runs": {"id": {"any_": [run["id"]]}}}
        tasks = requests.post(f"{api}/task_runs/filter", json=query, timeout=30).json()
        return any(task["name"].startswith("announce") for task in tasks) and tasks

    tasks = wait_for(complete)
    names = {task["id"]: task["name"].rpartition("-")[0] for task in tasks}
    return {
        names[task["id"]]: {names[i["id"]] for ids in task["task_inputs"].values() for i in ids}
        for task in tasks
    }


def test_prefect_draws_a_runs_data_flow_and_the_rows_are_read_once(cli, write, job_file, fail):
    write(table())
    taken, loaded = fail(Source, "take"), fail(FeatureModel, "load")
    cli("run", job_file())
    assert sum("x" in frame and "y" in frame for frame in taken) == 1
    assert len(loaded) <= 3  # for the steps, for MLflow and for the report
    graph = last_graph("latentab-run")
    assert graph["derive"] == {"take_snapshot"}
    assert graph["prepare"] - {"take_snapshot"} == {"derive", "split"}
    assert graph["train"] - {"take_snapshot"} == {"derive", "split", "pretrain", "embed"}
    assert {"stage", "track"} <= graph["publish"]


def test_an_update_is_a_flow_where_there_is_a_server_and_else_needs_none(
    shop, cli, write, monkeypatch
):
    cli("update", "shop", write(table(5, seed=1)))
    graph = last_graph("latentab-update")
    steps = ("read", "validate", "match", "embed", "monitor", "stage", "track", "publish")
    assert set(graph) == {*steps, "announce"}
    assert graph["embed"] == {"read", "match"}
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:9/api")
    result = cli("update", "shop", write(table(6, seed=2)))
    assert (result["added"], "goes ahead without it" in result["stderr"]) == (6, True)
