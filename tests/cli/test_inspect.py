import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from latentab.cli.main import main
from latentab.config import load_config
from latentab.inspection.strength import Labels
from latentab.pipeline.steps.prepare import advice
from latentab.preprocessing.columns import Columns
from support import SHARED, config_of, learned, needs_shared, rows_of, table

NAMES = ["no", "010", "null", "-x", " a, b ", 'it\'s "so" #1: $HOME', "行\n\x85\u2028", "*"]


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        assert main(["inspect", *map(str, arguments), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return call


def messy(n=600):
    """``table()`` with one column for each kind of hint."""
    frame, rng = table(n), np.random.default_rng(1)
    won = (frame["y"] == "yes").to_numpy()
    return frame.with_columns(
        paid=pl.Series(np.where(won, rng.random(n), np.nan)),
        zip_code=pl.Series(rng.integers(0, 30, n)),
        note=pl.Series([f"{'a fine' if w else 'no good'} day, nr {i}" for i, w in enumerate(won)]),
        family=pl.Series([f"{w}{i}" for w, i in zip(won, rng.integers(0, 100, n), strict=True)]),
        total=pl.Series(rng.random(n)).cast(pl.String),
        tags=pl.Series([[1]] * n),
    )


def hinted(result):
    return {hint["column"]: hint["kind"] for hint in result["hints"]}


def test_each_column_gets_the_treatment_of_a_run_and_its_hint(inspect, write):
    result = inspect(write(messy()), "--target", "y")
    assert hinted(result) == {
        "paid": "leak",
        "id": "id",
        "family": "group",
        "zip_code": "code",
        "total": "spelled_numbers",
        "note": "text",
    }
    roles = {column["name"]: column["role"] for column in result["columns"] if column["role"]}
    assert roles == {c.name: c.role for c in Columns.fit(messy(), config_of()).columns}
    why = {column["name"]: column["why"] for column in result["columns"]}
    assert (why["y"], why["tags"]) == ("the target", "its type is List")


def test_following_the_hints_silences_them(inspect, write):
    path = write(messy().drop("total"))
    flags = [
        word for hint in inspect(path, "--target", "y")["hints"] for word in hint["flags"].split()
    ]
    assert inspect(path, "--target", "y", *flags)["hints"] == []
    assert "paid" not in hinted(inspect(path, "--target", "y", "--set", "known_in_advance=paid"))


def test_any_name_survives_the_config_and_the_shell(inspect, write):
    y = np.random.default_rng(0).normal(size=200)
    path = write(pl.DataFrame({"on": y, "x": y[::-1], **dict.fromkeys(NAMES, y)}))
    result = inspect(path, "--target", "on")
    assert load_config("shop.yaml") == load_config({"data": str(path), "target": "on"})
    text = Path("shop.yaml").read_text("utf-8")
    Path("edited.yaml").write_text(re.sub(r"(?m)^  # - ", "  - ", text), "utf-8")
    assert load_config("edited.yaml").ignore == NAMES
    flags = [word for hint in result["hints"] for word in shlex.split(hint["flags"])]
    inspect(path, "--target", "on", *flags, "--out", "flagged.yaml")
    assert load_config("flagged.yaml").ignore == NAMES


def test_the_config_keeps_every_setting_and_works_from_elsewhere(inspect, write, tmp_path):
    write(messy())
    (tmp_path / "deep").mkdir()
    Path("first.yaml").write_text(
        "data: shop.parquet\ntarget: y\ntime: day\nsplit: {gap: 2d}\nmemory_budget: 2GB\n"
        "text: {columns: [city], dimensions: 4}\nderive: [{kind: date_parts, date: day}]"
    )
    result = inspect("first.yaml", "--seed", 3, "--out", "deep/second.yaml")
    assert load_config("deep/second.yaml") == load_config("first.yaml", {"seed": 3})
    assert len(result["columns"]) > messy().width


def test_nothing_is_overwritten(inspect, write):
    path = write(table())
    Path("shop.yaml").write_text("mine")
    assert inspect(path)["config_written"] is False
    assert "shop.yaml exists" in inspect(path, "--out", "shop.yaml", status=2)["error"]
    assert Path("shop.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target", "citty"], "Did you mean 'city'?"),
        (["--set", "text.columns=citty"], "Did you mean 'city'?"),
        (["--out", "job.txt"], "must end in .yaml"),
        (["--out", "nowhere/job.yaml"], "cannot write nowhere/job.yaml"),
    ],
)
def test_bad_usage_writes_nothing(inspect, write, tmp_path, arguments, words):
    assert words in inspect(write(table()), *arguments, status=2)["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["shop.parquet"]


def test_people_get_a_table_and_no_service_starts(write, tmp_path):
    script = (
        "import sys; from latentab.cli.main import main; main(sys.argv[1:]); "
        "assert not {'prefect', 'mlflow', 'great_expectations', 'skrub'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, "inspect", write(messy()), "--target", "y"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert re.search(r"note +String +600 +free text +100% of values are distinct", done.stdout)
    assert "If it is not known when you predict: --ignore paid" in done.stdout
    assert done.stdout.endswith("latentab run shop.yaml\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["shop.parquet", "shop.yaml"]


def test_run_takes_the_config_and_learns_from_the_text(inspect, cli, write, read, tmp_path):
    path = write(messy().select("id", "city", "note", "y", day=pl.col("day").cast(pl.String)))
    inspect(path, "--target", "y", "--id", "id", "--models", "lightgbm")
    assert cli("run", "shop.yaml")["champion"]["test"] > 0.95
    weights = cli("show", "shop")["manifest"]["encoder"]["input_weights"]
    assert set(weights) == {"city", "note", "day"}
    stored = read().filter(_split="test")
    cli("embed", "shop", write(stored[:, :5], "new"), "--out", tmp_path / "out.parquet")
    found = learned(pl.read_parquet(tmp_path / "out.parquet"))
    assert found == pytest.approx(learned(stored), abs=1e-4)


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_strength_is_what_leaving_out_each_row_gives(task):
    labels = Labels.of(rows_of(table(60, task=task), config_of()))
    levels = np.random.default_rng(0).integers(0, 25, 60)
    y = np.eye(3)[labels.values] if labels.n_classes else labels.values[:, None]
    mates = (levels[:, None] == levels) & ~np.eye(60, dtype=bool)
    guesses = np.array([y[row].mean(0) if row.any() else y.mean(0) for row in mates])
    expected = 1 - ((y - guesses) ** 2).sum() / ((y - y.mean(0)) ** 2).sum()
    assert labels.explained_by(levels) == pytest.approx(expected)


def test_a_numbering_is_told_from_a_quantity_by_the_target(inspect, write):
    rng = np.random.default_rng(0)
    branch, age = rng.integers(0, 50, (2, 3000))
    y = rng.normal(size=50)[branch] + age / 15 + rng.normal(size=3000)
    path = write(pl.DataFrame({"branch": branch, "age": age, "y": y}))
    assert hinted(inspect(path, "--target", "y")) == {"branch": "code"}


def test_a_run_is_told_in_a_few_lines_however_wide_the_table():
    y = np.random.default_rng(0).normal(size=100)
    frame = pl.DataFrame(
        {"y": y, **{f"copy {i}": y.round(1) for i in range(1000)}, "row": range(100)}
    )
    leaks, ids = advice(rows_of(frame, config_of()), config_of())
    assert "and 995 more" in leaks
    assert len(leaks) < 400
    assert ids.endswith("--id row")


@needs_shared
@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("rossmann", "Sales", {"Customers": "leak", "Store": "code"}),
        ("bike", "cnt", {"registered": "leak", "casual": "leak", "instant": "id"}),
        ("costa_rica", "Target", {"Id": "id", "idhogar": "group"}),
        ("blastchar", "Churn", {"customerID": "id"}),
        ("adult", "income", {}),
        ("bank", "y", {}),
        ("california", "MedHouseVal", {}),
        ("arrhythmia", "y", {}),
    ],
)
def test_real_tables_get_the_right_hints_and_no_others(inspect, name, target, expected):
    assert hinted(inspect(SHARED / f"{name}.parquet", "--target", target)) == expected


def test_the_readers_warnings_are_shown_and_no_value_acts_on_the_terminal(tmp_path, capsys):
    rows = table().rename({"city": "ci\x1b[2Jty"}).write_csv()
    (path := tmp_path / "t.csv").write_text(f"Sales\x1b]0;title\x07\n\n{rows}", "utf-8")
    assert (
        main(["inspect", str(path), "--target", "y", "--out", str(path.with_suffix(".yaml"))]) == 0
    )
    shown = "".join(capsys.readouterr())
    assert "above the header are skipped" in shown
    assert "\x1b" not in shown
    assert r"ci\x1b[2Jty" in shown
