"""Reading and writing stored JSON files. Nothing outside this package knows an older format."""

import json
from pathlib import Path
from typing import Any

from latentab.base.errors import check_format
from latentab.formats.migrations import CHAIN, Document, Kind


def newest(kind: Kind) -> int:
    return max((made for own, made, _ in CHAIN if own == kind), default=1)


def upgraded(kind: Kind, stored: Document, where: object) -> Document:
    """Bring a file's content up to date, or refuse it if it is from a later release."""
    check_format(where, stored.get("format_version"), newest(kind))
    for own, made, migrate in CHAIN:
        if own == kind and made > stored["format_version"]:
            migrate(stored)
    return stored


def read(kind: Kind, path: Path) -> Document:
    stored = upgraded(kind, json.loads(path.read_bytes()), path)
    del stored["format_version"]
    return stored


def encoded(kind: Kind, /, **content: Any) -> bytes:
    return json.dumps({"format_version": newest(kind), **content}).encode()


def write(kind: Kind, path: Path, /, **content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(kind, **content))
