import json
import os
import re
import subprocess
import sys
import threading
import time

import catboost
import lightgbm
import numpy as np
import pytest
import threadpoolctl
import torch
from sklearn.ensemble import RandomForestRegressor

from latentab.config.sections import BoostingSettings
from latentab.data.split import split_rows
from latentab.data.target import Target
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.models import model_class, threads
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.threads import limited_threads, side_by_side, thread_count
from latentab.runtime import budget
from support import config_of, rows_of, table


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


def test_small_fits_run_together_on_a_share_of_the_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    together = threading.Barrier(3, timeout=60)

    def fit(item):
        together.wait()
        return item, thread_count()

    assert list(side_by_side(fit, "abc", 100)) == [("a", 2), ("b", 2), ("c", 2)]
    assert list(side_by_side(lambda _: thread_count(), "abc", 1e9)) == [6] * 3
    with budget.allowing(1000):
        assert list(side_by_side(lambda _: thread_count(), "abc", 100)) == [6] * 3


def test_a_fit_that_fails_stops_the_one_beside_it(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    together, stopped = threading.Barrier(2, timeout=60), []

    def fit(fails):
        with budget.share(0.5):
            together.wait()
            if fails:
                raise KeyError
            for _ in range(6000):
                if budget.must_stop(100):
                    return stopped.append(True)
                time.sleep(0.01)

    with pytest.raises(KeyError):
        list(side_by_side(fit, [True, False], 100))
    assert (stopped, budget.must_stop(100)) == ([True], False)


def test_fits_side_by_side_give_the_numbers_of_fits_in_turn(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    config, found = config_of(pretrain__epochs=1, evaluation__every_candidate=True), []
    rows = rows_of(table(), config)
    for most in (4, 1):
        monkeypatch.setattr(threads, "_MAX_AT_ONCE", most)
        trials = fit_and_compare(rows, split_rows(rows, config), config)[1].trials
        found.append(np.hstack([trial.test_predictions for trial in trials]))
    assert found[0].shape[1] == 11
    np.testing.assert_allclose(*found, rtol=1e-6)


@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, "5000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "passive"}, "0")],
)
def test_the_command_shortens_the_busy_waiting_of_threads(tmp_path, given, spins):
    """OpenMP reports the value that it read, so this fails if the variable is set too late."""
    table(60).write_parquet(tmp_path / "shop.parquet")
    command = ["versions", "shop"] if given else ["inspect", "shop.parquet", "--target", "y"]
    script = "import sys; from latentab.cli.main import main; main(sys.argv[1:]); import lightgbm"
    kept = {k: v for k, v in os.environ.items() if k not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    shown = subprocess.run(
        [sys.executable, "-c", script, *command, "--home", tmp_path / "home"],
        cwd=tmp_path,  # where it writes a config
        env={**kept, **given, "OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\w+)'", shown.stderr)) == {spins}
