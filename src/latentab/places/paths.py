"""A place that the user names: a local path, or the URL of something in a bucket."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from latentab.base.errors import InputError

_SCHEMES = ("s3", "s3a", "gs", "az", "abfs", "abfss")
Place = str | os.PathLike[str]


def is_url(place: Place) -> bool:
    """Whether this names a bucket. Any other URL but ``file://`` is refused."""
    if not (found := re.match(r"([A-Za-z][\w+.-]+)://([^/]*)", text := os.fspath(place))):
        return False
    if found[1] == "file":
        return False
    if re.match(r"\w+://[^/:]*:.*@", text) or re.search(r"\?[\w-]+=", text):
        raise InputError(
            f"a {found[1]}:// URL must not hold a password or a token, which would be recorded. "
            "Give credentials in the environment, such as AWS_ACCESS_KEY_ID."
        )
    if found[1] not in _SCHEMES or not found[2]:
        raise InputError(
            f"{text} is neither a path nor a URL such as s3://BUCKET/KEY, gs://BUCKET/KEY or "
            "az://CONTAINER/KEY."
        )
    return True


def local_path(place: Place) -> Path:
    """Return the path of a place that is not in a bucket."""
    text = os.fspath(place)
    return Path(unquote(urlsplit(text).path) if text.startswith("file://") else text).expanduser()


def absolute(place: Place, folder: Path | None = None) -> str:
    """Return a URL as it is, and a path joined to ``folder`` or else to the working folder."""
    if is_url(place):
        return os.fspath(place)
    return str(folder / local_path(place) if folder else local_path(place).absolute())


def table_name(place: str) -> str:
    """Return a file's name without its extension. A glob is named after its folder."""
    if is_url(place):
        return Path(re.split(r"/[^/]*[*?[]", place)[0].removesuffix(".gz")).stem
    path = Path(place).absolute()
    while not path.exists() and any(mark in path.name for mark in "*?["):
        path = path.parent
    return path.resolve().name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
