"""Which files hold tables, judging by their names."""

from collections.abc import Iterable
from pathlib import Path

FAMILIES = (
    (".parquet", ".parq", ".pq"),
    (".csv", ".tsv"),
    (".jsonl", ".ndjson"),
    (".feather", ".arrow"),
    (".xlsx",),
    (".json",),
    (".zip",),
    (".txt",),
)
"""A folder's table is the files of the first of these that it has. The last are often notes."""


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_hidden(inside: Path) -> bool:
    """Excel keeps a file such as ``~$book.xlsx`` beside each open workbook."""
    return any(part.startswith((".", "_", "~$")) for part in inside.parts if part != "..")


def tables_among(names: Iterable[Path]) -> list[Path]:
    shown = [name for name in names if not is_hidden(name)]
    found = ([name for name in shown if suffix_of(name) in family] for family in FAMILIES)
    return next(filter(None, found), [])
