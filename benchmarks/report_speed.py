"""Write the speed benchmarks' results into docs/scale.md."""

import json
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
        rates.append([f"`{found['encoder']}` beside {peer}", *figures, verdict])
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


def commands(results: dict[str, Any]) -> dict[str, str]:
    cold, embedded = results["cold"], results["embedded"]
    limits = (
        ("A default `run`", embedded["seconds"], 180),
        ("Its overhead, with embedded servers", embedded["overhead"], 35),
        ("Its overhead, with servers running", results["served"]["overhead"], 15),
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
    blocks = {}
    for section in (training, commands, scale, history, store):
        stored = json.loads((RESULTS / f"speed-{section.__name__}.json").read_bytes())
        machine = "{cores} cores of an {cpu}, {} bfloat16".format(
            "with" if stored["machine"]["bfloat16"] else "without", **stored["machine"]
        )
        for name, table in section(stored["results"]).items():
            blocks[name] = f"{table}\n\n*On {machine}.*"
    fill("scale.md", blocks)


if __name__ == "__main__":
    main()
