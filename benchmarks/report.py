"""Fill the tables of docs/figures.md from the result files."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import numpy as np
import report_history
import report_sources
import report_speed
from harness import MULTICLASS_TABLE, RESULTS, Record, read_results
from pages import fill, markdown

# LightGBM with one set of parameters for all tables, so that figures compare across releases.
BASELINE = "fixed lightgbm on raw"
STORED = "lightgbm on raw+embedding+scores"
Measure = Callable[[Record], float]


def lift_of(name: str) -> Measure:
    def measure(run: Record) -> float:
        errors = run["errors"]
        errors = {"bagged-lightgbm on raw": errors.get("lightgbm on raw")} | errors  # if no trees
        return 100 * (
            1 - errors[run["champion"] if name == "champion" else name] / errors[BASELINE]
        )

    return measure


def by_table(runs: Iterable[Record], measure: Measure) -> dict[str, float]:
    found = defaultdict(list)
    for run in runs:
        found[run["case"]["table"]].append(measure(run))
    return {table: float(np.mean(values)) for table, values in sorted(found.items())}


def with_summary(columns: dict[str, dict[str, float]]) -> str:
    """A row for each table, then their summary, then the multiclass table, which is not in it."""
    found = {table for column in columns.values() for table in column}
    tables = sorted(found - {MULTICLASS_TABLE})
    rows: list[list[object]] = [
        [t, *(column.get(t, "") for column in columns.values())] for t in tables
    ]
    summarised = [[column[t] for t in tables if t in column] for column in columns.values()]
    for name, reduce in (("mean", np.mean), ("median", np.median), ("worst", np.min)):
        rows.append([f"**{name}**", *(float(reduce(each)) if each else "" for each in summarised)])
    if MULTICLASS_TABLE in found:
        rows.append([MULTICLASS_TABLE, *(c.get(MULTICLASS_TABLE, "") for c in columns.values())])
    return markdown(["", *columns], rows)


def headline(runs: list[Record]) -> str:
    names = {
        "raw control": "bagged-lightgbm on raw",
        "raw + stored, fixed": f"fixed {STORED}",
        "raw + stored, tuned": STORED,
        "as recommended": "recommended",
        "champion": "champion",
    }
    return with_summary({title: by_table(runs, lift_of(name)) for title, name in names.items()})


def verdicts(runs: list[Record]) -> str:
    counts = Counter(run["verdict"] for run in runs)
    shortfalls = [r["errors"][r["champion"]] - r["errors"][BASELINE] for r in runs]
    n_clear = sum(s > run["champion_half_width"] for s, run in zip(shortfalls, runs, strict=True))
    stored = [run["stored_lift"] for run in runs if run["stored_lift"]["low"] is not None]
    ways = Counter(run["way"] for run in runs)
    seeds = ", ".join(map(str, sorted({run["case"]["seed"] for run in runs})))
    return (
        f"Of the {len(runs)} runs (seeds: {seeds}), {counts['helps']} ended with *helps*, "
        f"{counts['no clear difference']} with *no clear difference* and "
        f"{counts['hurts']} with *hurts*.\n"
        f"`stored_lift` was clearly above zero in {sum(s['low'] > 0 for s in stored)} and clearly "
        f"below in {sum(s['high'] < 0 for s in stored)}.\nThe recommendation was to start from the "
        f"score in {ways['start']}, extra columns in {ways['columns']} and a linear model in "
        f"{ways['linear']}.\nThe champion was worse than the fixed raw LightGBM in "
        f"{sum(s > 0 for s in shortfalls)}, and worse by more than its 95% interval in {n_clear}."
    )


def peer_runs(runs: list[Record]) -> dict[str, list[Record]]:
    """Each peer's results on the same tables and seeds as ``runs``, in the form of our own."""
    ours = {(run["case"]["table"], run["case"]["seed"]): run for run in runs}
    found = defaultdict(list)
    for peer in read_results(RESULTS / "peers.jsonl"):
        if own := ours.get((peer["case"]["table"], peer["case"]["seed"])):
            errors = {BASELINE: own["errors"][BASELINE], "peer": peer["error"]}
            found[peer["case"]["peer"]].append({**peer, "errors": errors, "champion": "peer"})
    return found


def peers(runs: list[Record]) -> str:
    runs = [run for run in runs if run["case"]["table"] != MULTICLASS_TABLE]
    titles = {
        "tuned_lightgbm": "tuned LightGBM",
        "realmlp": "RealMLP",
        "autogluon": "AutoGluon, seed 0",
    }
    theirs = peer_runs(runs)
    found = {"champion": runs, **{title: theirs[name] for name, title in titles.items()}}
    found["champion, seed 0"] = [run for run in runs if run["case"]["seed"] == 0]
    whole = with_summary(
        {title: by_table(own, lift_of("champion")) for title, own in found.items()}
    )
    lines = whole.splitlines()
    return "\n".join(lines[:2] + lines[-3:])


def simple_models(runs: list[Record]) -> str:
    names = [
        f"{model} on {features}"
        for model in ("linear", "neighbours")
        for features in ("raw", "embedding")
    ]
    return with_summary({name: by_table(runs, lift_of(name)) for name in names})


def few_labels(every: list[Record]) -> str:
    names = (
        "lightgbm on raw",
        STORED,
        "linear on raw",
        "linear on embedding",
        "champion",
    )
    rows = []
    for share in sorted({run["case"]["labels"] for run in every}):
        runs = [r for r in every if r["case"]["table"] == "bank" and r["case"]["labels"] == share]
        errors = (
            [r["errors"][r["champion"] if n == "champion" else n] for r in runs] for n in names
        )
        rows.append([f"{share:.0%}", *(f"{1 - np.mean(each):.3f}" for each in errors)])
    return markdown(["labels", *names], rows)


def ablation() -> str:
    runs = defaultdict(list)
    for run in read_results(RESULTS / "ablation.jsonl"):
        runs[run["case"]["variant"]].append(run)
    baseline = by_table(runs.pop("lightgbm"), lambda run: run["error"])
    columns = {
        f"`{variant}`" if variant else "default": by_table(
            each, lambda run: 100 * (1 - run["error"] / baseline[run["case"]["table"]])
        )
        for variant, each in runs.items()
    }
    return with_summary(columns)


def reuse() -> str:
    """The embedding's error as a multiple of that of the raw columns."""
    runs = [run for run in read_results(RESULTS / "reuse.jsonl") if "hidden" in run]
    encoders, ratios = ("reusable", "auto"), defaultdict[str, dict[str, float]](dict)
    for run in sorted(runs, key=lambda run: (run["case"]["table"], run["case"]["column"])):
        label = f"{run['case']['table']}: {run['hidden']}"
        ratios[run["case"]["encoder"]][label] = run["embedding"] / run["raw"]
    rows = [[name, *(f"{ratios[e][name]:.2f}" for e in encoders)] for name in ratios["auto"]]
    rows.append(["**median**", *(f"{np.median([*ratios[e].values()]):.2f}" for e in encoders)])
    firsts = ([r["first_component"] for r in runs if r["case"]["encoder"] == e] for e in encoders)
    rows.append(["variance in the first component", *(f"{np.median(own):.0%}" for own in firsts)])
    return markdown(["hidden column", *(f"`{name}`" for name in encoders)], rows)


def noise() -> str:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for run in read_results(RESULTS / "noise.jsonl"):
        counts[run["case"]["design"]][run["verdict"]] += 1
    counts = {"runs": sum(counts.values(), Counter())}
    counts["backtests"] = Counter(
        r["verdict"] for r in read_results(RESULTS / "noise_questions.jsonl")
    )
    outcomes = ("helps", "no clear difference", "hurts")
    return markdown(
        ["", *outcomes],
        ([name, *(found[o] for o in outcomes)] for name, found in counts.items()),
    )


def main() -> None:
    every = [run for run in read_results(RESULTS / "lift.jsonl") if not run["case"]["set"]]
    small = [run for run in every if "rows" in run["case"]]
    every = [run for run in every if "rows" not in run["case"]]
    runs = [run for run in every if run["case"]["labels"] == 1]
    blocks = {
        "headline": f"{headline(runs)}\n\n{verdicts(runs)}",
        "small": f"{headline(small)}\n\n{verdicts(small)}",
        "peers": peers(runs),
        "simple-models": simple_models(runs),
        "few-labels": few_labels(every),
        "ablation": ablation(),
        "reuse": reuse(),
        "noise": noise(),
        "history": report_history.accuracy(),
        "rel-f1": report_history.rel_f1(),
        "history-peers": report_history.beside_peers(),
    }
    blocks |= report_sources.blocks() | report_speed.blocks()
    fill(blocks)
    if "--all" in sys.argv:
        print(*(f"## {name}\n\n{table}\n" for name, table in blocks.items()), sep="\n")


if __name__ == "__main__":
    main()
