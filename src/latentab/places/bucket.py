"""Objects in S3, GCS or Azure, through obstore, with errors that say what to do."""

import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from obstore import exceptions, store

from latentab.base.errors import InputError
from latentab.places import aws

Tag = dict[str, Any]
"""Identifies one content of an object, for a conditional write."""
# The pauses are drawn at random, and add up to about two and a half minutes. The time limit also
# bounds how late a broken download is resumed, so it is only the count that ends the retries.
MAX_RETRIES, FIRST_PAUSE, LONGEST_PAUSE, _GROWTH = 20, 2.0, 10.0, 4.0
# A transfer may take any time, unless it stalls.
_REQUEST_SECONDS, _STALLED_SECONDS = 86_400, 300
WRITE_SECONDS = 1.0
"""The least time between two writes to one object. Google's buckets refuse more."""
# S3 allows an object 10,000 parts.
_LEAST_PART, _MAX_PARTS = 5 * 2**20, 9000

_written: dict[str, float] = {}
_answering: set[tuple[str, ...]] = set()


class ChangedError(OSError):
    """A conditional write was refused, since someone else has written the object."""


class Bucket:
    """The objects under a URL. Keys are relative to it."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._scheme, _, rest = self.url.partition("://")
        self._name, _, prefix = rest.partition("/")
        self._prefix = f"{prefix}/" if prefix else ""

    def location(self, key: str) -> str:
        return f"{self.url}/{key}"

    def polars_options(self) -> dict[str, Any]:
        """Return the arguments with which polars reads the same objects, as patiently."""
        options = (aws.aws_settings() if self._is_s3 else {}) | {
            "max_retries": MAX_RETRIES,
            "retry_timeout_ms": 1000 * _REQUEST_SECONDS,
            "retry_init_backoff_ms": int(1000 * FIRST_PAUSE),
            "retry_max_backoff_ms": int(1000 * LONGEST_PAUSE),
            "retry_base_multiplier": _GROWTH,
        }
        renewed = {"credential_provider": aws.aws_credentials} if self._has_login else {}
        return {"storage_options": options, **renewed}

    def delta_options(self) -> dict[str, str]:
        """The same for deltalake. It takes no function, so it renews temporary keys by itself."""
        options = (aws.aws_settings() if self._is_s3 else {}) | {
            "timeout": _request_timeout(),
            "max_retries": str(MAX_RETRIES),
            "retry_timeout": f"{_REQUEST_SECONDS}s",
            "backoff_config.init_backoff": f"{int(1000 * FIRST_PAUSE)}ms",
            "backoff_config.max_backoff": f"{int(1000 * LONGEST_PAUSE)}ms",
            "backoff_config.base": str(_GROWTH),
        }
        keys = aws.aws_credentials()[0] if self._has_login else {}
        is_temporary = "aws_session_token" in keys
        return options | ({"AWS_FORCE_CREDENTIAL_LOAD": "true"} if is_temporary else keys)

    def get(self, key: str) -> tuple[bytes, Tag] | None:
        with suppress(FileNotFoundError), self._explaining(key):
            found = self._store.get(self._prefix + key)
            tag = _tag(found.meta)
            return bytes(found.bytes()), tag
        return None

    def tag(self, key: str) -> Tag | None:
        with suppress(FileNotFoundError), self._explaining(key):
            return _tag(self._store.head(self._prefix + key))
        return None

    def chunks(self, key: str) -> Iterator[bytes]:
        with self._explaining(key):
            yield from map(bytes, self._store.get(self._prefix + key).stream())

    def download(self, key: str, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self.chunks(key))

    def put(self, key: str, content: bytes | Path) -> None:
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        with self._explaining(key, "write"), self._spaced(key):
            self._store.put(self._prefix + key, content, chunk_size=part_size(size))

    def put_if(self, key: str, content: bytes, tag: Tag | None) -> Tag:
        """Write only if the object still has this tag or, with None, does not exist."""
        try:
            with self._explaining(key, "write"), self._spaced(key):
                return _tag(self._store.put(self._prefix + key, content, mode=tag or "create"))
        except OSError:
            # If only the answer was lost, the write has happened, and its retry was refused.
            if (found := self.get(key)) and found[0] == content:
                return found[1]
            raise

    def listing(self, folder: str = "") -> dict[str, Any]:
        """Return the size, time and tag of every object at any depth, by its key."""
        with self._explaining(folder, "list"):
            found = self._store.list(self._prefix + folder or None).collect()
        own = (each for each in found if each["path"].startswith(self._prefix))
        return {each["path"].removeprefix(self._prefix): each for each in own}

    def folders(self) -> list[str]:
        with self._explaining("", "list"):
            found = self._store.list_with_delimiter(self._prefix or None)["common_prefixes"]
        return [name.removeprefix(self._prefix) for name in found]

    def delete(self, keys: Sequence[str]) -> None:
        """Remove those of these objects that exist."""
        if not keys:
            return
        try:
            with self._explaining(keys[0], "delete"):
                self._store.delete([self._prefix + key for key in keys])
        except FileNotFoundError:  # all servers but S3 stop at the first key that is missing
            for key in keys if len(keys) > 1 else ():
                self.delete([key])

    def forget_earlier_versions(self, probe: str) -> list[str]:
        """Remove the copies that a bucket with versioning keeps, and describe any that stay.

        The tag of the object ``probe`` tells whether there is versioning. Google's always has a
        version, so there it cannot be told.
        """
        if (self.tag(probe) or {}).get("version", "null") == "null" or self._scheme == "gs":
            return []
        place = f"the earlier versions of the objects under {self.url}, which has versioning on"
        if not self._is_s3:
            return [place]
        try:
            aws.remove_earlier_versions(self._name, self._prefix)
        except PermissionError as error:
            return [f"{place} ({error}); allow s3:ListBucketVersions and s3:DeleteObjectVersion"]
        return []

    @property
    def _is_s3(self) -> bool:
        return self._scheme.startswith("s3")

    @property
    def _has_login(self) -> bool:
        return self._is_s3 and aws.aws_session() is not None

    @cached_property
    def _store(self) -> Any:
        client = {"timeout": _request_timeout(), "read_timeout": f"{_STALLED_SECONDS}s"}
        given: dict[str, Any] = {"client_options": client}
        if self._is_s3:
            given["config"] = aws.aws_settings()
            client["allow_http"] = given["config"].pop("aws_allow_http", "false")
        if self._has_login:
            from obstore.auth.boto3 import Boto3CredentialProvider

            ttl = timedelta(seconds=aws.CREDENTIAL_SECONDS)
            given["credential_provider"] = Boto3CredentialProvider(aws.aws_session(), ttl=ttl)
        open_store = partial(store.from_url, root := f"{self._scheme}://{self._name}", **given)
        if (server := (root, *given.get("config", {}).values())) not in _answering:
            self._require_answer(open_store(retry_config={"max_retries": min(MAX_RETRIES, 3)}))
            _answering.add(server)
        pauses = {"init_backoff": FIRST_PAUSE, "max_backoff": LONGEST_PAUSE}
        retries = {
            "max_retries": MAX_RETRIES,
            "retry_timeout": timedelta(seconds=_REQUEST_SECONDS),
            "backoff": {"base": _GROWTH, **{k: timedelta(seconds=v) for k, v in pauses.items()}},
        }
        return open_store(retry_config=retries)

    def _require_answer(self, hasty: Any) -> None:
        """Any answer will do. A wrong endpoint gives none, and is not worth minutes of retries."""
        try:
            hasty.head(self._prefix + "current.json")
        except exceptions.GenericError as error:
            if not _status(str(error)):
                raise
        except (exceptions.BaseError, FileNotFoundError):
            pass

    @contextmanager
    def _spaced(self, key: str) -> Iterator[None]:
        place = self.location(key)
        time.sleep(max(_written.get(place, -math.inf) + WRITE_SECONDS - time.monotonic(), 0))
        try:
            yield
        finally:
            now = _written[place] = time.monotonic()
            for other, when in list(_written.items()):
                if when + WRITE_SECONDS < now:
                    _written.pop(other, None)

    @contextmanager
    def _explaining(self, key: str, action: str = "read") -> Iterator[None]:
        """The library's own message is not passed on, since a server may quote a key in it."""
        place, path = self.location(key), (self._prefix + key).removesuffix("/")
        if path and re.search(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]", path):
            raise InputError(
                f"{place}: a key cannot have a control character, or a part that is empty, '.' or "
                "'..'."
            )
        try:
            yield
        except (exceptions.PreconditionError, exceptions.AlreadyExistsError):
            raise ChangedError(f"{place} was written by someone else.") from None
        except (exceptions.BaseError, FileNotFoundError) as error:
            raise self._explained(error, place, action) from None

    def _explained(self, error: Exception, place: str, action: str) -> Exception:
        text = str(error)
        # A request to delete several objects succeeds, and has a code for each that it failed on.
        code = found[1] if (found := re.search(r"(?:<Code>|\(code: )(\w+)", text)) else ""
        status = _status(text)
        if code in ("NoSuchBucket", "ContainerNotFound"):
            return InputError(f"{place}: there is no bucket {self._name!r}. Create it first.")
        if isinstance(error, FileNotFoundError):
            return FileNotFoundError(f"{place} does not exist.")
        if code in ("ExpiredToken", "TokenRefreshRequired"):
            return InputError(f"{place}: the credentials have expired. Renew them.")
        if status in ("401", "403") or code in ("AccessDenied", "InvalidToken"):
            return InputError(
                f"{place}: access was refused ({code or status}). Check the credentials, and that "
                f"they may {action} there."
            )
        if "redirect without LOCATION" in text or code == "AuthorizationHeaderMalformed":
            return InputError(f"{place}: the bucket is in another region. Set AWS_REGION.")
        if code or status:
            return ConnectionError(
                f"cannot {action} {place} (the server answered {code or status}). Try again later."
            )
        if self._has_login:
            aws.aws_credentials()  # a login that has expired fails before any request is sent
        cause = "it timed out" if re.search("timed ?out", text, re.I) else "the connection failed"
        return ConnectionError(
            f"cannot reach {place} ({cause}). Check the network and the endpoint, and try again."
        )


def part_size(n_bytes: int) -> int:
    return max(_LEAST_PART, math.ceil(n_bytes / _MAX_PARTS))


def _request_timeout() -> str:
    return os.environ.get("AWS_TIMEOUT") or f"{_REQUEST_SECONDS}s"


def _status(message: str) -> str:
    return found[1] if (found := re.search(r"status code: (\d{3})", message)) else ""


def _tag(found: Any) -> Tag:
    return {key: found[key] for key in ("e_tag", "version") if found[key]}
