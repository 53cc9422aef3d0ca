"""What the durability tests run in processes of their own."""

import os
import resource
import sys

from latentab.cli.main import main
from latentab.pipeline.update.order import update


def with_little_room(variables, n_bytes, arguments, errors):
    """No file can grow past the limit, and writes fail as they do on a full disk."""
    os.dup2(os.open(errors, os.O_WRONLY | os.O_CREAT), 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, n_bytes))
    os.environ.clear()
    os.environ.update({k: v for k, v in variables.items() if k != "PREFECT_API_URL"})
    sys.exit(main(arguments))


def update_with(variables, home, files):
    os.environ.clear()
    os.environ.update(variables)
    for file in files:
        update(home, "shop", str(file), {})
