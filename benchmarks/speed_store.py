"""The commands' times after a year of 15-minute refreshes, and what scattered corrections write."""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import Record
from timing import LATENTAB, keep, run_command

SETTINGS = ("--time-budget", 3, "--set", "boosting.max_rounds=10", "--models", "lightgbm")
ROLES = ("--target", "y", "--id", "id", "--name", "shop")
N_CORRECTIONS, N_TIMINGS = 50, 3


def rows(n_rows: int, first: int = 0) -> pl.DataFrame:
    rng = np.random.default_rng(first)
    values = rng.normal(size=(n_rows, 5)).astype(np.float32)
    labels = values[:, 0] + rng.normal(size=n_rows) > 0
    return pl.DataFrame(values).with_columns(id=first + np.arange(n_rows), y=labels)


def saved(frame: pl.DataFrame, path: Path) -> Path:
    frame.write_parquet(path)
    return path


def pad(root: Path, last: int) -> None:
    """Add versions up to ``last`` that are the current one again, as so many updates would be."""
    state, base = (
        json.loads((root / "state.json").read_bytes()),
        (root / "current").resolve().parent,
    )
    manifest = json.loads((base / "manifest.json").read_bytes())
    folders = {Path(name).parent for name in manifest["files"]}
    for number in range(manifest["version"] + 1, last + 1):
        folder = root / f"v{number:04}"
        for own in folders:
            (folder / own).mkdir(parents=True, exist_ok=True)
        for name in manifest["files"]:
            os.link(base / name, folder / name)
        own = {"version": number, "parent_version": number - 1}
        (folder / "manifest.json").write_text(json.dumps(manifest | own, indent=1))
        (root / "reports" / f"v{number:04}.html").touch()
        state["replaced"][str(number)] = number - 1
    (root / "state.json").write_text(json.dumps(state | {"current": last}))
    (root / "current").unlink()
    (root / "current").symlink_to(f"v{last:04}/data")


def many_versions(folder: Path, counts: list[int]) -> list[Record]:
    home, results = ("--home", folder / "home"), []
    run_command(
        *LATENTAB, "run", saved(rows(5000), folder / "rows.parquet"), *ROLES, *SETTINGS, *home
    )
    batches = (saved(rows(100, 10_000 * n), folder / "new.parquet") for n in range(1, 1000))

    def seconds(*arguments: object, n_timings: int = N_TIMINGS) -> float:
        def once() -> float:
            data = [next(batches)] if arguments[0] == "update" else []
            return run_command(*LATENTAB, *arguments, *data, *home)["seconds"]

        return min(once() for _ in range(n_timings))

    seconds("update", "shop", n_timings=1)
    for count in counts:
        pad(folder / "home" / "store" / "shop", count)
        timed = {name: seconds(name, "shop") for name in ("versions", "show")}
        timed["versions --json"] = seconds("versions", "shop", "--json", n_timings=1)
        results.append(
            {"versions": count, "seconds": timed | {"update": seconds("update", "shop")}}
        )
    shutil.rmtree(folder / "home")
    return results


def corrections(folder: Path, n_rows: int, rows_per_file: int | None) -> Record:
    table, home = rows(n_rows), folder / f"home-{rows_per_file}"
    size = ("--set", f"rows_per_file={rows_per_file or 'null'}", "--home", home)
    run_command(*LATENTAB, "run", saved(table, folder / "rows.parquet"), *ROLES, *SETTINGS, *size)
    changed = table.sample(N_CORRECTIONS, seed=0).with_columns(column_0=pl.col("column_0") + 0.1)
    path = saved(changed, folder / "changed.parquet")
    update = run_command(*LATENTAB, "update", "shop", path, "--home", home)
    before, after = (
        {p.stat().st_ino: p.stat().st_size for p in (home / "store/shop" / name).rglob("*.*")}
        for name in ("v0001", "v0002")
    )
    return {
        "rows_per_file": rows_per_file,
        "files": len(list(home.glob("store/shop/v0001/data/*"))),
        "bytes": sum(before.values()),
        "written": sum(size for inode, size in after.items() if inode not in before),
        "seconds": update["seconds"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--versions", nargs="+", type=int, default=[10, 35_000])
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = {
            "versions": many_versions(Path(scratch), options.versions),
            "corrections": [corrections(Path(scratch), options.rows, n) for n in (None, 1500)],
        }
    keep("store", results)


if __name__ == "__main__":
    main()
