"""The home folder, and the environment variables that latentab sets for the libraries it uses."""

import os
from pathlib import Path
from urllib.parse import quote

from latentab.base.errors import InputError
from latentab.places.paths import is_url, local_path

STORE_VARIABLE = "LATENTAB_STORE"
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
    """Return the absolute path of ``home``, else of ``LATENTAB_HOME``, else of the default."""
    if is_url(given := home or os.environ.get("LATENTAB_HOME") or "latentab-home"):
        raise InputError(
            f"the home must be a local folder, not {given}. To keep the store in a bucket, give "
            "--store or set LATENTAB_STORE."
        )
    return local_path(given).resolve()


def create_home(home: Path) -> None:
    try:
        home.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {home} as the home folder: {error.strerror}.") from error


def sqlite_url(path: Path, driver: str = "sqlite") -> str:
    """Return the SQLAlchemy URL of a SQLite file."""
    return f"{driver}:///" + "".join(quote(c) if c in "%?#" else c for c in str(path))


def set_library_defaults() -> None:
    """Turn off the libraries' telemetry and progress output, and shorten OpenMP's busy waiting.

    A variable that the user has set is left alone. The libraries read these variables when they
    are imported, so call this first.
    """
    for key, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(key, value)
    # By default a thread of torch or LightGBM spins 300,000 times while it waits for the others.
    # If another program has one of the cores, training is then 40 to 400 times slower. Too short a
    # spin is bad too: at 1,000, LightGBM is four times slower on an idle virtual machine.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")


def bypass_proxy_for_loopback() -> None:
    """Add this machine's own addresses to ``NO_PROXY``, if the environment names a proxy.

    Otherwise requests for a server on 127.0.0.1 would go to the proxy, which cannot reach it.
    """
    names = {name.lower() for name, value in os.environ.items() if value}
    if names.isdisjoint(("http_proxy", "https_proxy", "all_proxy", "ws_proxy")):
        return
    # Where both spellings are set, Python's HTTP clients read the lower-case one.
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    hosts = [host.strip() for host in listed.split(",") if host.strip()]
    if hosts != ["*"]:
        extended = ",".join(dict.fromkeys([*hosts, "127.0.0.1", "localhost"]))
        os.environ.update(no_proxy=extended, NO_PROXY=extended)


def check_server(title: str, variable: str, url: str) -> None:
    """Raise ``ConnectionError`` unless the server at ``url`` gives an answer of any kind.

    The message calls the server ``title``, and says that ``variable`` is where its URL was set.
    """
    import requests

    try:
        requests.get(f"{url.rstrip('/')}/health", timeout=10)
    except requests.exceptions.SSLError:
        pass  # the server is there; the library's own client decides which certificates to trust
    except requests.RequestException as error:
        cause = "it does not answer" if isinstance(error, requests.Timeout) else "no connection"
        raise ConnectionError(
            f"cannot reach {title} at {url} ({cause}). Start it, or unset {variable} to use the "
            "one in the home."
        ) from error
