"""The home folder, and the environment that keeps the libraries private and quiet."""

import os
from pathlib import Path
from urllib.parse import quote

from latentab.errors import InputError

_LIBRARY_DEFAULTS = {
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}


def find_home(home: str | os.PathLike[str] | None = None) -> Path:
    """The given folder, else ``LATENTAB_HOME``, else ``./latentab-home``, as an absolute path."""
    return Path(home or os.environ.get("LATENTAB_HOME") or "latentab-home").expanduser().resolve()


def create_home(home: Path) -> None:
    try:
        home.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {home} as the home folder: {error.strerror}.") from error


def sqlite_url(path: Path, driver: str = "sqlite") -> str:
    return f"{driver}:///" + "".join(quote(c) if c in "%?#" else c for c in str(path))


def set_library_defaults() -> None:
    """Turn telemetry and chatter off, unless the user has chosen. Call before the imports."""
    for key, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(key, value)


def check_server(title: str, variable: str, url: str) -> None:
    import requests

    try:
        requests.get(f"{url.rstrip('/')}/health", timeout=10)
    except requests.exceptions.SSLError:
        pass  # it is there, and the library's own client knows which certificates to trust
    except requests.RequestException as error:
        cause = "it does not answer" if isinstance(error, requests.Timeout) else "no connection"
        raise ConnectionError(
            f"cannot reach {title} at {url} ({cause}). Start it, or unset {variable} to use the "
            "one in the home."
        ) from error
