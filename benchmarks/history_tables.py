"""The catalogue of event data sets, and an analyst's first hour with each.

The peers' environment imports this too, so it needs no latentab.
"""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from harness import error, read_catalogue

LARGER = ("f1", "flights", "oulad", "retail", "stack")
# The analyst's window is three times the horizon, which is how far ahead the question looks.
HORIZONS = {"flights": timedelta(hours=3), "f1": timedelta(90), "stack": timedelta(91)}
USUAL_HORIZON = timedelta(28)


@dataclass(frozen=True)
class EventSet:
    name: str
    entry: dict[str, str]
    folder: Path

    @classmethod
    def open(cls, data: Path, name: str) -> "EventSet":
        return cls(name, read_catalogue(data)[name], data / name)

    @property
    def tables(self) -> list[tuple[Path, str, str]]:
        """Each file with its key and its time column, which is empty for a lookup."""
        listed = (each.split(":") for each in self.entry["tables"].split(","))
        return [(self.folder / file, key, time) for file, key, time in listed]

    @property
    def logs(self) -> list[tuple[Path, str]]:
        return [(path, key) for path, key, time in self.tables if time]

    @property
    def window(self) -> timedelta:
        return 3 * HORIZONS.get(self.name, USUAL_HORIZON)

    def labels(self, development: bool) -> pl.DataFrame:
        """Return the rows with a ``split`` by time. A development run never sees the test rows."""
        rows = _with_split(pl.read_parquet(self.folder / "labels.parquet").drop("row_id"))
        return _with_split(rows.filter(pl.col("split") != "test")) if development else rows

    def lightgbm_error(self, rows: pl.DataFrame, seed: int) -> float:
        """Return the test error of a LightGBM that stops early and is otherwise not tuned."""
        task, labels = self.entry["task"], rows[self.entry["target"]].rank("dense").to_numpy() - 1
        table = rows.drop(self.entry["target"], self.entry["key"], "cutoff", "split")
        texts = [i for i, dtype in enumerate(table.dtypes) if dtype == pl.String]
        columns = (v.rank("dense") if v.dtype == pl.String else v.to_physical() for v in table)
        values = np.column_stack([column.cast(pl.Float64) for column in columns])
        train, validation, test = (
            (rows["split"] == name).to_numpy() for name in ("train", "validation", "test")
        )
        parameters = {
            "objective": task,
            "num_class": int(labels.max()) + 1 if task == "multiclass" else 1,
            "learning_rate": 0.05,
            "feature_fraction": 0.8,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "seed": seed,
            "verbosity": -1,
        }
        fitting = lightgbm.Dataset(values[train], labels[train], categorical_feature=texts)
        stopping = fitting.create_valid(values[validation], labels[validation])
        stop = [lightgbm.early_stopping(50, verbose=False)]
        model = lightgbm.train(parameters, fitting, 3000, [stopping], callbacks=stop)
        return error(task, labels[test], np.asarray(model.predict(values[test])))

    def with_first_hour(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add recency, and counts, sums and means over one window and over all time."""
        for number, (path, key) in enumerate(self.logs):
            made = _quick_aggregates(rows, pl.read_parquet(path), key, self.window)
            rows = rows.hstack(made.select(pl.all().name.prefix(f"log{number}_")))
        return rows


def _with_split(rows: pl.DataFrame) -> pl.DataFrame:
    """Cut at the 65th and 80th percentiles of the cutoffs, with at least one in each part."""
    cutoff = pl.col("cutoff")
    test = rows["cutoff"].quantile(0.8, "higher")
    earlier = rows.filter(cutoff < test)["cutoff"]
    validation = min(rows["cutoff"].quantile(0.65, "higher"), earlier.max())
    part = (cutoff >= validation).cast(int) + (cutoff >= test).cast(int)
    return rows.with_columns(split=part.replace_strict({0: "train", 1: "validation", 2: "test"}))


def _quick_aggregates(
    rows: pl.DataFrame, events: pl.DataFrame, key: str, window: timedelta
) -> pl.DataFrame:
    kinds = events.drop(key, "time").schema.items()
    numbers = [n for n, t in kinds if (t.is_numeric() or t == pl.Boolean) and not n.endswith("_id")]
    totals = {"count": pl.col("time").is_not_null()}
    totals |= {f"{n}_sum": pl.col(n).fill_null(0) for n in numbers}
    totals |= {f"{n}_n": pl.col(n).is_not_null() for n in numbers}
    running = events.sort("time").select(
        key, "time", **{name: e.cast(float).cum_sum().over(key) for name, e in totals.items()}
    )

    def before(shift: timedelta) -> pl.DataFrame:
        asked = rows.select(key, at=pl.col("cutoff") - shift).with_row_index().sort("at")
        found = asked.join_asof(
            running,
            left_on="at",
            right_on="time",
            by=key,
            allow_exact_matches=False,
            check_sortedness=False,
        )
        return found.sort("index").with_columns(pl.col(*totals).fill_null(0))

    now, then = before(timedelta(0)), before(window)
    made = {"recency": (now["at"] - now["time"]).dt.total_seconds()}
    for span, sums in {"all": now[[*totals]], "window": now[[*totals]] - then[[*totals]]}.items():
        made[f"count_{span}"] = sums["count"]
        for name in numbers:
            made[f"{name}_sum_{span}"] = sums[f"{name}_sum"]
            made[f"{name}_mean_{span}"] = sums[f"{name}_sum"] / sums[f"{name}_n"]
    return pl.DataFrame(made)
