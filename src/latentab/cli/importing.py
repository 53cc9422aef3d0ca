"""Making the libraries' imports quicker, which are most of a short command's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector, which takes a third of the imports' time and finds little."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_for_training() -> None:
    with importing():
        for module in ("flows", "tasks.steps"):
            import_module(f"latentab.{module}")
