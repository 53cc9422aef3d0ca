"""Progress bars on standard error. They appear only in a terminal, and are erased when done."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

hidden = ContextVar("hidden", default=False)
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Show a bar, and yield a function that sets the fraction of the work done, from 0 to 1."""
    if hidden.get() or not console.is_terminal:
        # Not Progress(disable=True), which in rich 14.0 still prints an empty line.
        yield lambda share: None
        return
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(description, total=1.0)
        yield lambda share: bar.update(task, completed=share)


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """Hide the progress bars that are started inside the block."""
    token = hidden.set(True)
    try:
        yield
    finally:
        hidden.reset(token)
