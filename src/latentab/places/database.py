"""The URL of a table or a query in a database.

A password is taken out of a URL as soon as that is read, and stays in this process's memory. So
whatever records a place, from a manifest to an error message, never has it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

from latentab.base.errors import InputError, did_you_mean

FILE_SCHEMES = ("sqlite", "duckdb")
_START = r"(postgres(?:ql)?|sqlite|duckdb|snowflake|bigquery)(?:\+\w+)?://"
_OURS = ("query", "cursor", "overlap")
_SECRET = re.compile(r"(?i)password|passcode|secret|token|private_?key|^pwd$")
_with_secrets: dict[str, str] = {}


@dataclass(frozen=True)
class DatabasePlace:
    database: str
    """Its URL, with the driver's parameters but no secret."""
    table: str = ""
    query: str = ""
    cursor: str = ""
    overlap: str = ""

    @classmethod
    def parse(cls, url: str) -> Self:
        found = re.fullmatch(_START + r"([^/?#]*)([^?#]*)\??([^#]*)#?(.*)", url, re.DOTALL)
        assert found is not None
        scheme, authority, path, parameters, table = found.groups()
        scheme = "postgresql" if scheme == "postgres" else scheme
        user, at, host = authority.rpartition("@")
        if scheme in FILE_SCHEMES and (authority or len(path) < 2):
            raise InputError(
                f"write a file's table as {scheme}:///PATH#TABLE, with four slashes if the path "
                "is absolute."
            )
        is_cut = re.search(r":(?!\d+(,|$))[^\]]*$", host) or (authority and not path and table)
        if scheme not in FILE_SCHEMES and (is_cut or "@" in path):
            raise InputError(
                f"write a table as {scheme}://USER@HOST/DATABASE#TABLE. In a password, write / as "
                "%2F, # as %23 and ? as %3F."
            )
        if re.search(r"\?\w+=", table):
            raise InputError("in a database's URL, ?NAME=VALUE comes before the #.")
        pairs = [(each.partition("=")[0], each) for each in parameters.split("&") if each]
        ours = {key: unquote(each.partition("=")[2]) for key, each in pairs if key in _OURS}
        theirs = [(key, each) for key, each in pairs if key not in _OURS]
        name, colon, password = user.partition(":")

        def written(login: str, kept: list[str]) -> str:
            return f"{scheme}://{login}{at}{host}{path}{'?' * bool(kept)}{'&'.join(kept)}"

        database = written(name, [each for key, each in theirs if not _SECRET.search(key)])
        login = name + colon + quote(unquote(password), safe="")
        if (whole := written(login, [each for _, each in theirs])) != database:
            _with_secrets[database] = whole
        return cls(database, table, **ours)

    @classmethod
    def of_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Read ``{url, query, cursor}`` from a config."""
        given = {key: str(value) for key, value in settings.items() if value is not None}
        for key in given.keys() - {"url", *_OURS}:
            raise InputError(f"unknown setting {key!r}. {did_you_mean(key, ('url', *_OURS))}")
        if not is_database(url := given.pop("url", "")):
            raise InputError("url must name a database, as postgresql://USER@HOST/DATABASE does.")
        return replace(cls.parse(url), **given)

    def __str__(self) -> str:
        ours = "&".join(f"{key}={_escaped(own)}" for key in _OURS if (own := getattr(self, key)))
        mark = "&" if "?" in self.database else "?"
        return f"{self.database}{mark * bool(ours)}{ours}{'#' * bool(self.table)}{self.table}"

    @property
    def scheme(self) -> str:
        return self.database.partition(":")[0]

    @property
    def file(self) -> Path | None:
        """The file of a SQLite or DuckDB database."""
        if self.scheme not in FILE_SCHEMES:
            return None
        return Path(unquote(self.database.partition(":///")[2].partition("?")[0])).expanduser()

    @property
    def name(self) -> str:
        """The table's name without its schema's. A query is named after its first table."""
        first = re.search(r'(?i)\bfrom\s+((?:"[^"]+"|[\w.])+)', self.query)
        whole = unquote(self.table) or (first[1] if first else "query")
        return whole.replace('"', "").rpartition(".")[2] or "table"

    def anchored(self, folder: Path | None) -> Self:
        if self.file is None:
            return self
        path = folder / self.file if folder else self.file.absolute()
        return replace(self, database=f"{self.scheme}:///{_escaped(str(path), '?')}")

    def check(self) -> None:
        if bool(self.table) == bool(self.query):
            raise InputError(
                "give a table or a query, not both."
                if self.table
                else "name a table after a #, as in #orders, or give {url, query} in a config."
            )


def is_database(place: object) -> bool:
    return isinstance(place, str) and re.match(_START, place) is not None


def connection_url(database: str) -> str:
    """Return the URL with the password that this process was given for it, if any."""
    return _with_secrets.get(database, database)


def as_place(value: Any) -> Any:
    """Turn a setting that names a table in a database into its URL without the password."""
    if isinstance(value, Mapping):
        return str(DatabasePlace.of_settings(value))
    return str(DatabasePlace.parse(value)) if is_database(value) else value


def without_passwords(value: Any) -> Any:
    """Take the passwords out of arguments or nested settings. A URL may follow ``KEY=``."""
    if isinstance(value, Mapping):
        return {key: without_passwords(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [without_passwords(each) for each in value]
    if isinstance(value, str) and (found := re.search(f"(?<![^=]){_START}", value)):
        return value[: found.start()] + as_place(value[found.start() :])
    return value


def _escaped(text: str, also: str = "&") -> str:
    """Escape only what must be, so that messages stay readable."""
    return re.sub(f"[%#\n\r{also}]", lambda found: quote(found[0]), text)
