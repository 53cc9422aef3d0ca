"""The error that users can put right, and helpers that word it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from itertools import islice
from typing import Any

_NO_ROOM = ("No space left on device", "Disk quota exceeded", "File too large", "disk is full")
_MLFLOW_HICCUPS = ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED")


class InputError(ValueError):
    """Bad data, settings or usage. The command line prints the message and exits with status 2."""


class BlockedError(InputError):
    """A monitor's limit kept new rows from being published."""

    def __init__(self, message: str, readings: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.readings = readings


class LeakWarning(UserWarning):
    """Features may know a label or a later event that a model built on them must not."""


def quoted(values: Iterable[object], limit: int = 5) -> str:
    """The first few values, for a message."""
    first = list(islice(values, limit + 1))
    shown = [repr(value[:60]) if isinstance(value, str) else str(value) for value in first[:limit]]
    return ", ".join(shown) + (", ..." if len(first) > limit else "")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or else lists the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if close := get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {quoted(by_folded.values(), 24)}." if by_folded else "There are none."


def check_format(what: object, found: object, newest: int) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise InputError(
            f"{what} has format version {found}, and this latentab reads up to version {newest}. "
            "Upgrade latentab."
        )


def require_extra(module: str, extra: str, what: str) -> None:
    """Refuse ``what``, with the line that installs the extra, unless its module is there."""
    if not find_spec(module):
        raise InputError(
            f"{what} needs the extra {extra!r}. In latentab's checkout, run: "
            f'pip install -c constraints.txt ".[{extra}]"'
        )


def is_disk_full(error: BaseException) -> bool:
    """By its words, since polars and the databases do not pass the error number on."""
    return any(words in str(error) for words in _NO_ROOM)


def is_passing(error: BaseException) -> bool:
    """Whether trying again may help: a network, a server or a file system has hiccupped."""
    if is_disk_full(error) or isinstance(error, PermissionError):
        return False
    return isinstance(error, OSError) or getattr(error, "error_code", None) in _MLFLOW_HICCUPS
