"""Progress on standard error: in a terminal a bar that is erased when done, and else log lines."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

LINE_SECONDS = 30

T = TypeVar("T")

hidden = ContextVar("hidden", default=False)
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Show a bar, and yield a function that sets the fraction of the work done, from 0 to 1."""
    if hidden.get() or not console.is_terminal:
        told_at = time.monotonic()

        def tell(share: float) -> None:
            nonlocal told_at
            if share < 1 and not hidden.get() and time.monotonic() > told_at + LINE_SECONDS:
                told_at = time.monotonic()
                logging.getLogger("latentab").info("%s: %.0f%%", description, 100 * share)

        yield tell
        return
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(description, total=1.0)
        yield lambda share: bar.update(task, completed=share)


def counted(items: Iterable[T], n_items: int, description: str) -> Iterator[T]:
    """Yield the items under a progress bar, if there are several."""
    if n_items < 2:
        yield from items
        return
    with progress_bar(description) as advance:
        for n_done, item in enumerate(items, 1):
            yield item
            advance(n_done / n_items)


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """Hide the progress bars that are started inside the block."""
    token = hidden.set(True)
    try:
        yield
    finally:
        hidden.reset(token)
