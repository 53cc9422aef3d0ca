"""The tables that compare our results with the papers', for report.py."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from costa_rica import N_FOLDS
from harness import RESULTS, Record, read_results
from pages import markdown
from paper_figures import RATIOS, TABLE_1, TABLE_2, TABLES
from warm_start import EPOCHS, STARTS

from latentab.evaluation.intervals import corrected_t

# Guo and Berkhahn's MAPE, with the last tenth as test rows.
THEIR_MAPE = {
    "knn on codes": 0.290,
    "knn on embedding": 0.116,
    "random-forest on codes": 0.158,
    "random-forest on embedding": 0.108,
    "xgboost on codes": 0.152,
    "xgboost on embedding": 0.115,
    "network": 0.093,
}


def results(name: str) -> list[Record]:
    return [run for run in read_results(RESULTS / f"{name}.jsonl") if not run["case"].get("set")]


def mean_and_error(values: Sequence[float]) -> str:
    if len(values) < 2:
        return f"{values[0]:.3f}" if values else "not run"
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}"


def table_1_in_short() -> str:
    """Without the standard errors, the other networks, and the table that was not run."""
    rows = [line.strip("| ").split(" | ") for line in table_1().splitlines()]
    kept = [i for i, table in enumerate(TABLES, 1) if table != "volkert"]
    wanted = re.compile(r"(linear|lightgbm|xgboost) on raw|recontab")
    cells = (
        [row[0], *(re.sub(r" ± \S+", "", row[i]) for i in kept)]
        for row in rows[2:]
        if wanted.match(row[0])
    )
    return markdown(["", *(TABLES[i - 1] for i in kept)], cells)


def table_1() -> str:
    scores = defaultdict(list)
    for run in results("paper"):
        for name, score in run["test"].items():
            scores[name, run["case"]["table"]].append(score)
    rows = [
        [name, *(f"{mean_and_error(scores[name, t])} ({theirs[t]:.3f})" for t in TABLES)]
        for name, theirs in TABLE_1.items()
    ]
    return markdown(
        ["", *TABLES], [*rows, ["seeds", *(len(scores["recontab", t]) for t in TABLES)]]
    )


def epochs() -> str:
    counts: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in results("paper"):
        for stage, count in run["epochs"].items():
            counts[f"{run['case']['method']}, {stage}"][run["case"]["table"]].append(count)
    tables = [table for table in TABLES if any(table in found for found in counts.values())]
    rows = (
        [name, *(round(np.mean(found[t])) if t in found else "" for t in tables)]
        for name, found in sorted(counts.items())
    )
    return markdown(["mean epochs", *tables], rows)


def table_2() -> str:
    runs = {
        table: [r["test"] for r in results("corruption") if r["case"]["table"] == table]
        for table in TABLES
    }
    rows = (
        [
            table,
            *(
                f"{mean_and_error([run[i] for run in runs[table]])} ({TABLE_2[table][r]:.3f})"
                for i, r in enumerate(RATIOS)
            ),
        ]
        for table in TABLES
    )
    return markdown(["ratio", *map(str, RATIOS)], rows)


def rossmann() -> str:
    runs = read_results(RESULTS / "rossmann.jsonl")
    recipe = [run["test_mape"] for run in runs if run["case"].get("recipe")]
    ours, singles = max(recipe, key=len), [each["network"] for each in recipe]
    [mean] = (run["test_mape"]["network"] for run in runs if "networks" in run["case"])
    rows = [
        ["one network", f"{min(singles):.3f} to {max(singles):.3f}", ""],
        ["the mean of five", f"{mean:.3f}", f"{THEIR_MAPE['network']:.3f}"],
    ]
    for name in (name for name in ours if name != "network"):
        rows.append(
            [name, f"{ours[name]:.3f}", f"{THEIR_MAPE[name]:.3f}" if name in THEIR_MAPE else ""]
        )
    return markdown(["test MAPE", "ours", "theirs"], rows)


def rossmann_variants() -> str:
    rows = (
        [
            f"{run['case']['example']}: {name}",
            *(run["case"]["set"][-2:] or ["", ""]),
            run["case"].get("share", 1),
            f"{score:.3f}",
        ]
        for run in read_results(RESULTS / "rossmann.jsonl")
        if not {"recipe", "networks"} & run["case"].keys()
        for name, score in run["test_mape"].items()
    )
    return markdown(["", "split", "stopping", "share of the time", "test MAPE"], rows)


def warm_start() -> str:
    runs = results("warm_start")
    rows = (
        [
            start,
            *(
                mean_and_error(
                    [
                        r["mape"]
                        for r in runs
                        if (r["case"]["start"], r["case"]["epochs"]) == (start, n)
                    ]
                )
                for n in EPOCHS
            ),
        ]
        for start in STARTS
    )
    return markdown(["epochs", *map(str, EPOCHS)], rows)


def costa_rica() -> str:
    runs = sorted(results("costa_rica"), key=lambda run: (run["case"]["seed"], run["case"]["fold"]))
    without, with_members = (
        [run["test"] for run in runs if run["case"]["members"] == flag] for flag in (False, True)
    )

    def column(folds: list[Record], name: str) -> np.ndarray:
        return np.array([fold[name] for fold in folds])

    def interval(gains: np.ndarray) -> str:
        half = corrected_t(gains.tolist(), N_FOLDS)
        ends = (gains.mean(), gains.mean() - half, gains.mean() + half)
        return "{:+.3f} ({:+.3f} to {:+.3f})".format(*ends).replace("-", "−") if gains.any() else ""

    trees = column(without, "lightgbm on raw")
    rows = []
    # A run fits some candidates only where they may pay, so not every fold has them all.
    for name in (name for name in without[0] if all(name in run["test"] for run in runs)):
        before, after = column(without, name), column(with_members, name)
        rows.append(
            [
                name.replace("_", " "),
                f"{before.mean():.3f}",
                f"{after.mean():.3f}",
                interval(after - before),
                interval(after - trees),
            ]
        )
    return markdown(
        [
            "",
            "households only",
            "with members",
            "gain from members",
            "with members, over raw LightGBM",
        ],
        rows,
    )


def blocks() -> dict[str, str]:
    tables = (epochs, table_2, rossmann, rossmann_variants, warm_start, costa_rica)
    whole = {"table_1": table_1_in_short(), "table_1_whole": table_1()}
    return whole | {table.__name__: table() for table in tables}
