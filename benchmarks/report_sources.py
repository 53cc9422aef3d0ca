"""Fill the tables of docs/reproductions.md from the result files."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from costa_rica import N_FOLDS
from harness import RESULTS, Record, read_results
from pages import fill, markdown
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
    scores = defaultdict(list)
    for run in read_results(RESULTS / "rossmann.jsonl"):
        case = run["case"]
        for name in run["test_mape"]:
            scores[case["example"], name, *case["set"]].append(
                (run["test_mape"][name], run["test_rmspe"][name])
            )
    rows = [
        [
            ", ".join([f"`{example}`: {name}", *(f"`{setting}`" for setting in settings)]),
            *map(mean_and_error, zip(*found, strict=True)),
            f"{THEIR_MAPE[name]:.3f}" if example == "rossmann" and name in THEIR_MAPE else "",
        ]
        for (example, name, *settings), found in scores.items()
    ]
    return markdown(["", "MAPE", "RMSPE", "their MAPE"], rows)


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


def main() -> None:
    blocks = (table_1, epochs, table_2, rossmann, warm_start, costa_rica)
    fill("reproductions.md", {block.__name__: block() for block in blocks})


if __name__ == "__main__":
    main()
