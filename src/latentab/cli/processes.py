"""Child processes that end when the command does, however it ends."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

_SECONDS_TO_STOP = 30
# A process that gets SIGKILL cannot stop its children, but the system does close its pipes. This
# script waits for its input to close, and then stops every process in its own process group.
_GUARD = f"trap '' TERM; read -r _; kill -TERM 0; sleep {_SECONDS_TO_STOP}; kill -KILL 0"


@contextmanager
def child_server(
    arguments: Sequence[str],
    environment: Mapping[str, str],
    output: Any = None,
    pass_fds: Sequence[int] = (),
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server for the length of the ``with`` block.

    The server and its own children are stopped when the block ends, and also if this process is
    killed. Its standard output goes to ``output``, or by default to our standard error.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as guard:
        server = None
        try:
            server = subprocess.Popen(
                arguments,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output or sys.stderr,
                pass_fds=pass_fds,
                process_group=guard.pid,
            )
            yield server
        finally:
            _stop_group(guard.pid, server)


def _stop_group(group: int, server: subprocess.Popen[bytes] | None) -> None:
    """Ask the group's processes to stop, wait for the server, and then kill whatever is left."""
    try:
        os.killpg(group, signal.SIGTERM)
        if server:
            with suppress(subprocess.TimeoutExpired):
                server.wait(_SECONDS_TO_STOP)
    finally:
        os.killpg(group, signal.SIGKILL)
        if server:
            server.wait()
