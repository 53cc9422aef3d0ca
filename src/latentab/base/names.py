"""Renaming the few source columns whose names cannot be used in the store.

These are the names of the store's own bookkeeping columns, names such as ``^x$`` that polars would
interpret as regular expressions, and the empty name.
"""

import re
from collections.abc import Collection, Iterable

BOOKKEEPING = ("_key", "_copy", "_split", "_fold", "_written_at")
# The name that pandas gives an unnamed index in Parquet. In a CSV, that column has an empty name.
INDEX = "__index_level_0__"
A_COPY = "it is a one-to-one copy of the target (list it in known_in_advance if it is no leak)"
"""The reason that a manifest gives for such a dropped column."""
SOURCE_SUFFIX = " (source)"


def stored_name(name: str, reserved: Collection[str] = BOOKKEEPING) -> str:
    """Return the name under which a source column is stored, which is usually its own.

    Reserved names are compared without case, because SQL engines treat ``_KEY`` as ``_key``.
    """
    if name.casefold() in reserved or re.fullmatch(r"\^.*\$", name, re.DOTALL):
        return name + SOURCE_SUFFIX
    return name or INDEX


def as_stored(setting: str | list[str] | None) -> str | list[str] | None:
    """Apply ``stored_name`` to a setting that names one column or a list of columns.

    A name that has already been converted is unchanged.
    """
    if isinstance(setting, list):
        return [stored_name(name) for name in setting]
    return setting and stored_name(setting)


def given_name(stored: str) -> str:
    """Return the original name of a column that ``stored_name`` gave a suffix."""
    name = stored.removesuffix(SOURCE_SUFFIX)
    return name if stored_name(name) == stored else stored


def renamings(names: Iterable[str], reserved: Collection[str] = BOOKKEEPING) -> dict[str, str]:
    """Return a map from old to new name for the columns that have to be renamed.

    A column that already has a converted name keeps it. So in rows that were read back from the
    store, ``_split (source)`` still means the user's own ``_split`` column.
    """
    taken, changed = dict.fromkeys(names), {}
    for name in list(taken):
        if (new := stored_name(name, reserved)) != name:
            while new in taken:
                new += SOURCE_SUFFIX
            changed[name], taken[new] = new, None
    return changed


def stored_names(names: Iterable[object]) -> list[str]:
    """Return the names that a frame's columns would have in the store."""
    changed = renamings(given := list(map(str, names)))
    return [changed.get(name, name) for name in given]


def renaming_note(changed: dict[str, str]) -> list[str]:
    """Return the warnings that tell the user about the result of ``renamings``."""
    told = [f"{old!r} is renamed {new!r}" for old, new in changed.items() if old]
    notes = [f"{', '.join(told)}, since the store cannot use such names."] if told else []
    if "" in changed:
        notes.append(f"the column with no name is taken for an index, and named {changed['']!r}.")
    return notes
