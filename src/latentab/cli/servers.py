"""The servers that commands start for themselves, on loopback."""

import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from latentab.cli.importing import import_for_training, importing
from latentab.errors import InputError
from latentab.home import check_server, create_home, set_library_defaults, sqlite_url

log = logging.getLogger("latentab")

_QUIET = {
    # Logs still reach the API; only the terminal is spared.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
}


def configure_prefect(home: Path) -> bool:
    """Before Prefect is imported. Return whether the server is ours to start."""
    create_home(home)
    set_library_defaults()
    defaults = dict(_QUIET)
    if url := os.environ.get("PREFECT_API_URL"):
        check_server("Prefect", "PREFECT_API_URL", url)
    elif "PREFECT_HOME" not in os.environ:
        database = sqlite_url(home / "prefect" / "prefect.db", "sqlite+aiosqlite")
        defaults |= {
            "PREFECT_HOME": str(home / "prefect"),
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": database,
        }
    for key, value in defaults.items():
        os.environ.setdefault(key, value)
    return not url


@contextmanager
def prefect_running(home: Path) -> Iterator[None]:
    """Use the server at ``PREFECT_API_URL``, or start one in the home for as long as needed."""
    if not configure_prefect(home):
        import_for_training()
        yield
        return

    with importing():
        from prefect.server.api.server import SubprocessASGIServer
        from prefect.settings import PREFECT_API_URL, temporary_settings

    server = SubprocessASGIServer()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    try:
        log.info("Starting Prefect")
        # The lock is for the database's migrations. The imports fill the wait.
        with FileLock(home / ".prefect.lock"), ThreadPoolExecutor(1) as pool:
            started = pool.submit(server.start, timeout=300)
            import_for_training()
            started.result()
        with temporary_settings({PREFECT_API_URL: server.api_url}):
            yield
            flush_prefect()
    finally:
        server.stop()


def flush_prefect() -> None:
    """Task states and logs are sent in the background, and must arrive before the server goes."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)


def serve_ui(home: Path, port: int) -> str:
    """Serve MLflow's UI until interrupted, unless the tracking server has its own."""
    from latentab.tracking.backend import shown_uri, ui_command

    if (uri := shown_uri(home)).startswith(("http://", "https://")):
        return uri
    if "MLFLOW_TRACKING_URI" not in os.environ and not (home / "mlflow.db").exists():
        raise InputError(f"{home} holds no runs yet. Try 'latentab demo', or give --home.")
    url = loopback_url(port)
    log.info("The MLflow UI is starting at %s (Ctrl-C stops it)", url)
    with suppress(KeyboardInterrupt), child_server(*ui_command(home, port)) as server:
        raise ChildProcessError(f"the MLflow server stopped with status {server.wait()}.")
    return url


def loopback_url(port: int) -> str:
    """Of a port that is free."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot listen on port {port} ({error}); choose another --port."
        ) from error
    return f"http://127.0.0.1:{port}"


@contextmanager
def child_server(
    arguments: list[str], environment: Mapping[str, str], output: Any = None
) -> Iterator[subprocess.Popen[bytes]]:
    """It is stopped on leaving, with its own children, also when this process is told to end."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server = subprocess.Popen(
        arguments, env=environment, stdout=output or sys.stderr, start_new_session=True
    )
    try:
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()
