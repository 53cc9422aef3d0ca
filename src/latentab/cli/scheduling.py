"""``serve``: the scheduled flows and, unless there is one already, a Prefect server for them."""

import logging
import os
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from filelock import FileLock

from latentab.cli.servers import child_server, configure_prefect, loopback_url
from latentab.config import load_config
from latentab.errors import InputError
from latentab.home import check_server
from latentab.pipeline.state.work import feature_set_of
from latentab.tracking.backend import check_reachable

log = logging.getLogger("latentab")


def serve_schedules(options: Namespace, home: Path) -> dict[str, Any]:
    config = Path(options.config).expanduser().absolute()
    if config.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"serve takes a YAML config, not {options.config}.")
    name = feature_set_of(load_config(config), home).name
    first = _next_time("--cron", options.cron, options.timezone)
    if options.retrain_cron:
        _next_time("--retrain-cron", options.retrain_cron, options.timezone)
    check_reachable(home)
    # Each run is a process of its own, whose log should reach this terminal and Prefect's UI.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "INFO")
    os.environ.setdefault("PREFECT_LOGGING_EXTRA_LOGGERS", "latentab")
    embedded = configure_prefect(home)
    with (
        suppress(KeyboardInterrupt),
        _own_server(home, options.port) if embedded else nullcontext(),
    ):
        from latentab.flows.serving import serve_deployments

        where = os.environ["PREFECT_API_URL"].removesuffix("/api")
        log.info("Serving %s; Prefect is at %s. Ctrl-C stops it.", name, where)
        log.info("The first refresh is due at %s", f"{first:%Y-%m-%d %H:%M %Z}")
        serve_deployments(name, config, home, options.cron, options.retrain_cron, options.timezone)
    return {"name": name}


def _next_time(option: str, cron: str, timezone: str) -> datetime:
    try:
        now = datetime.now(ZoneInfo(timezone))
    except (KeyError, ValueError, OSError):
        raise InputError(f"--timezone {timezone!r} is not a zone such as Europe/Oslo.") from None
    try:
        return next(CronSim(cron, now))
    except (CronSimError, StopIteration) as error:
        raise InputError(
            f"{option} {cron!r} is not a schedule such as '*/15 * * * *' ({error})."
        ) from None


@contextmanager
def _own_server(home: Path, port: int) -> Iterator[None]:
    """A full one: the server that ``run`` embeds has no scheduler."""
    url = os.environ["PREFECT_API_URL"] = loopback_url(port) + "/api"
    command = [
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    log.info("Starting Prefect")
    with child_server(command, os.environ, subprocess.DEVNULL) as server:
        with FileLock(home / ".prefect.lock"):
            while not _answers(url):
                if server.poll() is not None:
                    raise ChildProcessError(
                        f"Prefect's server stopped with status {server.wait()}."
                    )
                time.sleep(0.3)
        yield


def _answers(url: str) -> bool:
    try:
        check_server("Prefect", "PREFECT_API_URL", url)
    except ConnectionError:
        return False
    return True
