"""A place that the user names: a local path, or the URL of something in a bucket or a database."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from latentab.base.errors import InputError
from latentab.places.database import DatabasePlace, is_database

_SCHEMES = ("s3", "s3a", "gs", "az", "abfs", "abfss")
Place = str | os.PathLike[str]


def is_url(place: Place) -> bool:
    """Whether this names a bucket. Any other URL but ``file://`` is refused."""
    if not (found := re.match(r"((?:jdbc:)?[A-Za-z][\w+.-]+)://([^/]*)", text := os.fspath(place))):
        return False
    if found[1] == "file":
        return False
    if is_database(text):
        raise InputError(
            f"a database ({found[1]}://) can only hold a table that is read or written."
        )
    has_secret = re.match(r"[^/]+//[^/:]*:.*@", text) or re.search(r"\?[\w-]+=", text)
    if has_secret and found[1] in _SCHEMES:
        raise InputError(
            f"a {found[1]}:// URL must not hold a password or a token, which would be recorded. "
            "Give credentials in the environment, such as AWS_ACCESS_KEY_ID."
        )
    if found[1] not in _SCHEMES or not found[2]:
        shown = f"{found[1]}://..." if has_secret or ";" in text else text
        raise InputError(
            f"{shown} is neither a path nor a URL such as s3://BUCKET/KEY, gs://BUCKET/KEY, "
            "az://CONTAINER/KEY. A table is postgresql://USER@HOST/DATABASE#TABLE, "
            "sqlite:///PATH#TABLE or duckdb:///PATH#TABLE."
        )
    return True


def local_path(place: Place) -> Path:
    """Return the path of a place that is not in a bucket."""
    text = os.fspath(place)
    return Path(unquote(urlsplit(text).path) if text.startswith("file://") else text).expanduser()


def absolute(place: Place, folder: Path | None = None) -> str:
    """Return a URL without any password, or a path joined to ``folder`` or the working folder."""
    if is_database(place):
        return str(DatabasePlace.parse(str(place)).anchored(folder))
    if is_url(place):
        return os.fspath(place)
    return str(folder / local_path(place) if folder else local_path(place).absolute())


def table_name(place: str) -> str:
    """Return a file's name without its extension. A glob is named after its folder."""
    if is_database(place):
        return DatabasePlace.parse(place).name
    if is_url(place):
        return Path(re.split(r"/[^/]*[*?[]", place)[0].removesuffix(".gz")).stem
    path = Path(place).absolute()
    while not path.exists() and any(mark in path.name for mark in "*?["):
        path = path.parent
    return path.resolve().name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
