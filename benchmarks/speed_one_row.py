"""Print the median milliseconds for one row of bank. speed_costs.py runs it."""

import json
import statistics
import sys
import timeit
from functools import partial

import mlflow
import polars as pl

from latentab import Embedder


def main(home: str, bank: str) -> None:
    mlflow.set_tracking_uri(f"sqlite:///{home}/mlflow.db")
    row = pl.read_parquet(bank).drop("y").tail(1).to_pandas()
    calls = {
        "embedder": Embedder.from_store("bank", home=home).transform,
        "mlflow": mlflow.pyfunc.load_model("models:/bank@current").predict,
    }
    times = {
        name: timeit.repeat(partial(call, row), number=1, repeat=300)
        for name, call in calls.items()
    }
    print(json.dumps({name: 1000 * statistics.median(own) for name, own in times.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
