"""Write the speed benchmarks' results into docs/scale.md."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from harness import RESULTS
from pages import fill, markdown

PEERS = {
    "mlp": ("pytorch_tabular's MLP", 3),
    "transformer": ("pytorch_tabular's FT-Transformer", 2),
    "switchtab": ("ts3l's SwitchTab", 2),
}


def judged(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def training(results: dict[str, Any]) -> dict[str, str]:
    rates, races = [], []
    for found in results["rates"]:
        (peer, target), ratio = PEERS[found["peer"]], found["ours"] / found["theirs"]
        figures = (f"{found['ours']:,.0f}", f"{found['theirs']:,.0f}", f"{ratio:.1f}×")
        verdict = judged(f"{target}×", ratio >= target)
        how = " with `compile`," if found["compiled"] else ""
        rates.append([f"`{found['encoder']}`{how} beside {peer}", *figures, verdict])
    for found in results["races"]:
        ours, theirs = found["ours"] or float("inf"), found["theirs"]
        races.append(
            [
                found["table"],
                f"{found['their_loss']:.4f} in {theirs:.1f} s",
                f"{ours:.1f} s",
                f"{ours / theirs:.2f}",
                judged("0.2", ours <= theirs / 5),
                f"{found['our_loss']:.4f} in {found['our_end']:.0f} s",
            ]
        )
    return {
        "rates": markdown(["rows a second", "ours", "theirs", "ratio", "target"], rates),
        "races": markdown(
            ["table", "their best", "we reach it", "ratio", "target", "our best"], races
        ),
    }


def costs(results: dict[str, Any]) -> dict[str, str]:
    earlier, now = results["earlier"], results["now"]

    def compared(title: str, key: str, target: float, inner: str = "") -> list[str]:
        """A target above 1 is the least ratio, one below is the most, and 0 is none."""
        before, after = (each[key][inner] if inner else each[key] for each in (earlier, now))
        met = after / before >= target if target > 1 else after / before <= target
        shown = (f"{x:,.0f}" if x >= 100 else f"{x:.1f}" for x in (before, after))
        return [
            title,
            *shown,
            f"{after / before:.2f}",
            judged(f"{target:g}", met) if target else "",
        ]

    def limited(title: str, value: float, limit: float) -> list[str]:
        return [title, f"{value:.3g}", judged(f"{limit:g}", value <= limit)]

    beside = [
        compared("A default run on bank, seconds", "embedded", 0, "seconds"),
        compared("Its overhead, with embedded servers", "embedded", 0.5, "overhead"),
        compared("Its overhead, with servers running", "served", 0.5, "overhead"),
        compared("One row through `Embedder`, ms", "embedder", 0.2),
        compared("One row through the MLflow champion, ms", "mlflow", 0.2),
        compared("`embed` from file to file, rows a second", "embed", 2.5),
        compared("A run on 26 classes, seconds", "letters", 0, "seconds"),
        compared("Its home, MB", "letters", 0, "megabytes"),
    ]
    letters, run = now["letters"], now["embedded"]
    alone = [
        limited("The home of 26 classes, MB", letters["megabytes"], 60),
        limited("That run, in fits of a plain LightGBM", letters["seconds"] / now["one_fit"], 15),
        limited("A run on arcene (200 × 10,000), seconds", now["arcene"], 90),
        *(
            limited(f"bank with `--total-time-budget {budget}`, seconds", s, 1.2 * float(budget))
            for budget, s in now["budgets"].items()
        ),
        limited("The `explain` step, in % of a run", 100 * run["explain"] / run["seconds"], 15),
        limited("`--reasons`, in plain predictions", now["predict"] / now["reasons"], 20),
        limited("`similar` among a million rows, seconds once loaded", now["similar"]["later"], 1),
    ]
    return {
        "beside": markdown(["", "946706e", "now", "ratio", "target"], beside),
        "limits": markdown(["", "now", "target"], alone),
    }


def commands(results: dict[str, Any]) -> dict[str, str]:
    cold = results["cold"]
    limits = (
        ("`embed` of one row (twice `import torch`)", cold["embed"], 2 * cold["import torch"]),
        ("`versions`", cold["versions"], 1),
    )
    times = [[name, f"{s:.3g}", judged(f"{limit:.3g}", s < limit)] for name, s, limit in limits]
    rates = []
    for name, title in (("bank", "`auto`, with scores"), ("scoreless", "`recontab-self`")):
        found = results["rates"][name]
        share, trees = found["files"] / found["forward"], found.get("trees")
        rates.append(
            [
                title,
                f"{found['files']:,.0f}",
                f"{found['forward']:,.0f}",
                f"{share:.0%}",
                judged("60%", share >= 0.6),
                f"{share + found['files'] / trees:.0%}" if trees else "",
                f"{found['forward_gflops']:.0f} of {found['matmul_gflops']:.0f}",
            ]
        )
    header = ["rows a second", "files", "forward", "ratio", "target", "with trees", "GFLOP/s"]
    return {
        "commands": markdown(["on bank", "seconds", "target"], times),
        "embedding": markdown(header, rates),
    }


def scale(results: list[dict[str, Any]]) -> dict[str, str]:
    small, large, rows = results[0], results[-1], []
    for command, limit in (("run", 3), ("embed", 1.5)):
        costs = [
            f"{r[command]['seconds']:.0f} s, {r[command]['gigabytes']:.2f} GB" for r in results
        ]
        ratio = large[command]["seconds"] / small[command]["seconds"]
        verdicts = (
            judged("11×", ratio <= 11),
            judged(f"{limit} GB", large[command]["gigabytes"] < limit),
        )
        rows.append([f"`{command}`", *costs, f"{ratio:.1f}×", ", ".join(verdicts)])
    shares = [r["update"]["seconds"] / r["embed"]["seconds"] for r in results]
    costs = [
        f"{r['update']['seconds']:.0f} s, {share:.0%} of `embed`"
        for r, share in zip(results, shares, strict=True)
    ]
    rows.append(["`update` of 1%", *costs, "", judged("10% at each size", max(shares) < 0.1)])
    header = ["", *(f"{r['rows']:,} rows" for r in results), "time grows", "targets"]
    return {"scale": markdown(header, rows)}


def history(results: list[dict[str, Any]]) -> dict[str, str]:
    small, rows = results[0], []
    for found in results:
        verdicts = []
        if found is not small:
            verdicts.append(judged("3 GB", found["gigabytes"] < 3))
        if found is not small and not found["dask"]:
            ratio = max(found[key] / small[key] for key in ("derive_seconds", "seconds"))
            verdicts.append(judged("12× the time", ratio <= 12))
        size = f"{found['events']:,} events, {found['rows']:,} rows"
        rows.append(
            [
                f"{size}, `--dask local`" if found["dask"] else size,
                found["columns"],
                f"{found['derive_seconds']:.0f} s",
                f"{found['seconds']:.0f} s",
                f"{found['gigabytes']:.2f} GB",
                ", ".join(verdicts),
            ]
        )
    header = ["", "columns kept", "history", "whole run", "memory", "targets"]
    return {"history": markdown(header, rows)}


def labels(found: dict[str, Any]) -> dict[str, str]:
    seconds = found["seconds"]
    verdicts = [
        judged("no longer than history", seconds["labels"] <= seconds["history"]),
        judged("3 GB", found["gigabytes"] < 3),
    ]
    size = "{events:,} events, {dates} dates, {rows:,} rows".format(**found)
    row = [size, *(f"{each:.0f} s" for each in seconds.values()), f"{found['gigabytes']:.2f} GB"]
    return {"labels": markdown(["", *seconds, "memory", "targets"], [[*row, ", ".join(verdicts)]])}


def refresh(results: list[dict[str, Any]]) -> dict[str, str]:
    small, large = results = sorted(results, key=lambda found: found["events"])

    def row(title: str, cell: Callable[[dict[str, Any]], str], target: str = "") -> list[str]:
        return [title, *map(cell, results), target]

    def costs(found: dict[str, Any]) -> str:
        return f"{found['seconds']:.0f} s, {found['gigabytes']:.1f} GB"

    def allowed(found: dict[str, Any]) -> float:
        return 2 * found["delivered"] + found["new_rows"]

    share = large["seconds"] / large["every_row"]["seconds"]
    limits = (
        judged("3 GB", large["gigabytes"] < 3),
        judged("2× the time", large["seconds"] <= 2 * small["seconds"]),
    )
    rows = [
        row("The first run", lambda found: costs(found["run"])),
        row("A refresh that reaches every row", lambda found: costs(found["every_row"])),
        row("A daily refresh", costs, ", ".join(limits)),
        row(
            "Its time, as a share of every row's",
            lambda found: f"{found['seconds'] / found['every_row']['seconds']:.1%}",
            judged("10%", share <= 0.1),
        ),
        row("The same from a log that is one file", lambda found: costs(found["one_file"])),
        row("Twice the deliveries, plus the new rows", lambda f: f"{allowed(f) / 1e6:.0f} MB"),
        row(
            f"The home's growth in {large['refreshes']} refreshes",
            lambda found: f"{found['growth'] / 1e6:.0f} MB",
            judged("the row above", large["growth"] <= allowed(large)),
        ),
    ]
    header = ["", *(f"{r['events']:,} events, {r['rows']:,} rows" for r in results), "target"]
    return {"refresh": markdown(header, rows)}


def store(results: dict[str, Any]) -> dict[str, str]:
    few, many = results["versions"][0], results["versions"][-1]
    times = []
    for name, before in few["seconds"].items():
        after = many["seconds"][name]
        verdict = judged("2×", after <= 2 * before)
        times.append([f"`{name}`", f"{before:.2f}", f"{after:.2f}", after / before, verdict])
    writes = [
        [
            f"{found['rows_per_file']:,}" if found["rows_per_file"] else "not set",
            found["files"],
            f"{found['written'] / 1e6:.1f} of {found['bytes'] / 1e6:.0f} MB",
            judged("a tenth", found["written"] < found["bytes"] / 10),
        ]
        for found in results["corrections"]
    ]
    header = ["seconds", *(f"{each['versions']:,} versions" for each in (few, many)), "ratio"]
    return {
        "versions": markdown([*header, "target"], times),
        "corrections": markdown(["`rows_per_file`", "files", "written", "target"], writes),
    }


def main() -> None:
    blocks = defaultdict[str, str](lambda: "*This table has no recorded result.*")
    for section in (training, costs, commands, scale, history, labels, refresh, store):
        if not (path := RESULTS / f"speed-{section.__name__}.json").exists():
            continue
        stored = json.loads(path.read_bytes())
        machine = "{cores} cores of an {cpu}, {} bfloat16".format(
            "with" if stored["machine"]["bfloat16"] else "without", **stored["machine"]
        )
        for name, table in section(stored["results"]).items():
            blocks[name] = f"{table}\n\n*On {machine}.*"
    fill("scale.md", blocks)


if __name__ == "__main__":
    main()
