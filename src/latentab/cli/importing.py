"""Making the libraries' imports quicker, which are most of a short command's time."""

import gc
import sys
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


def import_for_applying() -> None:
    """Only for a process that is ours alone: its LightGBM will lack the scikit-learn classes."""
    # LightGBM imports these wherever it finds them, which takes as long as torch does.
    hidden = [name for name in ("pandas", "sklearn") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    with importing():
        try:
            import_module("lightgbm")
        finally:
            for name in hidden:
                del sys.modules[name]
        import_module("latentab.pipeline.applying")


def import_for_training() -> None:
    with importing():
        for module in ("flows", "validation.checking", "pipeline.recording"):
            import_module(f"latentab.{module}")
