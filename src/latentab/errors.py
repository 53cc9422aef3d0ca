"""The error that users can put right, and helpers that word it."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice


class InputError(ValueError):
    """Bad data, settings or usage. The command line prints the message and exits with status 2."""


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
