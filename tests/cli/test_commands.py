import json
import os
import subprocess
import urllib.request

import polars as pl
import pytest

from latentab.cli.main import main
from support import QUICK_FLAGS, free_port, running, table


@pytest.mark.server
def test_the_demo_runs_with_nothing_started_and_prints_only_its_own_lines(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "MLFLOW_"))}
    command = [
        "latentab",
        "demo",
        "--json",
        "--home",
        "a%20b #?",
        *QUICK_FLAGS,
        "--set",
        "pretrain.epochs=1",
        "--models",
        "lightgbm",
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["champion"]["test"] > 0.85
    steps = [
        "Starting",
        "Validated",
        "Split",
        "Prepared",
        "Pretrained",
        "Embedded",
        "Trained",
        "Logged",
    ]
    assert [line.split()[0] for line in done.stderr.splitlines()] == steps
    assert [path.name for path in tmp_path.iterdir()] == ["a%20b #?"]
    assert (tmp_path / "a%20b #?" / "prefect" / "prefect.db").exists()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.unlink(), "no such file"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "truncated"),
        (
            lambda path: path.write_bytes(b"PAR1" + bytes(3000) + path.read_bytes()[3004:]),
            "not readable",
        ),
        (lambda path: table()[:0].write_parquet(path), "0 rows"),
        (
            lambda path: table().rename({"y": "yy"}).write_parquet(path),
            "no column 'y' (given as target). Did you mean 'yy'?",
        ),
        (lambda path: table().with_columns(y=1).write_parquet(path), "only one class"),
        (
            lambda path: table().with_columns(pl.col("id") // 2).write_parquet(path),
            "duplicates in 400 of 400",
        ),
        (lambda path: table().select("id", "y").write_parquet(path), "no column is left"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_publishes_nothing(cli, home, write, spoil, words):
    path = write(table())
    spoil(path)
    result = cli("run", path, "--target", "y", "--id", "id", status=2)
    assert words in result["error"]
    assert result["error"].startswith(str(path))
    assert "Traceback" not in result["stderr"]
    assert not (home / "store").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "t.parquet", "--traget", "y"], "Did you mean '--target'?"),
        (["run", "t.parquet", "--models", "lightgmb"], "Did you mean 'lightgbm'?"),
        (["run", "t.parquet", "--set", "seed"], "KEY=VALUE"),
        (["run", "t.parquet", "--name", "../out"], "cannot name a feature set"),
        (["run", "missing.yaml"], "missing.yaml: No such file"),
        (["embed", "shop", "t.parquet"], "required: --out"),
        (["versions", "shpo"], "Did you mean 'shop'?"),
        (["show", "shop@7"], "no version 7"),
        (["show", "shop@last"], "NAME@VERSION"),
    ],
)
def test_bad_usage_says_what_was_meant(cli, published, arguments, words):
    assert words in cli(*arguments, home=published, status=2)["error"]


def test_people_get_the_scores_the_verdict_and_one_piece_of_advice(published, capsys, monkeypatch):
    monkeypatch.setenv("LATENTAB_HOME", str(published))
    assert main(["show", "shop"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum("raw+embedding " in line for line in lines) >= 1
    assert sum(line.startswith("The learned columns") for line in lines[-10:]) == 1
    assert sum(line.startswith("Use ") for line in lines) == 1
    [reading] = [line.removeprefix("Read it:") for line in lines if line.startswith("Read it:")]
    assert len(eval(reading, {"polars": pl})) == 400
    assert main(["versions", "shop"]) == 0
    assert "1 (current)" in capsys.readouterr().out


def test_the_ui_serves_the_homes_runs_and_stops_when_told(published, tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with (
        running(
            ["latentab", "ui", "--home", str(published), "--port", str(port)],
            tmp_path / "ui.log",
            url,
        ) as ui,
        urllib.request.urlopen(
            f"{url}/api/2.0/mlflow/experiments/get-by-name?experiment_name=shop"
        ) as answer,
    ):
        assert json.load(answer)["experiment"]["name"] == "shop"
    assert ui.returncode == 0
