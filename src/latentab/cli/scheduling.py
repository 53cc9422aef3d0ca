"""The ``serve`` command, which runs the scheduled flows and, if needed, a Prefect server."""

import logging
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from filelock import FileLock, Timeout

from latentab.base.errors import InputError
from latentab.cli.servers import configure_prefect, own_prefect_server, reporting_to
from latentab.config import load_config
from latentab.pipeline.state.work import feature_set_of
from latentab.tracking.backend import check_reachable

log = logging.getLogger("latentab")


def serve_schedules(options: Namespace, home: Path) -> dict[str, Any]:
    """Check the config and the schedules, and then run the flows until interrupted."""
    config = Path(options.config).expanduser().absolute()
    if config.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"serve takes a YAML config, not {options.config}.")
    name = feature_set_of(settings := load_config(config), home).name
    crons = {"refresh": options.cron, "retrain": options.retrain_cron, "score": options.score_cron}
    if not (options.cron or options.score_cron):
        raise InputError("give --cron, --score-cron or both.")
    due = {
        flow: _next_time(
            "--cron" if flow == "refresh" else f"--{flow}-cron", cron, options.timezone
        )
        for flow, cron in crons.items()
        if cron
    }
    if options.score_cron:
        from latentab.pipeline.commands.score import check_scoring

        check_scoring(settings, home)
    check_reachable(home)
    # Each run is a process of its own, whose log should reach this terminal and Prefect's UI.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "INFO")
    os.environ.setdefault("PREFECT_LOGGING_EXTRA_LOGGERS", "latentab")
    url = configure_prefect(home)
    with (
        suppress(KeyboardInterrupt),
        _only_server_of(name, home),
        nullcontext(url) if url else own_prefect_server(home, options.port, full=True) as api_url,
        reporting_to(api_url),
    ):
        os.environ["PREFECT_API_URL"] = api_url
        from latentab.flows.serving import serve_deployments

        log.info(
            "Serving %s; Prefect is at %s. Ctrl-C stops it.", name, api_url.removesuffix("/api")
        )
        for flow, first in due.items():
            log.info("The first %s is due at %s", flow, f"{first:%Y-%m-%d %H:%M %Z}")
        serve_deployments(name, config, home, crons, options.timezone)
    return {"name": name}


def _next_time(option: str, cron: str, timezone: str) -> datetime:
    """Return when a cron schedule is next due, or raise ``InputError`` if it is not valid."""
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
def _only_server_of(name: str, home: Path) -> Iterator[None]:
    """Refuse to serve a feature set twice, since a new ``serve`` ends the runs that it finds."""
    lock = FileLock(home / f".serve-{name}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another 'latentab serve' is already serving {name} from {home}. Stop it first."
        ) from None
    try:
        yield
    finally:
        lock.release()
