from pathlib import Path

import pytest
import yaml
from mlflow import MlflowClient

from latentab.tracking.backend import tracking_uri
from support import QUICK_FLAGS, table


def test_a_sweep_is_child_runs_with_one_plot_and_publishes_nothing(cli, home, write, tmp_path):
    step = {"kind": "cross", "name": "pair", "columns": ["city", "member"], "replace": True}
    config = {
        "data": str(write(table())),
        "target": "y",
        "id": "id",
        "encoder": "entity",
        "derive": [step],
    }
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config))
    grid = [
        "--vary",
        "derive.pair.enabled=false,true",
        "--vary",
        "pretrain.coding=one-hot,embedded",
    ]
    result = cli("sweep", tmp_path / "run.yaml", *grid, "--models", "fine-tuned", *QUICK_FLAGS)
    assert [list(point["settings"].values()) for point in result["summary"]] == [
        [crossed, coding] for crossed in ("false", "true") for coding in ("one-hot", "embedded")
    ]
    # On so few rows, two different models can tie on one split.
    scores = [point["scores"]["fine-tuned on embedding"] for point in result["summary"]]
    assert len({(score["validation"], score["test"]) for score in scores}) > 2
    assert (
        result["best"]
        == max(result["summary"], key=lambda p: p["champion"]["validation"])["settings"]
    )
    assert Path(result["plot"]).read_bytes().startswith(b"\x89PNG")
    assert not (home / "store").exists()

    client = MlflowClient(tracking_uri(home))
    parent = client.get_run(result["mlflow_run_id"])
    assert {file.path for file in client.list_artifacts(parent.info.run_id)} == {
        "sweep.json",
        "sweep.png",
    }
    children = client.search_runs(
        [parent.info.experiment_id],
        f"tags.mlflow.parentRunId = '{parent.info.run_id}'",
        order_by=["start_time"],
    )
    assert [run.data.params["pretrain.coding"] for run in children] == ["one-hot", "embedded"] * 2
    assert [run.data.metrics["test_auroc"] for run in children] == [
        p["champion"]["test"] for p in result["summary"]
    ]


def test_seeds_are_averaged(cli, write):
    flags = ["--target", "y", "--vary", "seed=0,1", "--vary", "models=[linear,knn]", *QUICK_FLAGS]
    [point] = cli("sweep", write(table()), *flags)["summary"]
    assert (point["settings"], point["n_seeds"]) == ({"models": ["linear", "knn"]}, 2)
    assert point["scores"]["knn on raw"]["test_error"] > 0


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        ("pretrain.corruption_rate=0,0.3", "Did you mean 'corruption_ratio'"),
        ("pretrain.corruption_ratio=0,2", "less than 1"),
        ("seed", "KEY=A,B"),
        ("seed=", "one or more values"),
        ("seed=[0", "not a list"),
        ("metric=auroc,accuracy", "cannot vary metric"),
        ("derive.pair.enabled=true", "for a step in the config"),
        ("seed=" + ",".join(map(str, range(201))), "1 to 200 points"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_sweep_is_refused_before_any_training(cli, write, vary, words):
    result = cli("sweep", write(table()), "--target", "y", "--vary", vary, status=2)
    assert words in result["error"]
    assert "Validated" not in result["stderr"]
