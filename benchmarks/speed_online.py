"""How long the MLflow model takes to score one entity from its id, as the log grows.

The model is trained once, on a small log. Updates then add the events of other customers, so that
every size is served by the same model.
"""

import argparse
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import requests
from timing import keep

EVENTS_EACH, PER_FILE, N_CLIENTS = 100, 250_000, 8
# The added customers are recent, so that the updates have few rows to make.
DAYS, NEW_DAYS = 168, 20
ASKED = ["--id", "customer", "--time", "time", "--label", "count(*) = 0", "--horizon", "14d"]


def add_events(folder: Path, n_events: int) -> None:
    """Each file has the whole history of some customers, whose ids are spread among all others."""
    folder.mkdir(parents=True, exist_ok=True)
    end, n = datetime.now(UTC).timestamp(), PER_FILE // EVENTS_EACH
    for number in range(len(list(folder.iterdir())), n_events // PER_FILE):
        rng = np.random.default_rng(number)
        pace = rng.lognormal(0, 1.3, n)
        who = rng.choice(n, PER_FILE, p=pace / pace.sum())
        lasts = np.minimum(rng.exponential(3, n), 1)[who]
        seconds = end - (1 - rng.random(PER_FILE) * lasts) * (NEW_DAYS if number else DAYS) * 86_400
        rows = {
            "customer": who * 1000 + number,
            "time": pl.Series(seconds * 1e6).cast(pl.Int64).cast(pl.Datetime("us")),
            "amount": rng.lognormal(3, 1, PER_FILE).round(2),
            "kind": rng.choice(["food", "toys", "books"], PER_FILE),
        }
        pl.DataFrame(rows).write_parquet(folder / f"{number:04}.parquet")


def ids_in(n_events: int, count: int) -> list[int]:
    rng = np.random.default_rng(0)
    who = rng.integers(PER_FILE // EVENTS_EACH, size=count) * 1000
    return (who + rng.integers(n_events // PER_FILE, size=count)).tolist()


def in_process(n_events: int) -> dict[str, float]:
    import mlflow
    import pandas as pd

    model, seconds = mlflow.pyfunc.load_model("models:/shop@current"), []
    event = {"time": datetime.now(UTC).isoformat(), "amount": 9.5, "kind": "food"}
    for extra in ({}, {"_events": {"log": [event]}}):
        for who in ids_in(n_events, 500):
            row, start = pd.DataFrame([{"customer": who, **extra}]), time.perf_counter()
            model.predict(row)
            seconds.append(time.perf_counter() - start)
    return {
        "first_request_s": seconds[0],
        "median_ms": 1e3 * np.median(seconds[:500]),
        "p99_ms": 1e3 * np.quantile(seconds[1:500], 0.99),
        "with_an_event_median_ms": 1e3 * np.median(seconds[500:]),
    }


def over_http(n_events: int) -> dict[str, float]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", "models:/shop@current"]
    server = subprocess.Popen(
        [*command, "--env-manager", "local", "--port", str(port)], stdout=subprocess.DEVNULL
    )

    def client(ids: list[int]) -> list[float]:
        session, seconds = requests.Session(), []
        for who in ids:
            body, start = {"dataframe_records": [{"customer": who}]}, time.perf_counter()
            session.post(f"http://127.0.0.1:{port}/invocations", json=body).raise_for_status()
            seconds.append(time.perf_counter() - start)
        return seconds

    try:
        while server.poll() is None:
            try:
                client([0])
                break
            except requests.ConnectionError:
                time.sleep(1)
        ids, start = ids_in(n_events, 2000), time.perf_counter()
        with ThreadPoolExecutor(N_CLIENTS) as pool:
            seconds = np.concatenate(
                [*pool.map(client, (ids[i::N_CLIENTS] for i in range(N_CLIENTS)))]
            )
        elapsed = time.perf_counter() - start
    finally:
        server.terminate()
    return {
        "http_median_ms": 1e3 * np.median(seconds),
        "http_p99_ms": 1e3 * np.quantile(seconds, 0.99),
        "http_per_second": len(seconds) / elapsed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to keep the logs and homes between runs")
    parser.add_argument("--millions", type=int, nargs="+", default=[5, 50])
    options = parser.parse_args()
    log, home = options.folder.absolute() / "log", options.folder.absolute() / "home"
    os.environ |= {"LATENTAB_HOME": str(home), "MLFLOW_DISABLE_TELEMETRY": "true"}
    latentab, found = [sys.executable, "-m", "latentab"], {}
    if not (home / "store").exists():
        add_events(log, PER_FILE)
        own = ["--name", "shop", "--set", "derive.log.covers=new"]
        subprocess.run([*latentab, "run", log, *ASKED, *own], check=True)
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{home}/mlflow.db"
    for millions in options.millions:
        add_events(log, n_events := millions * 1_000_000)
        subprocess.run([*latentab, "update", "shop", log], check=True)
        timings = in_process(n_events) | over_http(n_events)
        found[f"{millions} million"] = {key: round(float(v), 2) for key, v in timings.items()}
        print(found, flush=True)
    keep("online", found)


if __name__ == "__main__":
    main()
