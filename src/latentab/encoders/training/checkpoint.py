"""Saving the state of training to disk, so that an interrupted run can resume."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

_SECONDS_BETWEEN_SAVES = 10


class Checkpoint:
    """Saves and restores ``parts``, which are objects with a ``state_dict``.

    If ``path`` is None, it does nothing.
    """

    def __init__(self, path: Path | None, parts: Sequence[Any]) -> None:
        self.path, self.parts, self._saved_at = path, parts, -float("inf")

    def restore(self) -> dict[str, Any] | None:
        """Load the parts, and return the values saved with them, or None if nothing was saved."""
        if self.path is None or not self.path.exists():
            return None
        stored = torch.load(self.path, map_location="cpu", weights_only=True)
        for part, state in zip(self.parts, stored["parts"], strict=True):
            part.load_state_dict(state)
        return stored["values"]

    def save(self, values: dict[str, Any], last: bool) -> None:
        """Save the parts and ``values`` atomically.

        A save soon after the previous one is skipped, unless ``last`` is true.
        """
        if self.path and (last or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES):
            self.path.parent.mkdir(exist_ok=True)
            with (draft := self.path.with_suffix(".draft")).open("wb") as file:
                torch.save({"parts": [p.state_dict() for p in self.parts], "values": values}, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
            self._saved_at = time.monotonic()
