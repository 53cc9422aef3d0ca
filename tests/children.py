"""What the durability tests run in processes of their own."""

import os
import resource
import signal
import sys

from latentab.cli.main import main
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.upkeep import collect_garbage
from latentab.pipeline.update.order import update
from stores import publish

_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "os.chmod"}


def act(action, home, argument):
    if action == "publish":
        publish(home, argument)
    elif action == "update":
        update(home, "shop", str(argument), {})
    else:
        collect_garbage(FeatureSet.named(home, "t"), keep=1)


def die_during(action, home, argument, point, counter):
    """Be killed just before the given change to the file system; with 0, only count them."""

    def watch(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in _CHANGES:
            counter.value += 1
            if counter.value == point:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    act(action, home, argument)


def with_little_room(n_bytes, arguments, errors):
    """No file can grow past the limit, and writes fail as they do on a full disk."""
    os.dup2(os.open(errors, os.O_WRONLY | os.O_CREAT), 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, n_bytes))
    del os.environ["PREFECT_API_URL"]
    sys.exit(main(arguments))


def update_with(home, files):
    for file in files:
        act("update", home, file)
