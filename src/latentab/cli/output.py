"""What people read: a command's result, on standard output."""

import shlex
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from latentab.cli.questions import next_command, question_line, show_backtest, show_dates
from latentab.places.paths import is_url
from latentab.report import numbers
from latentab.report.advice import short_verdict
from latentab.report.ladder import gain_text
from latentab.report.snippets import reading_snippets

Document = dict[str, Any]
_MAX_DIFFERENCES = 20
_MAX_COLUMNS = 60
_ROLES = {None: "not a feature", "datetime": "date", "text": "free text"}


def show(command: str, result: Document) -> None:
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 140
    if command in _LINES:
        console.print(_LINES[command](result))
    elif command == "versions":
        console.print(_versions_table(result["versions"], result["n_versions"]))
    elif command == "neighbours":
        table = Table(result["column"], f"distance from {result['value']}", box=box.SIMPLE_HEAD)
        for found in result["neighbours"]:
            table.add_row(found["value"], f"{found['distance']:.4f}")
        console.print(table)
    elif command == "similar":
        table = Table(*(result["rows"] or [{}])[0], box=box.SIMPLE_HEAD)
        for *keys, distance in (row.values() for row in result["rows"]):
            table.add_row(*map(str, keys), "" if distance is None else f"{distance:.4f}")
        console.print(table)
    elif command == "explain":
        from latentab.cli.explanation import show_explanation

        show_explanation(console, result)
    elif command == "inspect":
        _show_inspection(console, result)
    elif command == "backtest":
        show_backtest(console, result)
    elif command == "sweep":
        _show_sweep(console, result)
    else:
        if command == "show":
            console.print(_lineage_table(result))
            if result["differences"]:
                console.print(_differences_table(result["differences"], result["version"]))
            if result["scores"]:
                console.print(_scores_table(result))
        _show_version(console, result)


def _written(result: Document) -> str:
    matched = f"; {result['matched']:,} had a match" if "matched" in result else ""
    return f"Wrote {result['n_rows']:,} rows to {result['path']}{matched}"


def _updated(result: Document) -> str:
    counts = f"Added {result['added']:,} rows and changed {result['changed']:,}"
    counts += f" (and found {result['unchanged']:,} stored already)"
    advice = " A monitor's limit calls for 'latentab retrain'." if result["retrain"] else ""
    return f"{counts}; {result['name']} is at version {result['version']}.{advice}"


def _moved(result: Document) -> str:
    before = (
        f", in place of {result['previous']}"
        if result["previous"] not in (None, result["version"])
        else ""
    )
    return f"Version {result['version']} of {result['name']} is current{before}."


def _deleted(result: Document) -> str:
    if result.get("undone"):
        return f"{result['entities']:,} entities may come back, once their rows are sent again."
    purged = f" Purged versions {_listed(result['purged'])}." if result["purged"] else ""
    return (
        f"Removed {result['removed']:,} rows of {result['entities']:,} entities; "
        f"{result['name']} is at version {result['version']}.{purged} What remains:"
        + "".join(f"\n  - {what}" for what in result["remains"])
    )


def _listed(numbers: list[int]) -> str:
    if len(numbers) > 12:
        return f"{numbers[0]}, {numbers[1]}, ... {numbers[-1]} ({len(numbers):,} in all)"
    return ", ".join(map(str, numbers))


def _verified(result: Document) -> str:
    sound = f"Every file matches its checksum (versions {_listed(result['versions'])})."
    return "\n".join([*result["repaired"], *(result["problems"] or [sound])])


def _collected(result: Document) -> str:
    removed, kept = (_listed(result[key]) for key in ("removed", "kept"))
    verb = "Would remove" if result["dry_run"] else "Removed"
    done = (
        f"{verb} versions {removed} ({decimal(result['bytes'])})"
        if removed
        else "Nothing to remove"
    )
    return f"{done}; kept: {kept}."


_LINES: dict[str, Callable[[Document], str]] = {
    **dict.fromkeys(("embed", "predict", "join", "score"), _written),
    "feast": lambda result: (
        f"Wrote the view {result['view']} to {result['path']}. Run 'feast apply' there."
        + " It reads a copy, so repeat this command after each refresh." * result["is_copy"]
    ),
    **dict.fromkeys(("promote", "rollback"), _moved),
    "move": lambda r: (
        f"Moved versions {_listed(r['versions'])} of {r['name']} to {r['store']}. This home "
        f"follows it there.\nRead it:  {reading_snippets(r['path'])['polars']}"
    ),
    "update": _updated,
    "delete": _deleted,
    "verify": _verified,
    "gc": _collected,
    "pin": lambda r: (
        f"Version {r['version']} of {r['name']} is {'' if r['pinned'] else 'not '}pinned."
    ),
    "report": lambda result: result["path"],
    "serve": lambda result: f"Stopped serving {result['name']}.",
    "ui": lambda result: f"MLflow UI: {result['url']}",
}


def _show_version(console: Console, result: Document) -> None:
    """One screenful. The script and the table of all models are left to the report."""
    name, reference = result["name"], f"{result['name']}@{result['version']}"
    if question := result["question"]:
        console.print(question_line(question))
    state = "current" if result["current"] else "not current"
    console.print(f"{name} version {result['version']} ({state}): {result['path']}")
    if (promotion := result["promotion"]) and not promotion["promoted"] and not result["current"]:
        console.print(
            f"Held back: {promotion['reason']} 'latentab promote {reference}' "
            "overrides that, and keeps the rows that have arrived since.",
            style="yellow",
        )
    elif promotion and promotion["promoted"] and "compared_with" in promotion:
        console.print(f"Promoted: {promotion['reason']}")
    if result["label_exposed"]:
        console.print(
            "Label-exposed: some rows' embeddings have seen their own labels; the warnings say "
            "which."
        )
    if result["refitted"]:
        console.print("Refitted on all labelled rows; the scores are from before the refit.")
    if result["lift"]:
        console.print(_ladder_table(result))
        console.print(short_verdict(result["sentence"]))
        console.print(f"\n{result['advice']}\n", style="bold")
    if result["lookups"]:
        folder = Path(result["path"]).with_name("lookups")
        place = "see --json" if is_url(result["path"]) else folder
        console.print(f"Lookups:  {place}  (they have seen the training labels)")
    console.print(f"Read it:  {reading_snippets(result['path'])['polars']}")
    console.print(f"Report:   latentab report {reference}")
    if question and result["current"] and question["last_date"] is not None:
        console.print(f"Next:     {next_command(result)}")
    elif not question:
        verb, out = ("predict", "scores.csv") if result["lift"] else ("embed", "embedded.parquet")
        console.print(f"Next:     latentab {verb} {reference} NEW_ROWS --out {name}-{out}")


def _show_inspection(console: Console, result: Document) -> None:
    n_rows, n_sampled = result["n_rows"], result["n_sampled"]
    roles = Counter(_ROLES.get(c["role"], c["role"]) for c in result["columns"])
    console.print(_columns_table(result))
    judged = f"; judged on {n_sampled:,} of them" if n_sampled < n_rows else ""
    console.print(f"Rows:     {n_rows:,}{judged}")
    console.print(f"Columns:  {', '.join(f'{n:,} {role}' for role, n in roles.most_common())}")
    target = f"{result['target']!r} ({result['task']})" if result["task"] else "none"
    console.print(f"Target:   {target}")
    console.print(f"Split:    {result['split']}\n")
    if result["question"]:
        show_dates(console, result["question"])
    for history in result["history"]:
        console.print(_history_lines(history))
    for sentence in result["advice"]:
        console.print(f"Hint: {sentence}\n", style="yellow")
    path = shlex.quote(result["config"])
    console.print(
        f"Wrote {path}. Edit it, then: latentab run {path}"
        if result["config_written"]
        else f"{path} exists, and is left as it is. --out writes a config elsewhere.",
        style="bold",
    )


def _history_lines(history: Document) -> str:
    names, key = history["candidates"], " + ".join(history["key"])
    examples = ", ".join(names[:: max(len(names) // 5, 1)])
    fate = "a run keeps the useful ones" if history["selects"] else "all are kept"
    return (
        f"History:  {history['name']}, from {history['table'] or 'earlier rows of the table'}\n"
        f"  Events:   {history['n_events']:,}, from {' to '.join(history['event_times'])} "
        f"(the rows are from {' to '.join(history['row_times'])})\n"
        f"  Matched:  {history['match_rate']:.1%} of the rows have events with their {key}\n"
        f"  Windows:  {', '.join([*history['windows'], 'all earlier events'])}\n"
        f"  Columns:  {len(names):,}, such as {examples}; {fate}\n"
    )


def _columns_table(result: Document) -> Table:
    """Of a wide table: the columns that have a hint, then those that are not plain numbers."""
    columns, hinted = result["columns"], {hint["column"] for hint in result["hints"]}
    ranked = sorted(columns, key=lambda c: (c["name"] not in hinted, c["role"] == "number"))
    shown = {column["name"] for column in ranked[:_MAX_COLUMNS]}
    rest = len(columns) - len(shown)
    table = Table(box=box.SIMPLE_HEAD, caption=f"and {rest:,} more in --json" if rest else None)
    for header in ("column", "type", "missing", "distinct", "treated as", "why"):
        justify: Any = "right" if header in ("missing", "distinct") else "left"
        table.add_column(header, justify=justify, overflow="fold")
    for column in columns:
        if (name := column["name"]) in shown:
            share, n_distinct = column["missing_share"], column["n_distinct"]
            table.add_row(
                name if name.isprintable() and name == name.strip() else repr(name),
                column["type"],
                "" if not share else "<1%" if share < 0.01 else f"{share:.0%}",
                "" if n_distinct is None else f"{n_distinct:,}",
                _ROLES.get(column["role"], column["role"]),
                column["why"],
                style="yellow" if name in hinted else None,
            )
    return table


def _show_sweep(console: Console, result: Document) -> None:
    table = Table(*result["best"], box=box.SIMPLE_HEAD, caption="Each point's champion")
    for header in (f"validation {result['metric']}", f"test {result['metric']}", "lift", ""):
        table.add_column(header, justify="right")
    for point in result["summary"]:
        scores, best = point["champion"], point["settings"] == result["best"]
        cells = [
            numbers.score(scores[split])
            + (
                f" ± {numbers.signed(error)[1:]}"
                if (error := scores[f"{split}_error"]) is not None
                else ""
            )
            for split in ("validation", "test")
        ]
        mark = "best on validation" if best else ""
        table.add_row(
            *map(str, point["settings"].values()),
            *cells,
            numbers.signed(point["lift"]),
            mark,
            style="bold" if best else None,
        )
    console.print(table)
    console.print(f"Every model: {result['plot']}")
    console.print(f"Compare:     latentab ui  (run {result['mlflow_run_id']})")


def _scores_table(result: Document) -> Table:
    table = Table("model", "features", box=box.SIMPLE_HEAD)
    for split in ("validation", "test"):
        table.add_column(f"{split} {result['metric']}", justify="right")
    table.add_column()
    marks = {"champion": "champion", "best_raw": "best raw", "best_learned": "best learned"}
    for score in result["scores"]:
        mark = next((text for key, text in marks.items() if result[key] == score), "")
        cells = (numbers.score(score["validation"]), numbers.score(score["test"]), mark)
        table.add_row(score["model"], score["features"], *cells, style="bold" if mark else None)
    return table


def _ladder_table(result: Document) -> Table:
    table = Table("columns", box=box.SIMPLE_HEAD)
    table.add_column(f"test {result['metric']}", justify="right")
    table.add_column("gain (95% interval)")
    without_history = [
        {"columns": "your own columns", "test": result["best_raw"]["test"], "value": None},
        {
            "columns": "with learned columns",
            "test": result["best_learned"]["test"],
            **result["lift"],
        },
    ]
    for rung in result["ladder"] or without_history:
        table.add_row(rung["columns"], numbers.score(rung["test"]), gain_text(rung))
    return table


def _versions_table(versions: list[Document], n_versions: int) -> Table:
    headers = ("version", "created (UTC)", "by", "rows", "encoder", "champion", "verdict")
    rest = n_versions - len(versions)
    caption = f"and {rest:,} more with --all" if rest else None
    table = Table(*headers, box=box.SIMPLE_HEAD, caption=caption)
    for version in versions:
        champion = version["champion"]
        table.add_row(
            f"{version['version']}{_marks(version)}",
            version["created_at"][:16].replace("T", " "),
            version["made_by"],
            f"{version['n_rows']:,}",
            version["encoder"],
            f"{version['metric']} {numbers.score(champion['test'])}" if champion else "",
            version["verdict"] or "",
        )
    return table


def _marks(version: Document) -> str:
    held = version["promotion"] and not version["promotion"]["promoted"] and not version["current"]
    marks = {"current": version["current"], "candidate": held, "pinned": version["pinned"]}
    return "".join(f" ({mark})" for mark, applies in marks.items() if applies)


def _differences_table(found: Document, number: int) -> Table:
    table = Table(
        "changed", f"version {found['against']}", f"version {number}", box=box.SIMPLE_HEAD
    )
    counts = found["rows"] and ", ".join(f"{n:,} {what}" for what, n in found["rows"].items())
    table.add_row("rows", "", counts or "keyed otherwise")
    table.add_row("encoder", "", "the same space" if found["same_space"] else "a new space")
    for prefix, key in (("", "settings"), ("column ", "schema"), ("", "results")):
        for name, values in list(found[key].items())[:_MAX_DIFFERENCES]:
            cells = (
                numbers.score(v) if isinstance(v, float) else "" if v is None else str(v)
                for v in values
            )
            table.add_row(prefix + name, *cells)
    return table


def _lineage_table(result: Document) -> Table:
    manifest, line = (
        result["manifest"],
        [f"{v['version']} ({v['made_by']})" for v in result["lineage"]],
    )
    encoder, columns, split = manifest["encoder"], manifest["columns"], manifest["split"]
    fit = "cross-fitted" if encoder["cross_fitted"] else "plain fit"
    lines = {
        "created": f"{manifest['created_at']} by {manifest['made_by']}",
        "lineage": " < ".join(line if len(line) <= 6 else [*line[:3], "...", *line[-2:]]),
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
    for pair in lines.items():
        table.add_row(*pair)
    return table
