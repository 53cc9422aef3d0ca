"""``current.json``: the one object in a bucket whose conditional write commits every change.

It lists the versions, names the current one, and says who is writing. A writer that has been
silent for too long is replaced. That is always safe, since its next conditional write then fails.
"""

import logging
import random
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from latentab.base.errors import DamageError, InputError, check_format
from latentab.places.bucket import Bucket, ChangedError, Tag

log = logging.getLogger("latentab")
HEAD, INDEXES = "current.json", "versions"
# A writer renews its turn six times in this period. Each waiter times it by its own clock.
PATIENCE_SECONDS = 30.0


def token() -> str:
    return uuid.uuid4().hex


class Head(BaseModel):
    format_version: int = 1
    version: int | None = None
    files: list[str] = []
    """The URLs of the current version's data, for readers that have no latentab."""
    versions: list[tuple[int, int]] = []
    """The first and last number of each run of versions."""
    in_delta_log: int | None = None
    epoch: str = Field(default_factory=token)
    """Changes whenever a published version does, so that local copies are dropped."""
    writer: str | None = None
    write: str = ""
    """Differs in every write, so that no two have the same content or tag."""

    @property
    def numbers(self) -> list[int]:
        return [n for first, last in self.versions for n in range(first, last + 1)]


def as_runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1] = (runs[-1][0], number)
        else:
            runs.append((number, number))
    return runs


def read_head(bucket: Bucket) -> tuple[Head, Tag | None]:
    """A feature set that does not exist yet has an empty head, and no tag."""
    found, cause = bucket.get(HEAD), "is missing"
    if found is None and not bucket.listing(INDEXES):
        return Head(), None
    if found := found or bucket.get(HEAD):  # a first writer may have come in between
        try:
            head = Head.model_validate_json(found[0])
            check_format(bucket.location(HEAD), head.format_version, 1)
            if "versions" in head.model_fields_set:
                return head, found[1]
        except ValidationError:
            pass
        cause = "is damaged"
    raise DamageError(
        f"{bucket.location(HEAD)} {cause}. 'latentab verify {bucket.url.rpartition('/')[2]} "
        "--repair' makes it again from the versions."
    )


class Turn:
    """The right to write, for as long as no one else has taken it."""

    def __init__(self, bucket: Bucket, head: Head, tag: Tag | None) -> None:
        self.head, self._bucket, self._tag = head, bucket, tag
        self._guard = threading.Lock()
        self.at_the_end: dict[str, Any] = {}
        """Changes that can wait for the write that ends the turn."""

    def commit(self, **changes: Any) -> None:
        """Write the head. With no changes, this renews the turn."""
        with self._guard:
            try:
                self._write(changes)
            except ChangedError:
                # An earlier write of ours may have arrived after it was given up for lost.
                self.head, self._tag = self.prove()
                self._write(changes)

    def prove(self) -> tuple[Head, Tag | None]:
        """Raise ``ChangedError`` unless the turn has been ours all along. None is given twice."""
        head, tag = read_head(self._bucket)
        if self.head.writer is None or head.writer != self.head.writer:
            raise ChangedError(
                f"another writer took over {self._bucket.url}, since this one was silent for "
                f"{PATIENCE_SECONDS:g} seconds. Nothing is lost; try again."
            ) from None
        return head, tag

    def put(self, key: str, content: bytes) -> None:
        """Replace another object, in such a way that a writer who has lost the turn cannot."""
        tag = self._bucket.tag(key)
        self.prove()
        self._bucket.put_if(key, content, tag)

    def _write(self, changes: dict[str, Any]) -> None:
        head = self.head.model_copy(update={**changes, "write": token()})
        self._tag = self._bucket.put_if(HEAD, head.model_dump_json().encode() + b"\n", self._tag)
        self.head = head


@contextmanager
def taking_turn(bucket: Bucket) -> Iterator[Turn]:
    turn, done = _wait_for_turn(bucket), threading.Event()

    def renew() -> None:
        while not done.wait(PATIENCE_SECONDS / 6):
            with suppress(OSError, InputError):  # the writer's own next commit reports it
                turn.commit()

    (renewing := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield turn
    finally:
        done.set()
        renewing.join()
        with suppress(OSError):  # the next writer then has to wait
            turn.commit(writer=None, **turn.at_the_end)


def _wait_for_turn(bucket: Bucket) -> Turn:
    seen, since, told = None, 0.0, False
    while True:
        head, tag = read_head(bucket)
        if tag != seen:
            seen, since = tag, time.monotonic()
        silence = time.monotonic() - since
        if head.writer is None or silence > PATIENCE_SECONDS:
            turn = Turn(bucket, head.model_copy(update={"writer": None}), tag)
            with suppress(ChangedError):
                turn.commit(writer=token())
                if not head.versions:
                    _require_conditional_writes(bucket, turn)
                return turn
        elif silence > 2 and not told:
            told = True
            log.info("Waiting for another writer of %s", bucket.url)
        time.sleep(random.uniform(0.02, 0.2))


def _require_conditional_writes(bucket: Bucket, turn: Turn) -> None:
    """Some servers ignore the condition, and two writers would then overwrite each other."""
    content = turn.head.model_copy(update={"writer": None}).model_dump_json().encode()
    for wrong in (None, {"e_tag": f'"{token()}"', "version": "1"}):
        with suppress(ChangedError):
            bucket.put_if(HEAD, content, wrong)
            raise InputError(
                f"the server of {bucket.url} ignores conditional writes (If-Match and "
                "If-None-Match), which the store needs. Upgrade it, or use a local store."
            )
