"""Making the libraries' imports quicker, which are most of a short command's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and little garbage. Searching them takes a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_for_training() -> None:
    with importing():
        for module in ("flows", "validation.checking", "pipeline.recording"):
            import_module(f"latentab.{module}")
