"""The entry point: parse, run a command, and turn its outcome into output and an exit status."""

import atexit
import io
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import NoReturn

from latentab.base.errors import InputError, did_you_mean, is_disk_full
from latentab.cli.parser import build_parser, flag
from latentab.cli.printable import printable
from latentab.places.database import without_passwords
from latentab.places.home import STORE_VARIABLE, bypass_proxy_for_loopback, set_library_defaults
from latentab.places.paths import absolute

_SECONDS_TO_LEAVE = 30


def run_and_exit() -> NoReturn:
    """The program. It ends after every exit handler, without the second that Python would then
    spend on taking the libraries' objects apart."""
    status = 1

    @atexit.register  # the first to be registered is the last to run
    def leave() -> None:
        logging.shutdown()
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    try:
        status = main()
    except SystemExit:  # from --help and --version
        atexit.unregister(leave)
        raise
    # Prefect would wait for minutes to deliver its last events to a server that has gone.
    (watchdog := threading.Timer(_SECONDS_TO_LEAVE, leave)).daemon = True
    watchdog.start()
    raise SystemExit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 if it succeeded, 2 for bad input and 1 for any other failure."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column's name may have characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    set_library_defaults()
    bypass_proxy_for_loopback()
    try:
        words = without_passwords(given) or ["--help"]
        options, unknown = build_parser().parse_known_args(words)
        if unknown and not unknown[0].startswith("-") and getattr(options, "data", "") is None:
            options.data = unknown.pop(0)  # argparse skips an optional DATA that follows an option
        if unknown:
            raise InputError(_unknown_argument(unknown[0], vars(options)))
        from latentab.cli import commands, console, output

        with (
            _using_store(getattr(options, "store", None)),
            _sigterm_as_interrupt(),
            _only_our_output(),
            console.logging_to_console(),
        ):
            result = getattr(commands, options.command)(options)
        if getattr(options, "json", False):
            print(json.dumps(result, indent=1))
        else:
            output.show(options.command, printable(result))
    except InputError as error:
        return _fail(str(error), 2, given)
    except KeyboardInterrupt:
        return _fail("interrupted.", 1, given)
    except Exception as error:
        if is_disk_full(error):
            return _fail(
                f"the disk is full ({error}). Free some space, perhaps with 'latentab gc'.",
                1,
                given,
            )
        if isinstance(error, ConnectionError):
            return _fail(str(error), 1, given)
        if not isinstance(error, OSError | FloatingPointError):
            logging.getLogger("latentab.crash").exception("latentab failed unexpectedly")
        return _fail(f"{type(error).__name__}: {error}", 1, given)
    return 1 if result.get("problems") else 0


def _unknown_argument(argument: str, options: dict[str, object]) -> str:
    if not argument.startswith("-"):
        return f"unexpected argument {argument!r}. A glob needs quotes, as in 'parts/*.parquet'."
    own = [
        key
        for key in options
        if key
        not in (
            "command",
            "reference",
            "url",
            "data",
            "config",
            "column",
            "value",
            "earlier_encoder",
        )
    ]
    flags = map(flag, (*own, "home", "store", "json"))
    return f"unknown option {argument}. {did_you_mean(argument.partition('=')[0], flags)}"


def _fail(message: str, status: int, given: list[str]) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    if "--json" in given:
        print(json.dumps({"error": message}))
    return status


@contextmanager
def _using_store(store: str | None) -> Iterator[None]:
    """Set ``LATENTAB_STORE`` for the command, so that its flows and child processes see it too."""
    before = os.environ.get(STORE_VARIABLE)
    if store:
        os.environ[STORE_VARIABLE] = absolute(store)
    try:
        yield
    finally:
        os.environ.pop(STORE_VARIABLE, None)
        os.environ.update({STORE_VARIABLE: before} if before else {})


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C, so that servers are stopped and temporary files are removed."""
    if threading.current_thread() is not threading.main_thread():  # only it can handle signals
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _only_our_output() -> Iterator[None]:
    """Send what libraries and child processes print to standard error, away from our result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
