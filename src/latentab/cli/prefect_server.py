"""The program that runs latentab's own Prefect server, as a child process of a command.

Its arguments are the file descriptor of a listening socket, and ``full`` or ``ephemeral``. An
ephemeral server records runs, but has no scheduler and no UI. The command opens the socket, so no
other program can take the port while the server is starting.
"""

import gc
import os
import socket
import sys

import uvicorn

from latentab.cli.importing import importing


def serve_on(listener: socket.socket, ephemeral: bool) -> None:
    if ephemeral:
        # Registering Prefect's block types takes seconds, and only its UI lists them.
        os.environ.setdefault("PREFECT_SERVER_REGISTER_BLOCKS_ON_START", "false")
    with importing():
        from prefect.server.api.server import create_app

        app = create_app(ephemeral=ephemeral, final=True)
    # A new database goes through a hundred migrations, which would start many full collections.
    gc.set_threshold(50_000)
    config = uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    serve_on(socket.socket(fileno=int(sys.argv[1])), ephemeral=sys.argv[2] == "ephemeral")
