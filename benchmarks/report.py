"""Fill the tables of docs/benchmarks.md from the result files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from harness import RESULTS, Record, read_results
from pages import fill, markdown

BASELINE = "lightgbm on raw"
Measure = Callable[[Record], float]


def lift_of(name: str) -> Measure:
    def measure(run: Record) -> float:
        errors = run["errors"]
        return 100 * (
            1 - errors[run["champion"] if name == "champion" else name] / errors[BASELINE]
        )

    return measure


def by_table(runs: Iterable[Record], measure: Measure) -> dict[str, float]:
    found = defaultdict(list)
    for run in runs:
        found[run["case"]["table"]].append(measure(run))
    return {table: float(np.mean(values)) for table, values in sorted(found.items())}


def with_summary(columns: dict[str, dict[str, float]], seconds: Sequence[float] = ()) -> str:
    tables = sorted({table for column in columns.values() for table in column})
    rows: list[list[object]] = [
        [t, *(column.get(t, "") for column in columns.values())] for t in tables
    ]
    for name, reduce in (("mean", np.mean), ("median", np.median), ("worst", np.min)):
        rows.append([f"**{name}**", *(float(reduce([*c.values()])) for c in columns.values())])
    if seconds:
        rows.append(["seconds a run", *map(round, seconds)])
    return markdown(["", *columns], rows)


def headline(runs: list[Record]) -> str:
    names = {
        "raw + `emb_*`": "lightgbm on raw+embedding",
        "raw + `emb_*` + `score_*`": "lightgbm on raw+embedding+scores",
        "`score_*` as it is": "blend on scores",
        "champion": "champion",
        "control: bagged raw trees": "bagged-lightgbm on raw",
    }
    return with_summary({title: by_table(runs, lift_of(name)) for title, name in names.items()})


def verdicts(runs: list[Record]) -> str:
    counts = Counter(run["verdict"] for run in runs)
    shortfalls = [r["errors"][r["champion"]] - r["errors"][BASELINE] for r in runs]
    n_clear = sum(s > run["champion_half_width"] for s, run in zip(shortfalls, runs, strict=True))
    return (
        f"Of the {len(runs)} runs, {counts['helps']} ended with *helps*, "
        f"{counts['no clear difference']} with *no clear difference* and "
        f"{counts['hurts']} with *hurts*.\nThe champion was worse than raw LightGBM in "
        f"{sum(s > 0 for s in shortfalls)}, and worse by more than its 95% interval in {n_clear}."
    )


def peers(runs: list[Record]) -> str:
    ours = {(run["case"]["table"], run["case"]["seed"]): run for run in runs}
    titles = {
        "tuned_lightgbm": "tuned LightGBM",
        "realmlp": "RealMLP",
        "autogluon": "AutoGluon, seed 0",
    }
    found: dict[str, list[Record]] = {"champion": runs, **{title: [] for title in titles.values()}}
    for peer in read_results(RESULTS / "peers.jsonl"):
        baseline = ours[peer["case"]["table"], peer["case"]["seed"]]["errors"][BASELINE]
        errors = {BASELINE: baseline, "peer": peer["error"]}
        found[titles[peer["case"]["peer"]]].append({**peer, "errors": errors, "champion": "peer"})
    found["champion, seed 0"] = [run for run in runs if run["case"]["seed"] == 0]
    seconds = [float(np.mean([run["seconds"] for run in each])) for each in found.values()]
    return with_summary(
        {title: by_table(each, lift_of("champion")) for title, each in found.items()}, seconds
    )


def simple_models(runs: list[Record]) -> str:
    names = [
        f"{model} on {features}"
        for model in ("linear", "neighbours")
        for features in ("raw", "embedding")
    ]
    return with_summary({name: by_table(runs, lift_of(name)) for name in names})


def few_labels(every: list[Record]) -> str:
    names = (
        BASELINE,
        "lightgbm on raw+embedding+scores",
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


def noise() -> str:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for run in read_results(RESULTS / "noise.jsonl"):
        counts[run["case"]["design"]][run["verdict"]] += 1
    counts["**all**"] = sum(counts.values(), Counter())
    outcomes = ("helps", "no clear difference", "hurts")
    return markdown(
        ["design", *outcomes],
        ([name, *(found[o] for o in outcomes)] for name, found in counts.items()),
    )


def main() -> None:
    every = [run for run in read_results(RESULTS / "lift.jsonl") if not run["case"]["set"]]
    runs = [run for run in every if run["case"]["labels"] == 1]
    blocks = {
        "headline": f"{headline(runs)}\n\n{verdicts(runs)}",
        "peers": peers(runs),
        "simple-models": simple_models(runs),
        "few-labels": few_labels(every),
        "ablation": ablation(),
        "noise": noise(),
    }
    fill("benchmarks.md", blocks)


if __name__ == "__main__":
    main()
