"""The history benchmark's tables, which report.py writes into docs/figures.md."""

import numpy as np
from harness import RESULTS, Record, read_results
from history_tables import LARGER
from pages import markdown

PEERS = {"featuretools": "featuretools", "getml": "getML"}
# Others' figures for dnf, top3 and position.
REL_F1 = {
    "frozen": {
        "RelBench's graph network": ("0.726", "0.755", "4.022"),
        "RelGNN": ("0.753", "0.857", "3.798"),
        "RDBLearn, rerun by a third party": ("0.715", "0.780", "3.889"),
    },
    "rolling": {
        "the mean of the last five events": ("0.808", "0.925", "2.921"),
        "KumoRFM-2": ("0.846", "0.922", "2.854"),
    },
}


def reported() -> dict[str, Record]:
    """Each data set's run with default settings, seed 0 and the test rows."""
    usual = {"seed": 0, "development": False, "columns_only": False, "set": []}
    runs = read_results(RESULTS / "history.jsonl")
    return {run["case"]["table"]: run for run in runs if usual.items() <= run["case"].items()}


def accuracy() -> str:
    rows, gains = list[list[object]](), {}
    for table, run in reported().items():
        errors = run["errors"]
        gains[table] = 100 * (1 - errors["champion"] / errors["first hour"])
        shown = (f"{errors[name]:.4f}" for name in ("source", "first hour", "history", "champion"))
        rows.append([table, f"{len(run['columns'])} of {run['n_candidates']:,}", *shown])
        rows[-1].append(gains[table])
    larger = [gains[table] for table in LARGER]
    for name, value in (("median", np.median(larger)), ("worst", min(larger))):
        rows.append([f"**{name}**, without berka", *[""] * 5, float(value)])
    errors_of = ["source columns", "first hour", "our history", "champion"]
    return markdown(["", "columns kept", *errors_of, "lift over first hour"], rows)


def beside_peers() -> str:
    ours, rows = reported(), []
    found = read_results(RESULTS / "history_peers.jsonl")
    for peer in sorted(found, key=lambda each: (each["case"]["peer"], each["case"]["table"])):
        own, share = ours[peer["case"]["table"]], peer["n_timed_cutoffs"] / peer["n_cutoffs"]
        seconds, about = peer["seconds"] / share, "about " if share < 1 else ""
        rows.append(
            [
                f"{PEERS[peer['case']['peer']]} on {peer['case']['table']}",
                "not measured" if peer["error"] is None else f"{peer['error']:.4f}",
                f"{own['errors']['history']:.4f}",
                f"{peer['n_columns']:,} in {about}{seconds:,.1f} s",
                f"{own['n_candidates']:,} in {own['candidate_seconds']:.1f} s",
                f"{about}{seconds / own['candidate_seconds']:,.1f}×",
            ]
        )
    header = ["", "their error", "our error", "their columns", "our columns", "we are faster by"]
    return markdown(header, rows)


def rel_f1() -> str:
    runs = [run for run in read_results(RESULTS / "relbench_f1.jsonl") if not run["case"]["set"]]
    runs, rows = [run for run in runs if not run["case"]["development"]], []
    for protocol, published in REL_F1.items():
        rows += [[f"{protocol}: {name}", *figures] for name, figures in published.items()]
        own = (
            [run["scores"][protocol] for run in runs if run["case"]["table"] == task]
            for task in ("dnf", "top3", "position")
        )
        rows.append([f"{protocol}: **latentab**", *(f"{np.mean(each):.3f}" for each in own)])
    return markdown(["", "dnf (AUROC)", "top3 (AUROC)", "position (MAE)"], rows)
