"""The time and peak memory of a question's labels, beside those of its history columns."""

import argparse
import resource
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

from generated_log import N_DATES, write_tables
from harness import Record
from timing import keep

from latentab.config import load_config
from latentab.data.target import Target
from latentab.derived.history.fitted import History
from latentab.derived.rows import DerivedRows
from latentab.inputs.pinning import Since, pin
from latentab.pipeline.question import asked_rows, stand_in_rows
from latentab.pipeline.request import planned
from latentab.pipeline.steps.history import with_history

LABEL = "sum(amount) FILTER (WHERE kind <> 'toys')"
HORIZON_DAYS = 28 * (N_DATES + 3) // 24


def measure(folder: Path) -> Record:
    question = {"id": "customer", "time": "time", "label": LABEL, "horizon": f"{HORIZON_DAYS}d"}
    config, moments = load_config({"data": str(folder / "lines"), **question}), [time.monotonic()]

    def lap() -> float:
        moments.append(time.monotonic())
        return moments[-1] - moments[-2]

    plan = planned(config, like := stand_in_rows(config), print)[0]
    inputs = pin(plan.sources, Since(), folder / "pinned", print)
    seconds = {"reading": lap()}
    source = asked_rows(config, plan, inputs, like)
    seconds["labels"] = lap()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    target = Target.of(source.read(["label"]).to_series(), config)
    rows = DerivedRows.declared(config, source, print, plan, inputs)
    asked = with_history(rows, plan, target, None, config, print).derivation.asked
    seconds["history"] = lap()
    assert asked is not None
    return {
        "events": History(asked, inputs).log.n_rows,
        "rows": source.n_rows,
        "dates": source.read(["time"]).n_unique(),
        "columns": len(asked.features),
        "seconds": seconds,
        "gigabytes": peak,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        write_tables(Path(scratch), parser.parse_args().events)
        with get_context("spawn").Pool(1) as pool:
            keep("labels", pool.apply(measure, [Path(scratch)]))


if __name__ == "__main__":
    main()
