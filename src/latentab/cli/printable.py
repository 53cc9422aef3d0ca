"""Keeping users' text from acting on the terminal."""

import re
from typing import Any

# Control characters other than a line break or a tab, and those that reverse the text's direction.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(value: Any) -> Any:
    """Write the control characters in a text, or anywhere in a JSON document, as escapes."""
    if isinstance(value, str):
        return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], value)
    if isinstance(value, dict):
        return {printable(key): printable(inner) for key, inner in value.items()}
    return list(map(printable, value)) if isinstance(value, list | tuple) else value
