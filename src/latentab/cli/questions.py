"""What people read about a question: its run, its backtest and its inspection."""

import shlex
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from latentab.report import numbers

Document = dict[str, Any]

_MAX_DATES = 16


def question_line(question: Document) -> str:
    return (
        "Question: {label}, for each {id} over the next {horizon}; asked every {every}, of those "
        "with an event in the last {active}"
    ).format(**question)


def next_command(result: Document) -> str:
    """Return the command that scores the entities, as of the newest date that has rows."""
    at, name = shlex.quote(str(result["question"]["last_date"])), result["name"]
    return f"latentab predict {name} --at {at} --out {name}-scores.csv"


def show_backtest(console: Console, result: Document) -> None:
    if result["question"]:
        console.print(question_line(result["question"]))
    table = Table("period from", box=box.SIMPLE_HEAD)
    for header in ("rows", result["metric"], result["baseline"]["name"]):
        table.add_column(header, justify="right")
    for period in result["periods"]:
        scores = (period[key] for key in ("score", "baseline"))
        cells = ("not scored" if score is None else numbers.score(score) for score in scores)
        table.add_row(str(period["start"]), f"{period['rows']:,}", *cells)
    score = result["score"]
    means = map(numbers.score, (score["value"], result["baseline"]["value"]))
    table.add_row("mean", "", *means, style="bold")
    table.add_row("95% interval", "", numbers.span(score["low"], score["high"], numbers.score))
    console.print(table)
    console.print(f"Report:   {result['report']}")
    console.print(f"Compare:  latentab ui  (run {result['mlflow_run_id']})\n")
    console.print(result["sentence"], style="bold")


def show_dates(console: Console, question: Document) -> None:
    dates = question["dates"]
    rest = len(dates) - _MAX_DATES
    table = Table(
        "date", box=box.SIMPLE_HEAD, caption=f"and {rest:,} more in --json" if rest > 0 else None
    )
    for header in ("entities", "labelled", "label rate" if question["is_rate"] else "mean label"):
        table.add_column(header, justify="right")
    for date in dates[-_MAX_DATES:]:
        mean = date["label_rate"]
        shown = (
            "" if mean is None else f"{mean:.1%}" if question["is_rate"] else numbers.score(mean)
        )
        table.add_row(str(date["date"]), f"{date['entities']:,}", f"{date['labelled']:,}", shown)
    console.print(question_line(question))
    console.print(table)
