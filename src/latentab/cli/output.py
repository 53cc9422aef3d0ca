"""What people read: progress lines on standard error, results on standard output."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from latentab import progress

Document = dict[str, Any]
_MAX_WEIGHTS = 20


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            progress.console.print(f"warning: {record.getMessage()}", style="yellow")
        else:
            progress.console.print(record.getMessage(), style="dim")


@contextmanager
def logging_to_console() -> Iterator[None]:
    """Show our own log, and hide the libraries' warnings, which users cannot act on."""
    logger, handler = logging.getLogger("latentab"), _ConsoleHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with warnings.catch_warnings(record=True):
            yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def show(command: str, result: Document) -> None:
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 140
    if command in ("embed", "predict"):
        console.print(f"Wrote {result['n_rows']:,} rows to {result['path']}")
    elif command == "update":
        counts = f"Added {result['added']:,} rows and changed {result['changed']:,}"
        console.print(f"{counts}; {result['name']} is at version {result['version']}.")
    elif command == "versions":
        console.print(_versions_table(result["versions"]))
    elif command == "neighbours":
        table = Table(result["column"], f"distance from {result['value']}", box=box.SIMPLE_HEAD)
        for found in result["neighbours"]:
            table.add_row(found["value"], f"{found['distance']:.4f}")
        console.print(table)
    elif command == "sweep":
        _show_sweep(console, result)
    elif command == "ui":
        console.print(f"MLflow UI: {result['url']}")
    else:
        if command == "show":
            console.print(_lineage_table(result["manifest"]))
            if weights := result["manifest"]["encoder"]["input_weights"]:
                console.print(_weights_table(weights))
        _show_version(console, result)


def _show_version(console: Console, result: Document) -> None:
    if result["scores"]:
        console.print(_scores_table(result))
    state = "current" if result["current"] else "not current"
    console.print(f"{result['name']} version {result['version']} ({state}): {result['path']}")
    files = "".join(f"[{c}]" if c in "*?[" else c for c in result["path"]) + "/*.parquet"
    console.print(f"Read it:  polars.read_parquet({files!r})")
    if result["lookups"]:
        console.print(
            f"Lookups:  {Path(result['path']).with_name('lookups')}  (they have seen the training "
            "labels)"
        )
    console.print(f"Compare:  latentab ui  (run {result['mlflow_run_id']})\n")
    if result["label_exposed"]:
        console.print(
            "Label-exposed: some rows' embeddings have seen their own labels; the warnings say "
            "which."
        )
    if result["refitted"]:
        console.print("Refitted on all labelled rows; the scores are from before the refit.")
    if lift := result["lift"]:
        console.print(
            f"Of the lift, {lift['from_embeddings']:+.3g} is owed to emb_* and "
            f"{lift['from_scores']:+.3g} to score_* ({lift['method']})."
        )
        console.print(result["sentence"], style="bold")


def _show_sweep(console: Console, result: Document) -> None:
    table = Table(*result["best"], box=box.SIMPLE_HEAD, caption="Each point's champion")
    for header in (f"validation {result['metric']}", f"test {result['metric']}", "lift", ""):
        table.add_column(header, justify="right")
    for point in result["summary"]:
        scores, best = point["champion"], point["settings"] == result["best"]
        cells = [
            _number(scores[split])
            + (f" ± {error:.2g}" if (error := scores[f"{split}_error"]) is not None else "")
            for split in ("validation", "test")
        ]
        mark = "best on validation" if best else ""
        table.add_row(
            *map(str, point["settings"].values()),
            *cells,
            f"{point['lift']:+.3g}",
            mark,
            style="bold" if best else None,
        )
    console.print(table)
    console.print(f"Every model: {result['plot']}")
    console.print(f"Compare:     latentab ui  (run {result['mlflow_run_id']})")


def _weights_table(weights: dict[str, float]) -> Table:
    rest = len(weights) - _MAX_WEIGHTS
    caption = f"and {rest:,} more in --json" if rest > 0 else None
    table = Table("rank", "column", "input weight", "", box=box.SIMPLE_HEAD, caption=caption)
    largest = max(weights.values()) or 1
    for rank, (name, weight) in enumerate(list(weights.items())[:_MAX_WEIGHTS], 1):
        table.add_row(str(rank), name, f"{weight:.3f}", "#" * round(30 * weight / largest))
    return table


def _scores_table(result: Document) -> Table:
    table = Table("model", "features", box=box.SIMPLE_HEAD)
    for split in ("validation", "test"):
        table.add_column(f"{split} {result['metric']}", justify="right")
    table.add_column()
    marks = {"champion": "champion", "best_raw": "best raw", "best_learned": "best learned"}
    for score in result["scores"]:
        mark = next((text for key, text in marks.items() if result[key] == score), "")
        cells = (_number(score["validation"]), _number(score["test"]), mark)
        table.add_row(score["model"], score["features"], *cells, style="bold" if mark else None)
    return table


def _versions_table(versions: list[Document]) -> Table:
    headers = ("version", "created (UTC)", "by", "rows", "encoder", "champion", "verdict")
    table = Table(*headers, box=box.SIMPLE_HEAD)
    for version in versions:
        champion = version["champion"]
        table.add_row(
            f"{version['version']}{' (current)' if version['current'] else ''}",
            version["created_at"][:16].replace("T", " "),
            version["made_by"],
            f"{version['n_rows']:,}",
            version["encoder"],
            f"{version['metric']} {_number(champion['test'])}" if champion else "",
            version["verdict"] or "",
        )
    return table


def _lineage_table(manifest: Document) -> Table:
    encoder, columns, split = manifest["encoder"], manifest["columns"], manifest["split"]
    fit = "cross-fitted" if encoder["cross_fitted"] else "plain fit"
    lines = {
        "created": f"{manifest['created_at']} by {manifest['made_by']}",
        "data": manifest["data"]["location"],
        "fingerprint": manifest["data"]["fingerprint"],
        "target": "{target} ({task})".format(**manifest["config"])
        if manifest["evaluation"]
        else "none",
        "rows": ", ".join(f"{n:,} {name}" for name, n in split["rows"].items())
        + f" ({split['method']})",
        "columns": ", ".join(f"{len(names):,} {kind}" for kind, names in columns.items()),
        "encoder": f"{encoder['name']}, {fit}, {encoder['epochs']:g} epochs",
        "space": manifest["space"],
        "warnings": "\n".join(manifest["warnings"]) or "none",
    }
    table = Table(box=None, show_header=False)
    table.add_column(style="dim")
    table.add_column(overflow="fold")
    for line in lines.items():
        table.add_row(*line)
    return table


def _number(value: float) -> str:
    return f"{value:.4f}" if 0.01 <= abs(value) < 100 else f"{value:.6g}"
