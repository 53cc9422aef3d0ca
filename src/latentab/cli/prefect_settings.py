"""Find which Prefect server the user has chosen, without importing Prefect.

Importing Prefect takes over a second, and fixes its settings for the rest of the process. The
commands need the answer before that, so this module looks in the same places, in the same order.
"""

import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from latentab.base.errors import InputError


class Setting(NamedTuple):
    value: str
    origin: str
    """Where the value was set, in words that fit an error message."""


def find_api_url() -> Setting | None:
    """Return Prefect's API URL, or None if it is not set or is set to the empty string."""
    found = _find("api", "url") or _api_url_in_profile()
    return found if found and found.value else None


def _find(*keys: str) -> Setting | None:
    """Look for a setting in the environment, and then in the files of the working folder."""
    variable = "_".join(("prefect", *keys)).upper()
    for variables, origin in _variables():
        for name, value in variables.items():
            if name.upper() == variable and value is not None:
                return Setting(value, variable + origin)
    for file, table in (("prefect.toml", ()), ("pyproject.toml", ("tool", "prefect"))):
        if (value := _lookup(_read_toml(Path(file)), *table, *keys)) is not None:
            return Setting(str(value), f"{'.'.join((*table, *keys))} in {Path(file).absolute()}")
    return None


def _variables() -> Iterator[tuple[Mapping[str, str | None], str]]:
    yield os.environ, ""
    if (path := Path(".env").absolute()).is_file() or path.is_fifo():
        from dotenv import dotenv_values

        yield dotenv_values(path), f" in {path}"


def _api_url_in_profile() -> Setting | None:
    folder = Path(os.environ.get("PREFECT_HOME") or Path.home() / ".prefect")
    chosen = _find("profiles_path")
    path = Path(chosen.value) if chosen and chosen.value else folder / "profiles.toml"
    profiles = _read_toml(path)
    name = os.environ.get("PREFECT_PROFILE") or profiles.get("active", "")
    url = _lookup(profiles, "profiles", name, "PREFECT_API_URL")
    return Setting(url, f"PREFECT_API_URL in the profile {name!r} of {path}") if url else None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8")) if path.is_file() else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"Prefect reads its settings from {path.absolute()}, which is not valid TOML: {error}."
        ) from error


def _lookup(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
