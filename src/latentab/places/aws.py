"""S3's endpoint, region and credentials, found as boto3 finds them."""

import os
import time
from functools import cache
from typing import Any

from latentab.base.errors import InputError

CREDENTIAL_SECONDS = 60
"""How long credentials are used before boto3 is asked again. It promises 10 minutes."""


def aws_settings() -> dict[str, str]:
    """Return the endpoint and the region, from the variables or else from the AWS profile."""
    given, session = os.environ.get, aws_session()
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


def aws_session() -> Any:
    """Return None if the variables are enough. obstore reads those, but no profile or SSO login."""
    if os.environ.get("AWS_ACCESS_KEY_ID") or os.environ.get("AWS_SKIP_SIGNATURE"):
        return None
    return _session_for(*(pair for pair in os.environ.items() if pair[0].startswith("AWS_")))


def aws_credentials() -> tuple[dict[str, str], int]:
    """Return the session's present keys, and the time at which to ask again."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        found = aws_session().get_credentials().get_frozen_credentials()
    except (BotoCoreError, ClientError, RuntimeError) as error:
        raise InputError(
            f"the AWS login has expired, or cannot be renewed ({error}). Log in again, as with "
            "'aws sso login'."
        ) from None
    keys = {"aws_access_key_id": found.access_key, "aws_secret_access_key": found.secret_key}
    keys |= {"aws_session_token": found.token} if found.token else {}
    return keys, int(time.time()) + CREDENTIAL_SECONDS


def remove_earlier_versions(bucket: str, prefix: str) -> None:
    """In a bucket with versioning, remove what has been deleted or overwritten under a prefix."""
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    settings = aws_settings()
    s3 = (aws_session() or boto3.Session()).client(
        "s3", settings.get("aws_region"), endpoint_url=settings.get("aws_endpoint")
    )
    try:
        pages = s3.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=prefix)
        for old in list(pages.search("Versions[?!IsLatest]")):
            if old:
                s3.delete_object(Bucket=bucket, Key=old["Key"], VersionId=old["VersionId"])
    except (BotoCoreError, ClientError) as error:
        cause = getattr(error, "response", {}).get("Error", {}).get("Code", type(error).__name__)
        raise PermissionError(cause) from None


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
