"""Progress lines and warnings, on standard error."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from latentab.cli.printable import printable
from latentab.runtime import progress


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            progress.console.print(f"warning: {printable(record.getMessage())}", style="yellow")
        else:
            progress.console.print(printable(record.getMessage()), style="dim")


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
