"""A quick start for the commands that only apply a stored model."""

import gc
import sys
from importlib import import_module


def preload() -> None:
    """Only for a process that is ours alone: its LightGBM will lack the scikit-learn classes."""
    # LightGBM imports these wherever it finds them, which takes as long as torch does.
    hidden = [name for name in ("pandas", "sklearn") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()  # imports make many objects and no garbage
    try:
        import_module("lightgbm")
    finally:
        for name in hidden:
            del sys.modules[name]
    import_module("latentab.pipeline.applying")
    gc.freeze()
    gc.enable()
