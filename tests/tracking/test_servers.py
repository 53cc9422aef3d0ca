"""MLflow's own servers, on loopback."""

import json
import os
import subprocess
import venv
from functools import partial
from importlib import metadata
from itertools import product

import mlflow
import polars as pl
import pytest
import requests
from packaging.requirements import Requirement
from polars.testing import assert_frame_equal

from latentab.tracking.backend import tracking_uri, ui_command
from support import free_port, running, table


def host_with_only(requirements, folder):
    """Return the Python of an environment that links to those packages and what they need."""
    venv.create(folder, symlinks=True)
    site, seen = next(folder.glob("lib/*/site-packages")), set()
    waiting = [(Requirement(line), "") for line in requirements]
    while waiting:
        wanted, extra = waiting.pop()
        is_for_here = not wanted.marker or wanted.marker.evaluate({"extra": extra})
        if is_for_here and (key := (wanted.name, *wanted.extras)) not in seen:
            seen.add(key)
            package = metadata.distribution(wanted.name)
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(package.locate_file(top))
            needs = map(Requirement, package.requires or ())
            waiting += product(needs, wanted.extras or [""])
    (folder / "bin" / "uvicorn").write_text('#!/bin/sh\nexec python -m uvicorn "$@"\n')
    (folder / "bin" / "uvicorn").chmod(0o755)
    return folder / "bin" / "python"


def test_a_host_without_latentab_serves_the_champion_as_predict_does(
    cli, published, write, tmp_path
):
    rows = table(40, seed=1).drop("y").with_columns(pl.col("city").replace("Oslo", "Rome"))
    cli("predict", "shop", write(rows), "--out", tmp_path / "out.parquet", home=published)
    uri, model = tracking_uri(published), tmp_path / "model"
    download = ["mlflow", "artifacts", "download", "-u", "models:/shop@current", "-d", model]
    subprocess.run(download, env=os.environ | {"MLFLOW_TRACKING_URI": uri}, check=True)
    python = host_with_only(
        (model / "requirements.txt").read_text().splitlines(), tmp_path / "host"
    )
    environment = os.environ | {"PATH": f"{python.parent}:{os.defpath}", "PYTHONPATH": ""}
    for absent in ("latentab", "prefect", "great_expectations"):
        tried = subprocess.run([python, "-c", f"import {absent}"], env=environment, cwd=tmp_path)
        assert tried.returncode

    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [python, "-m", "mlflow", "models", "serve", "-m", model, "--env-manager", "local"]
    post = partial(requests.post, f"{url}/invocations", timeout=60)
    records = json.loads(rows.write_json())
    nothing = dict.fromkeys(records[0])
    with running(
        [*command, "-p", str(port)], tmp_path / "log", f"{url}/ping", env=environment, cwd=tmp_path
    ):
        answers = [
            post(json={"dataframe_records": sent}).json()
            for sent in (records, [nothing], [nothing, *records])
        ]
        from_csv = post(data=rows.write_csv().encode(), headers={"Content-Type": "text/csv"}).json()
    expected = pl.read_parquet(tmp_path / "out.parquet").drop("id")
    for answer in (answers[0], from_csv):
        assert_frame_equal(pl.DataFrame(answer["predictions"]), expected, abs_tol=1e-6)
    assert_frame_equal(*(pl.DataFrame(a["predictions"][:1]) for a in answers[1:]), abs_tol=1e-6)


def assert_the_ui_leads_to_the_gains(page, url, result):
    gains = sorted((score["gain_over_raw"] for score in result["scores"]), reverse=True)
    page.set_default_timeout(120_000)
    page.set_viewport_size({"width": 1900, "height": 1100})
    page.goto(f"{url}/#/experiments/1")
    page.get_by_text(f"Current: v1 · {result['verdict']}").wait_for()
    page.goto(f"{url}/{page.get_by_role('link', name='Compare models').get_attribute('href')}")
    for row, gain in enumerate(gains):
        shown = page.inner_text(f".ag-row[row-index='{row}'] [col-id='metrics.`gain_over_raw`']")
        assert float(shown.rstrip(".")) == pytest.approx(gain, abs=1e-4)


def test_an_external_server_gets_the_runs_and_its_absence_stops_the_run_early(
    cli, home, write, job_file, tmp_path, monkeypatch, request
):
    (theirs := tmp_path / "server").mkdir()
    command, environment = ui_command(theirs, port := free_port())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", url := f"http://127.0.0.1:{port}")
    write(table())
    refused = cli("run", job_file(), status=1)
    assert f"cannot reach MLflow at {url}" in refused["error"]
    assert "Validated" not in refused["stderr"]
    with running(command, tmp_path / "log", f"{url}/health", env=environment):
        run_id = (result := cli("run", job_file()))["mlflow_run_id"]
        files = {found.path for found in mlflow.MlflowClient(url).list_artifacts(run_id)}
        model = mlflow.pyfunc.load_model("models:/shop@current")
        assert "report.html" in files
        assert "View run" not in result["stderr"]
        assert len(model.predict(table(3).to_pandas())) == 3
        assert not (home / "mlflow.db").exists()
        # Last, since it skips where there is no browser.
        assert_the_ui_leads_to_the_gains(request.getfixturevalue("page"), url, result)


def test_a_thousand_odd_column_names_do_not_stop_the_logging(cli, write):
    names = [f"price ($) {i}" for i in range(1000)]
    frame = table().with_columns(**dict.fromkeys(names, 1))
    result = cli(
        "run", write(frame), "--target", "y", "--models", "lightgbm", "--ignore", ",".join(names)
    )
    tracked = cli("show", "shop")["manifest"]["mlflow"]
    run = mlflow.MlflowClient(tracked["tracking_uri"]).get_run(result["mlflow_run_id"])
    assert (run.info.status, run.data.params["ignore"]) == ("FINISHED", "see settings.json")
