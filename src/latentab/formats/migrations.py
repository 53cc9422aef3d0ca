"""The chain of migrations. Each changes, in memory, the content of one kind of file.

Each kind counts its own versions. The chain is in the order of the store's formats.
"""

from collections.abc import Callable
from typing import Any, Literal

Document = dict[str, Any]
Kind = Literal[
    "derivation", "embedder", "explanation", "inputs", "manifest", "model", "move", "network",
    "predictor", "preparation", "profile", "scorer", "store link", "training folds",
    "tuned network",
]  # fmt: skip


def _adding(**defaults: Any) -> Callable[[Document], None]:
    return lambda stored: stored.update(defaults | stored)


def _name_spelling(stored: Document) -> None:
    """A number without an extent was clipped before it was shifted."""
    for column in stored["columns"]["columns"]:
        column["normalises"] = column.pop("folds", False)
        column["clips"] = column.get("extent") is None


def _keep_definitions(stored: Document) -> None:
    """A derivation held its logs and side tables. ``tables.py`` makes pinned inputs of those."""
    for step in stored["steps"]:
        if step["kind"] == "cross":
            step["normalises"] = step.pop("folds", False)
    stored["histories"] = [history["definition"] for history in stored["histories"]]
    for history in stored["histories"]:
        history["normalises"] = history.pop("folds", False)
        history["lookups"] = history["settings"].pop("lookups", [])
    del stored["references"]


# The kind of file, the version that the migration makes, and the migration.
CHAIN: list[tuple[Kind, int, Callable[[Document], None]]] = [
    # Format 2.
    ("manifest", 2, _adding()),
    ("derivation", 2, _adding(histories=[])),
    ("embedder", 2, _adding()),
    ("predictor", 2, _adding(tree_settings=None)),
    ("scorer", 2, _adding(categories="codes", tree_settings={})),
    # Format 3.
    ("manifest", 3, _adding()),
    ("derivation", 3, _adding()),
    ("model", 2, _adding()),
    ("predictor", 3, _adding(decision={})),
    ("preparation", 2, _adding()),
    ("scorer", 3, _adding(untaught=[])),
    # Format 4.
    ("manifest", 4, _adding()),
    ("derivation", 4, _keep_definitions),
    ("embedder", 3, _adding()),
    ("preparation", 3, _name_spelling),
]
