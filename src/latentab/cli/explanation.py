"""What ``latentab explain`` prints."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from latentab.explanation.record import Explanation
from latentab.models.metrics import METRICS
from latentab.report.numbers import score, signed_alike, span

_MAX_COLUMNS, _MAX_SLICES = 20, 12


def show_explanation(console: Console, result: dict[str, Any]) -> None:
    found = Explanation.model_validate(result)
    metric = METRICS[found.metric].title
    console.print(
        f"{result['name']} version {result['version']}: {result['champion']}, on {found.rows:,} "
        f"rows that it has not learned from. Its {metric} there is {_score(found.score)}.\n",
        style="bold",
    )
    console.print(f"Importance: how much worse the {metric} gets when a column is shuffled.")
    signed = signed_alike(each.value for each in found.importance[:_MAX_COLUMNS])
    rows = [(i.column, signed(i.value), span(i.low, i.high, signed)) for i in found.importance]
    console.print(_table(("column", "importance", "95% interval"), rows[:_MAX_COLUMNS], len(rows)))
    console.print("Slices, weakest first. Only those marked weak are worse than chance explains.")
    shown = [
        each
        for rank, each in enumerate(found.slices)
        if rank < _MAX_SLICES or each.weak or each.column in result["named_slices"]
    ]
    cells = (
        (
            s.column,
            s.value,
            f"{s.rows:,}",
            _score(s.score),
            span(s.low, s.high, score),
            "weak" * s.weak,
        )
        for s in shown
    )
    headers = "column", "value", "rows", metric, "95% interval", ""
    console.print(_table(headers, cells, len(found.slices)))
    if classes := found.classes:
        console.print(f"Probabilities are off by {classes.calibration_error:.1%} on average.")
        for cut in classes.top:
            console.print(
                f"The top {cut.flagged:.0%} of rows hold {cut.recall:.0%} of the class "
                f"{classes.classes[1]!r}, at a precision of {cut.precision:.0%}."
            )
    for each in found.numbers.coverage if found.numbers else ():
        console.print(
            f"--interval {each.level} holds {each.covered:.1%} of the true values, and is "
            f"{score(each.width)} wide on average."
        )


def _score(value: float | None) -> str:
    return "undefined" if value is None else score(value)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]], n_rows: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*row)
    rest = n_rows - table.row_count
    table.caption = f"and {rest:,} more in --json" if rest else None
    return table
