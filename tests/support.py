"""Tables and shortcuts that the tests share."""

import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from latentab.config import load_config
from latentab.data.rows import Rows
from latentab.data.target import Target
from latentab.preprocessing.repeats import mark_copies

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the shared tables are not here")

IS_SLOW = bool(os.environ.get("SLOW_FAULTS"))
QUICK = {
    "pretrain.epochs": 3,
    "fine_tune.epochs": 3,
    "cross_fit.folds": 3,
    "boosting.max_rounds": 25,
    "evaluation.small_table_rows": 0,
    "evaluation.resamples": 100,
    "promotion.compare": False,
}
NARROW = {"pretrain.width": 64}  # for the default encoder, whose optimiser is then much quicker
QUICK_FLAGS = [flag for key, value in QUICK.items() for flag in ("--set", f"{key}={value}")]


def table(n=400, seed=0, task="binary"):
    """Every kind of column, with nulls; ``x`` and ``city`` tell of ``y``."""
    rng = np.random.default_rng(seed)
    x, city = rng.normal(size=n), rng.choice(["Oslo", "Lima", "Pune", "Köln"], n)
    signal = 2 * x + 1.5 * (city == "Lima") + rng.normal(size=n)
    labels = {
        "binary": np.where(signal > 0, "yes", "no"),
        "multiclass": np.digitize(signal, [-1, 1]) + 1,
        "regression": 1000 + 50 * signal,
    }

    def holed(values):
        return pl.Series(values).scatter(np.flatnonzero(rng.random(n) < 0.1), None)

    return pl.DataFrame(
        {
            "id": np.arange(n) + 1000 * seed,
            "x": x,
            "size, cm": holed(rng.integers(0, 9, n)),
            "city": holed(city),
            "member": holed(rng.random(n) < 0.5),
            "day": [date(2024, 1, 1) + timedelta(int(d)) for d in rng.integers(0, 200, n)],
            "y": labels[task],
        }
    )


def snapshots(n_customers=800, n_dates=8, step=28, seed=0):
    """One row for each customer and date; ``x`` tells of ``y``, which the newest date lacks."""
    rng = np.random.default_rng(seed)
    period, customer = np.divmod(np.arange(n_customers * n_dates), n_customers)
    x = rng.normal(size=n_customers)[customer] + rng.normal(size=len(customer))
    labels = pl.Series(x + rng.normal(size=len(x)) > 1)
    return pl.DataFrame(
        {
            "customer": customer,
            "day": [date(2024, 1, 1) + timedelta(step * int(n)) for n in period],
            "x": x,
            "plan": rng.choice(["basic", "plus", "pro"], n_customers)[customer],
            "y": labels.scatter(np.flatnonzero(period == n_dates - 1), None),
        }
    )


START = datetime(2024, 1, 1)


def customers(n=80, n_dates=9, seed=0):
    """Rows every 28 days, and a log of order lines. ``y`` says who orders before the next date."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(n), rng.poisson(rng.lognormal(2.5, 1.3, n)) + 1)
    period = rng.uniform(-3, n_dates, len(who))
    lines = pl.DataFrame(
        {
            "customer": who,
            "time": [START + timedelta(minutes=int(p * 28 * 1440)) for p in period],
            "amount": rng.lognormal(3, 1, len(who)).round(2),
            "kind": rng.choice(["food", "toys"], len(who)),
        }
    )
    dates, customer = np.divmod(np.arange(n * n_dates), n)
    rows = {
        "customer": customer,
        "day": [START + timedelta(28 * int(d)) for d in dates],
        "plan": rng.choice(["basic", "pro"], n)[customer],
        "y": np.isin(dates * n + customer, np.floor(period) * n + who),
    }
    return pl.DataFrame(rows), lines


def dotted(settings):
    """A double underscore in a keyword stands for a dot."""
    return {key.replace("__", "."): value for key, value in settings.items()}


def config_of(**settings):
    narrow = NARROW if settings.get("encoder", "auto") == "auto" else {}
    return load_config({"data": "table", "target": "y"}, QUICK | narrow | dotted(settings))


def rows_of(frame, config):
    target = Target.of(frame[config.target], config) if config.target else None
    return mark_copies(Rows.of(frame, config, target), config)[0]


def learned(frame):
    return frame.select(pl.col("^(emb|score)_.*$")).to_numpy()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, log, url=None, **options):
    """A child process for the length of the block, once ``url`` answers."""
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        deadline = time.monotonic() + 240
        while url:
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            try:
                urllib.request.urlopen(url, timeout=5).close()
                break
            except OSError:
                time.sleep(0.3)
        yield process
    finally:
        process.terminate()
        process.wait(60)


def wait_for(found, explain=lambda: "", seconds=400):
    """What ``found`` returns, once that is true."""
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.5)
    return result
