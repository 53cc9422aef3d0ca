"""Objects in S3, GCS or Azure, through obstore, with errors that say what to do."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from obstore import exceptions, store

from latentab.base.errors import InputError

Tag = dict[str, Any]
"""Identifies one content of an object, for a conditional write."""
RETRIES: Any = {"max_retries": 6, "retry_timeout": timedelta(seconds=60)}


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

    @property
    def options(self) -> dict[str, str]:
        """What polars and deltalake need to reach the same objects. They include credentials."""
        if not self._is_s3:
            return {}
        if (session := _aws_session()) is None:
            return _aws_settings()
        found = session.get_credentials().get_frozen_credentials()
        keys = {"aws_access_key_id": found.access_key, "aws_secret_access_key": found.secret_key}
        return _aws_settings() | keys | ({"aws_session_token": found.token} if found.token else {})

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
        with self._explaining(key):
            self._store.put(self._prefix + key, content)

    def put_if(self, key: str, content: bytes, tag: Tag | None) -> Tag:
        """Write only if the object still has this tag or, with None, does not exist."""
        try:
            with self._explaining(key):
                return _tag(self._store.put(self._prefix + key, content, mode=tag or "create"))
        except OSError:
            # If only the answer was lost, the write has happened, and its retry was refused.
            if (found := self.get(key)) and found[0] == content:
                return found[1]
            raise

    def listing(self, folder: str = "") -> dict[str, Any]:
        """Return the size, time and tag of every object at any depth, by its key."""
        with self._explaining(folder):
            found = self._store.list(self._prefix + folder or None).collect()
        own = (each for each in found if each["path"].startswith(self._prefix))
        return {each["path"].removeprefix(self._prefix): each for each in own}

    def folders(self) -> list[str]:
        with self._explaining(""):
            found = self._store.list_with_delimiter(self._prefix or None)["common_prefixes"]
        return [name.removeprefix(self._prefix) for name in found]

    def delete(self, keys: Sequence[str]) -> None:
        if keys:
            with suppress(FileNotFoundError), self._explaining(keys[0]):
                self._store.delete([self._prefix + key for key in keys])

    @property
    def _is_s3(self) -> bool:
        return self._scheme.startswith("s3")

    @cached_property
    def _store(self) -> Any:
        given: dict[str, Any] = {}
        if self._is_s3:
            settings = _aws_settings()
            is_plain = bool(settings.pop("aws_allow_http", None))
            given = {"config": settings, "client_options": {"allow_http": is_plain}}
            if session := _aws_session():
                from obstore.auth.boto3 import Boto3CredentialProvider

                # It asks again every minute, so temporary credentials are renewed in time.
                given["credential_provider"] = Boto3CredentialProvider(
                    session, ttl=timedelta(0, 60)
                )
        return store.from_url(f"{self._scheme}://{self._name}", retry_config=RETRIES, **given)

    @contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        """The library's own message is not passed on, since a server may quote a key in it."""
        try:
            yield
        except (exceptions.PreconditionError, exceptions.AlreadyExistsError):
            raise ChangedError(f"{self.location(key)} was written by someone else.") from None
        except (exceptions.BaseError, FileNotFoundError) as error:
            raise self._explained(error, self.location(key)) from None

    def _explained(self, error: Exception, place: str) -> Exception:
        text = str(error)
        code = found[1] if (found := re.search(r"<Code>(\w+)</Code>", text)) else ""
        status = found[1] if (found := re.search(r"status code: (\d{3})", text)) else ""
        if code in ("NoSuchBucket", "ContainerNotFound"):
            return InputError(f"{place}: there is no bucket {self._name!r}. Create it first.")
        if isinstance(error, FileNotFoundError):
            return FileNotFoundError(f"{place} does not exist.")
        if isinstance(error, exceptions.InvalidPathError):
            return InputError(f"{place}: a key cannot have a part that is empty, '.' or '..'.")
        if status in ("401", "403") or code in ("ExpiredToken", "InvalidToken"):
            return InputError(
                f"{place}: access was refused ({code or status}). Check the credentials, and that "
                "they may read, write, list and delete there."
            )
        if "redirect without LOCATION" in text or code == "AuthorizationHeaderMalformed":
            return InputError(f"{place}: the bucket is in another region. Set AWS_REGION.")
        cause = f"the server answered {code or status}" if status else "the connection failed"
        return ConnectionError(
            f"cannot reach {place} ({cause}). Check the network and the endpoint, and try again."
        )


def _tag(found: Any) -> Tag:
    return {key: found[key] for key in ("e_tag", "version") if found[key]}


def _aws_settings() -> dict[str, str]:
    """Return the endpoint and the region, from the variables or else from the AWS profile."""
    given, session = os.environ.get, _aws_session()
    profile = session._session.get_scoped_config() if session else {}
    settings = {
        "aws_endpoint": given("AWS_ENDPOINT_URL_S3")
        or given("AWS_ENDPOINT_URL")
        or profile.get("endpoint_url"),
        "aws_region": given("AWS_REGION") or given("AWS_DEFAULT_REGION") or profile.get("region"),
    }
    if str(settings["aws_endpoint"]).startswith("http://"):
        settings["aws_allow_http"] = "true"
    return {key: value for key, value in settings.items() if value}


def _aws_session() -> Any:
    """Return None if the variables are enough. obstore reads those, but no profile or SSO login."""
    if os.environ.get("AWS_ACCESS_KEY_ID") or os.environ.get("AWS_SKIP_SIGNATURE"):
        return None
    return _session_for(*(pair for pair in os.environ.items() if pair[0].startswith("AWS_")))


@cache
def _session_for(*variables: tuple[str, str]) -> Any:
    import boto3
    from botocore.exceptions import BotoCoreError

    try:
        if (session := boto3.Session()).get_credentials():
            return session
    except BotoCoreError as error:
        raise InputError(f"cannot load the AWS credentials: {error}") from None
    raise InputError(
        "no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
        "AWS_PROFILE, or for a public bucket AWS_SKIP_SIGNATURE=true."
    )
