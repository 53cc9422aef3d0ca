import json
import os
import re
import subprocess
import sys

import catboost
import lightgbm
import numpy as np
import pytest
import threadpoolctl
import torch
from sklearn.ensemble import RandomForestRegressor

from latentab.config import BoostingSettings
from latentab.data.target import Target
from latentab.models import model_class
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.threads import limited_threads, thread_count
from support import table


@pytest.fixture
def quota_of_one(monkeypatch):
    """joblib takes the least of this variable, the cgroup's quota and the process's affinity."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)


@pytest.mark.parametrize(("given", "count"), [("3", 3), ("4,2", 4), ("", 1), ("0", 1), ("x", 1)])
def test_omp_num_threads_comes_before_the_quota(quota_of_one, monkeypatch, given, count):
    monkeypatch.setenv("OMP_NUM_THREADS", given)
    assert thread_count() == count


def test_every_tree_library_is_told_the_quota(quota_of_one, monkeypatch):
    told = {}

    def watch(owner, method, read):
        original = getattr(owner, method)

        def watched(first, *rest, **named):
            told[f"{owner.__name__}.{method}"] = read(first, named)
            return original(first, *rest, **named)

        monkeypatch.setattr(owner, method, watched)

    watch(lightgbm, "train", lambda parameters, _: parameters.get("num_threads"))
    watch(catboost.CatBoost, "fit", lambda model, _: model.get_param("thread_count"))
    watch(catboost.CatBoost, "predict", lambda _, named: named.get("thread_count"))
    watch(RandomForestRegressor, "fit", lambda model, _: model.n_jobs)
    values, target = np.random.default_rng(0).random((60, 2), np.float32), Target("y", "regression")
    train = Sample(Matrix(values), values.sum(axis=1), np.ones(60))
    boosting = Boosting.scaled(BoostingSettings(max_rounds=2), train.matrix, target, 0)
    for name in ("lightgbm", "catboost", "random-forest", "xgboost"):
        kind = model_class(name)
        loaded = kind.from_bytes(kind.fit(train, None, target, boosting).to_bytes())
        loaded.margins(train.matrix)
    xgboost = json.loads(loaded.booster.save_config())["learner"]["generic_param"]
    assert [*told.values(), int(xgboost["nthread"])] == [1] * 5


def test_torch_and_blas_are_held_to_the_quota_and_then_released(quota_of_one):
    def sizes():
        pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        return {torch.get_num_threads(), *(pool["num_threads"] for pool in pools)}

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with threadpoolctl.threadpool_limits(2, "blas"):
            with limited_threads():
                assert sizes() == {1}
            assert sizes() == {2}
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, "5000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "passive"}, "0")],
)
def test_the_command_shortens_the_busy_waiting_of_threads(tmp_path, given, spins):
    """OpenMP reports the value that it read, so this fails if the variable is set too late."""
    table(60).write_parquet(tmp_path / "shop.parquet")
    script = "import sys; from latentab.cli.main import main; main(sys.argv[1:]); import lightgbm"
    kept = {k: v for k, v in os.environ.items() if k not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    shown = subprocess.run(
        [sys.executable, "-c", script, "inspect", tmp_path / "shop.parquet", "--target", "y"],
        env={**kept, **given, "OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\w+)'", shown.stderr)) == {spins}
