"""The package's exceptions and warnings, and helpers for writing and classifying errors."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, Self

_NO_ROOM = ("No space left on device", "Disk quota exceeded", "File too large", "disk is full")
_MLFLOW_HICCUPS = ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED")
Warn = Callable[[str], None]
"""Tells the user of something."""


class InputError(ValueError):
    """A problem with the data, settings or usage that the user can correct.

    The command line prints the message without a traceback, and exits with status 2.
    """


class BlockedError(InputError):
    """New rows were not published, because they exceeded a limit under ``monitor.block``."""

    def __init__(self, message: str, readings: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.readings = readings


class SilentLogError(InputError):
    """A log stops so long before the rows that they would all look inactive."""


class DamageError(InputError):
    """A file of the store is not as latentab left it. The message gives the way back."""

    @classmethod
    def of(cls, place: str, cause: str, name: str) -> Self:
        """Describe a file of a version of the feature set ``name``."""
        return cls(
            f"{place} {cause}. 'latentab verify {name} --repair' restores it if the store has an "
            "intact copy. If not, restore it from a backup, or roll back to a version without it."
        )


class LeakWarning(UserWarning):
    """Features may leak labels or future events into a model that is trained on them."""


def ignore(message: str) -> None:
    """A ``Warn`` for work whose warnings are given elsewhere."""


def quoted(values: Iterable[object], limit: int = 5) -> str:
    """Format the first ``limit`` values as a comma-separated list for a message."""
    first = list(islice(values, limit + 1))
    shown = [repr(value[:60]) if isinstance(value, str) else str(value) for value in first[:limit]]
    return ", ".join(shown) + (", ..." if len(first) > limit else "")


def without_examples(message: str) -> str:
    """Cut a warning off before the values that it quotes, which may be anyone's."""
    return re.sub(r",? such as .*", ".", message, flags=re.DOTALL)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to ``word``, or else lists the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if close := get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {quoted(by_folded.values(), 24)}." if by_folded else "There are none."


def check_format(what: object, found: object, newest: int) -> None:
    """Raise ``InputError`` if a stored file's format version is not one that this release reads."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise InputError(
            f"{what} has format version {found}, and this latentab reads up to version {newest}. "
            "Upgrade latentab."
        )


def require_extra(module: str, extra: str, what: str) -> None:
    """Raise ``InputError`` with the install command for ``extra`` if ``module`` is not installed.

    ``what`` names the feature that needs it.
    """
    if not find_spec(module):
        raise InputError(
            f"{what} needs the extra {extra!r}. In latentab's checkout, run: "
            f'pip install -c constraints.txt ".[{extra}]"'
        )


def is_disk_full(error: BaseException) -> bool:
    """Whether the error means that the disk is full.

    This looks at the message, because polars and the database drivers do not pass on ``errno``.
    """
    return any(words in str(error) for words in _NO_ROOM)


def is_passing(error: BaseException) -> bool:
    """Whether the error may be a temporary network, server or file failure, worth a retry."""
    if is_disk_full(error) or isinstance(error, PermissionError):
        return False
    return isinstance(error, OSError) or getattr(error, "error_code", None) in _MLFLOW_HICCUPS


@contextmanager
def naming(file: Path, is_one_of_many: bool) -> Iterator[None]:
    """Say which file of a folder an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{file.name}: {error}") if is_one_of_many else error from error.__cause__
