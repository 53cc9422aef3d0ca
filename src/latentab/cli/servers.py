"""The Prefect and MLflow servers that commands start for themselves, on 127.0.0.1."""

import logging
import os
import socket
import subprocess
import sys
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path

from filelock import FileLock

from latentab.base.errors import InputError
from latentab.cli.importing import import_for_training, importing
from latentab.cli.processes import child_server
from latentab.places.home import check_server, create_home, set_library_defaults, sqlite_url

log = logging.getLogger("latentab")

_SECONDS_TO_START = 300
_QUIET = {
    # These keep Prefect's log out of the terminal. It is still sent to the server.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
}


def configured_api_url() -> str | None:
    """Ask Prefect for the URL of the user's server, if they have chosen one."""
    set_library_defaults()
    for key, value in _QUIET.items():  # Prefect reads these when it is imported
        os.environ.setdefault(key, value)
    try:
        with importing():
            from prefect.settings import Settings
        return Settings().api.url or None
    except (ValueError, RuntimeError) as error:
        raise InputError(f"Prefect cannot read its settings: {error}") from error


def configure_prefect(home: Path) -> str | None:
    """Return the URL of the user's server, after checking that it answers.

    Return None if there is no such server. The caller then starts one with ``own_prefect_server``,
    which keeps its files in the home unless the user has set ``PREFECT_HOME``.
    """
    create_home(home)
    if url := configured_api_url():
        check_server(
            "Prefect", "PREFECT_API_URL ('prefect config view' shows where it is set)", url
        )
    elif "PREFECT_HOME" not in os.environ:
        (home / "prefect").mkdir(exist_ok=True)
        database = sqlite_url(home / "prefect" / "prefect.db", "sqlite+aiosqlite")
        os.environ["PREFECT_HOME"] = str(home / "prefect")
        os.environ.setdefault("PREFECT_SERVER_DATABASE_CONNECTION_URL", database)
    return url


@contextmanager
def reporting_to(url: str) -> Iterator[None]:
    from prefect.settings import (
        PREFECT_API_URL,
        PREFECT_HOME,
        get_current_settings,
        temporary_settings,
    )

    folder = os.environ.get("PREFECT_HOME") or get_current_settings().home
    with temporary_settings({PREFECT_API_URL: url, PREFECT_HOME: folder}):
        yield


@contextmanager
def prefect_running(home: Path, check: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Make flows in the ``with`` block report to the user's server, or else to one in the home.

    ``check`` runs while that server starts, and may refuse the command.
    """

    def get_ready() -> None:
        with importing():
            check()
        import_for_training()

    def use_the_wait() -> None:
        """A new home's server is the slower to start, so do now what the steps would do later."""
        get_ready()
        if is_new:
            from latentab.tracking.backend import open_client

            with importing():
                import_module("torch._dynamo")  # as torch's optimisers do
                if "MLFLOW_TRACKING_URI" not in os.environ:
                    open_client(home)

    is_new = not (home / "prefect").exists()
    if configure_prefect(home):
        get_ready()
        yield
        return

    with own_prefect_server(home, meanwhile=use_the_wait) as url, reporting_to(url):
        try:
            yield
        finally:
            flush_prefect()


@contextmanager
def own_prefect_server(
    home: Path, port: int = 0, full: bool = False, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[str]:
    """Run a Prefect server for the length of the ``with`` block, and yield the URL of its API.

    Args:
        home: The home folder, which must have been passed to ``configure_prefect``.
        port: The port to listen on, or 0 for any free one.
        full: Whether the server also runs the scheduler and serves the UI.
        meanwhile: Work to do during the several seconds that the server takes to start.
    """
    command = [sys.executable, "-P", "-m", "latentab.cli.prefect_server"]
    with ExitStack() as stack:
        # Two servers must not migrate the database at the same time.
        with FileLock(home / ".prefect.lock"):
            with _listen(port) as listener:
                log.info("Starting Prefect")
                url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
                command += [str(listener.fileno()), "full" if full else "ephemeral"]
                environment = os.environ | {"PREFECT_API_URL": url}
                server = stack.enter_context(
                    child_server(command, environment, subprocess.DEVNULL, [listener.fileno()])
                )
            meanwhile()
            _wait_until_ready(url, server)
        yield url


def _wait_until_ready(url: str, server: subprocess.Popen[bytes]) -> None:
    """The socket is already listening, so one request waits until the server is up or has died."""
    import requests

    with requests.Session() as session:
        session.trust_env = False  # never through a proxy
        try:
            session.get(f"{url}/health", timeout=_SECONDS_TO_START)
        except requests.Timeout:
            raise TimeoutError(
                f"Prefect's server did not start within {_SECONDS_TO_START} seconds."
            ) from None
        except requests.ConnectionError:
            raise ChildProcessError(
                f"Prefect's server stopped with status {server.wait()} while starting. Its files "
                f"are in {os.environ['PREFECT_HOME']}."
            ) from None


def flush_prefect() -> None:
    """Wait for the task states and logs that Prefect sends in the background to be delivered."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)


def serve_ui(home: Path, port: int, open_browser: bool = False) -> str:
    """Serve MLflow's UI until interrupted, and return its URL.

    If runs go to a tracking server, that server has a UI already, and its URL is returned at once.
    """
    from latentab.tracking.backend import shown_uri, ui_command
    from latentab.tracking.overview import landing_page

    if (uri := shown_uri(home)).startswith(("http://", "https://")):
        return uri
    if "MLFLOW_TRACKING_URI" not in os.environ and not (home / "mlflow.db").exists():
        raise InputError(f"{home} holds no runs yet. Try 'latentab demo', or give --home.")
    _listen(port).close()
    url = f"http://127.0.0.1:{port}"
    with suppress(KeyboardInterrupt), child_server(*ui_command(home, port)) as server:
        page = f"{url}/{landing_page(home)}"
        log.info("The MLflow UI is starting at %s (Ctrl-C stops it)", page)
        while open_browser and server.poll() is None:
            with suppress(ConnectionError):
                check_server("MLflow", "", url)
                webbrowser.open(page)
                break
            time.sleep(0.5)
        raise ChildProcessError(f"the MLflow server stopped with status {server.wait()}.")
    return url


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot listen on port {port} ({error}); choose another --port."
        ) from error
    # asyncio sets this only on sockets that it opens itself. Without it, each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
