"""Seeded faults during writes to either kind of store. benchmarks/faults.py runs a thousand.

Each fault hits one write, in a process of its own. Afterwards a reader with no latentab must get
the old rows or the new ones, the new ones if the write said that it had succeeded, and the same
write must then go through.
"""

import errno
import multiprocessing
import os
import random
import signal
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache
from itertools import count
from unittest import mock

import polars as pl

import buckets
from latentab.feature_store import head
from latentab.feature_store.checking import verify
from latentab.feature_store.files import share_folder
from latentab.feature_store.layout import FeatureSet, VersionFolder
from latentab.feature_store.publishing import with_manifest
from latentab.feature_store.state import remember_move
from latentab.feature_store.upkeep import collect_garbage
from latentab.pipeline.commands.delete import delete
from latentab.pipeline.commands.promote import promote
from latentab.pipeline.state.scratch import scratch_folder
from latentab.pipeline.update.order import update
from latentab.places import bucket
from stores import copy_first_version, publish, read_plainly
from support import table

LOCAL_FAULTS = ("kill", "failed write", "full disk")
BUCKET_FAULTS = (*LOCAL_FAULTS, "lost request", "lost answer", "outage")
STORE_WRITES = ("publish", "promote", "gc", "rewrite")
COMMANDS = ("update", "catch up", "purge")
_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "os.chmod"}


@cache
def processes():
    """Children fork from a process that has the libraries loaded, and no threads yet."""
    context = multiprocessing.get_context("forkserver")
    ours = ("pipeline.update.order", "pipeline.commands.delete", "feature_store.remote")
    stores = (f"mlflow.store.{kind}.sqlalchemy_store" for kind in ("tracking", "model_registry"))
    others = ("boto3", "deltalake", "pytest", *stores)
    context.set_forkserver_preload([*(f"latentab.{name}" for name in ours), *others])
    return context


def inject(home, published, endpoint, writes, n_faults, seed=0):
    """Return how often each fault left the old rows or the new. ``endpoint`` is an S3 server's, or
    None for a local store, and ``published`` is a home with a run of ``table()``."""
    rng, outcomes, tickets = random.Random(seed), Counter(), count(1)
    with _store(endpoint) as proxy:
        copy_first_version(published, home)
        lengths = {}
        for write in writes:  # once to set everything up, and once to count its steps
            for _ in range(2):
                lengths[write] = _attempt(home, proxy, write, "kill", 0, next(tickets))[1]
        kinds = BUCKET_FAULTS if proxy else LOCAL_FAULTS
        while outcomes.total() < n_faults:
            write, fault = rng.choice(writes), kinds[outcomes.total() % len(kinds)]
            point = rng.randint(1, max(lengths[write][_is_on_the_wire(proxy, fault)], 1))
            outcome, steps = _attempt(home, proxy, write, fault, point, next(tickets))
            if steps[_is_on_the_wire(proxy, fault)] >= point:  # else the write ended before it
                outcomes[fault, outcome] += 1
    return outcomes


def _is_on_the_wire(proxy, fault):
    return proxy is not None and fault != "full disk"


@contextmanager
def _store(endpoint):
    if endpoint is None:
        yield None
        return
    with buckets.Proxy(endpoint) as proxy, mock.patch.object(head, "PATIENCE_SECONDS", 0.3):
        variables = buckets.variables(endpoint) | {"LATENTAB_STORE": buckets.new_prefix()}
        with mock.patch.dict(os.environ, variables), mock.patch.object(bucket, "WRITE_SECONDS", 0):
            yield proxy


def _attempt(home, proxy, write, fault, point, ticket):
    """Return "old" or "new", and how many file changes and requests the write got to."""
    name = "shop" if write in COMMANDS else "t"
    argument, before, after = _prepare(home, write, ticket)
    n_changes, requests, variables = (
        processes().Value("i", 0, lock=False),
        count(1),
        dict(os.environ),
    )
    on_disk = 0 if _is_on_the_wire(proxy, fault) else point
    details = (variables | ({"AWS_ENDPOINT_URL": proxy.url} if proxy else {}), fault, on_disk)
    child = processes().Process(target=_suffer, args=(*details, n_changes, home, write, argument))

    def on_the_wire(method, path):
        number = next(requests)
        if on_disk or not point or number < point:
            return None
        if fault == "kill":
            os.kill(child.pid, signal.SIGKILL)
            return ("before", "after")[ticket % 2]
        if fault == "failed write":
            return 500 if method != "GET" and number < point + 4 else None
        once = {"lost request": "before", "lost answer": "after"}
        return "before" if fault == "outage" else once[fault] if number == point else None

    if proxy:
        proxy.fault = on_the_wire
    child.start()
    child.join()
    context = f"{fault} at step {point} of {write}, which ended with {child.exitcode}"
    assert child.exitcode in ((0, 1, -signal.SIGKILL) if point else (0,)), context
    found = _content(home, name)
    assert found in ([after] if child.exitcode == 0 else [before, after]), context
    feature_set = FeatureSet.named(home, name)
    assert verify(feature_set, feature_set.numbers()) == [], context
    if child.exitcode:
        _write(home, write, argument)
        assert _content(home, name) == after, context
        assert verify(feature_set, feature_set.numbers()) == [], context
    if write == "purge":
        [gone] = pl.read_parquet(argument)["id"]
        assert all(gone not in pl.read_parquet(v.locations())["id"] for v in feature_set.versions())
    collect_garbage(feature_set, keep=3)
    return "new" if found == after else "old", (n_changes.value, next(requests) - 1)


def _content(home, name):
    rows = read_plainly(home, name)
    return sorted(rows.select("value" if name == "t" else ("id", "x")).rows())


def _prepare(home, write, ticket):
    """Return the write's argument, and the rows before and after it."""
    if write in STORE_WRITES:
        numbers = [publish(home, value, trained_as=1) for value in (-ticket, 0)]
        value = {"publish": ticket, "promote": -ticket}.get(write, 0)
        return ticket if write == "publish" else numbers[0], [(0,)] * 2, [(value,)] * 2
    path, before = home.parent / f"{home.name}-rows.parquet", _content(home, "shop")
    if write == "purge":
        pl.DataFrame({"id": [before[-1][0]]}).write_parquet(path)
        return path, before, before[:-1]
    rows = pl.concat([table()[0].with_columns(x=float(ticket)), table(3, ticket)])
    rows.write_parquet(path)
    after = sorted(before[1:] + rows.select("id", "x").rows())
    if write == "catch up":  # to the rows that a plain rollback has left behind
        feature_set = FeatureSet.named(home, "shop")
        number = feature_set.current()
        _write(home, "update", path)
        _move(feature_set, number)
        return number, before, after
    return path, before, after


def _write(home, write, argument):
    feature_set = FeatureSet.named(home, "shop" if write in COMMANDS else "t")
    if write == "publish":
        publish(home, argument, trained_as=1)
    elif write == "promote":
        _move(feature_set, argument)
    elif write == "gc":
        collect_garbage(feature_set, keep=1)
    elif write == "rewrite":
        with scratch_folder(home) as folder, feature_set.storage.lock():
            version, staged = feature_set.version(argument), VersionFolder(folder / "version")
            share_folder(version.data, staged.data)
            files = with_manifest(staged, version.manifest.replace(warnings=["rewritten"]))
            feature_set.storage.replace(argument, staged.path, files)
            feature_set.storage.sweep()
    elif write == "update":
        update(home, "shop", str(argument), {})
    elif write == "catch up":
        promote(home, feature_set, argument, True)
    else:
        delete(home, "shop", str(argument), {}, purging=True, undo=False)


def _move(feature_set, number):
    with feature_set.storage.lock():
        remember_move(feature_set, number, None)
        feature_set.storage.make_current(number)


def _suffer(variables, fault, point, n_changes, *write):
    os.environ.clear()
    os.environ.update(variables)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    bucket.MAX_RETRIES, bucket.FIRST_PAUSE, bucket.LONGEST_PAUSE = 2, 0.001, 0.01
    bucket.WRITE_SECONDS = 0

    def watch(event, details):
        creates = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if creates or event in _CHANGES:
            n_changes.value += 1
            if n_changes.value == point and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if n_changes.value == point and fault == "failed write":
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            takes_room = creates or event in ("os.mkdir", "os.link", "os.symlink")
            if 0 < point <= n_changes.value and fault == "full disk" and takes_room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(watch)
    _write(*write)
