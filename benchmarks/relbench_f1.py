"""RelBench's three rel-f1 tasks, each asked as a question with the default settings."""

import json
import subprocess
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
import yaml
from harness import Record, parser_for, run_cases
from sklearn.metrics import mean_absolute_error, roc_auc_score
from timing import LATENTAB

LOGS, N_DATES = ("results", "qualifying", "standings"), 40
# The log, the horizon in days, and the label in SQL and in polars.
TASKS = {
    "dnf": ("results", 30, "max(statusId <> 1)", (pl.col("statusId") != 1).any()),
    "top3": ("qualifying", 30, "min(position) <= 3", pl.min("position") <= 3),
    "position": ("results", 60, "avg(positionOrder)", pl.mean("positionOrder")),
}


def published_rows(data: Path, task: str, start: datetime, end: datetime) -> pl.DataFrame:
    """RelBench has a row for each driver with an event in the window, also for a newcomer."""
    log, days, _, label = TASKS[task]
    events, found = pl.read_parquet(data / f"{log}.parquet"), []
    for date in (start + timedelta(days * step) for step in range(N_DATES)):
        if (last := date + timedelta(days)) <= end:
            inside = events.filter(pl.col("date").is_between(date, last, "right"))
            found.append(inside.group_by("driverId").agg(label=label).with_columns(date=date))
    return pl.concat(found).sort("date", "driverId")


def measure(data: Path, case: Record) -> Record:
    """A development run starts in 2005, and scores no later row than the real run trains on."""
    log, days, label, _ = TASKS[task := case["table"]]
    start, end = (
        datetime(year, 1, 1) for year in ((2005, 2010) if case["development"] else (2010, 2030))
    )
    rows, scores = published_rows(data, task, start, end), {}
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def latentab(*words: object) -> Any:
            command = [*LATENTAB, *map(str, words), "--home", str(folder / "home"), "--json"]
            return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

        for name in LOGS:
            events = pl.read_parquet(data / f"{name}.parquet")
            events.filter(pl.col("date") < start).write_parquet(folder / f"{name}.parquet")
        derive = [{"kind": "history", "table": f"{name}.parquet"} for name in LOGS if name != log]
        derive.append({"kind": "join", "table": str(data / "drivers.parquet"), "key": "driverId"})
        question = {"id": "driverId", "time": "date", "label": label, "horizon": f"{days}d"}
        metric = "mae" if task == "position" else "auroc"
        config = {"data": f"{log}.parquet", **question, "metric": metric, "derive": derive}
        (folder / "job.yaml").write_text(yaml.safe_dump(config | {"seed": case["seed"]}))
        settings = (word for pair in case["set"] for word in ("--set", pair))
        run = latentab("run", folder / "job.yaml", *settings)
        rows.drop("label").write_parquet(folder / "rows.parquet")
        protocols = {
            "frozen": [f"derive.{name}.ended=true" for name in LOGS],
            "rolling": [f"derive.{name}.table={data / name}.parquet" for name in LOGS],
        }
        for protocol, given in protocols.items():
            options = (word for pair in given for word in ("--set", pair))
            latentab(
                "predict", log, folder / "rows.parquet", "--out", folder / "out.parquet", *options
            )
            made = pl.read_parquet(folder / "out.parquet").to_series(-1)
            score = mean_absolute_error if task == "position" else roc_auc_score
            scores[protocol] = float(score(rows["label"], made))
            is_known = rows["driverId"].is_in(
                pl.read_parquet(folder / f"{log}.parquet")["driverId"].implode()
            )
            scores[f"{protocol}, known drivers"] = float(
                score(rows["label"].filter(is_known), made.filter(is_known))
            )
    return {
        "rows": len(rows),
        "known_rows": int(is_known.sum()),
        "scores": scores,
        "champion": run["champion"]["model"],
    }


def main() -> None:
    parser = parser_for(__doc__, [0, 1, 2], "relbench_f1.jsonl")
    parser.set_defaults(tables=list(TASKS))
    parser.add_argument("data", type=Path, help="a folder with rel-f1's tables as Parquet files")
    parser.add_argument("--development", action="store_true", help="use no event after 2009")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    shared = {"development": options.development, "set": options.set}
    cases = [{"table": t, "seed": seed, **shared} for seed in options.seeds for t in options.tables]
    run_cases(partial(measure, options.data.resolve()), cases, options.out, options.jobs)


if __name__ == "__main__":
    main()
