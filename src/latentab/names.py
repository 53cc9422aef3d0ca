"""The few column names that a table cannot keep, and the names that they are stored under."""

import re
from collections.abc import Collection, Iterable

BOOKKEEPING = ("_key", "_copy", "_split", "_fold", "_written_at")
# What pandas calls a frame's index in Parquet. In a CSV it gives that column no name.
INDEX = "__index_level_0__"
SOURCE_SUFFIX = " (source)"


def stored_name(name: str, reserved: Collection[str] = BOOKKEEPING) -> str:
    """polars would read ``^x$`` as a pattern, and SQL engines take ``_KEY`` for ``_key``."""
    if name.casefold() in reserved or re.fullmatch(r"\^.*\$", name, re.DOTALL):
        return name + SOURCE_SUFFIX
    return name or INDEX


def as_stored(setting: str | list[str] | None) -> str | list[str] | None:
    """For a setting that names columns. Stored names are left as they are."""
    if isinstance(setting, list):
        return [stored_name(name) for name in setting]
    return setting and stored_name(setting)


def given_name(stored: str) -> str:
    """The name that ``stored_name`` may have made this one from."""
    name = stored.removesuffix(SOURCE_SUFFIX)
    return name if stored_name(name) == stored else stored


def renamings(names: Iterable[str], reserved: Collection[str] = BOOKKEEPING) -> dict[str, str]:
    """For the columns that need another name. One that has such a name already keeps it, so in
    rows read from the store, ``_split (source)`` is still the user's own ``_split``."""
    taken, changed = dict.fromkeys(names), {}
    for name in list(taken):
        if (new := stored_name(name, reserved)) != name:
            while new in taken:
                new += SOURCE_SUFFIX
            changed[name], taken[new] = new, None
    return changed


def renaming_note(changed: dict[str, str]) -> list[str]:
    told = [f"{old!r} is renamed {new!r}" for old, new in changed.items() if old]
    notes = [f"{', '.join(told)}, since the store cannot use such names."] if told else []
    if "" in changed:
        notes.append(f"the column with no name is taken for an index, and named {changed['']!r}.")
    return notes
