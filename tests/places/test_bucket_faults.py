"""A bucket behind a proxy that slows, drops and throttles.

With SLOW_FAULTS=1, the faults last for minutes, as the limits are stated.
"""

import json
import random
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import obstore
import polars as pl
import pytest

import buckets
from latentab import FeatureStore, InputError
from latentab.places import bucket as limits
from latentab.places.bucket import Bucket, part_size
from stores import copy_first_version, publish
from support import IS_SLOW, free_port, table

USUAL = {name: getattr(limits, name) for name in ("FIRST_PAUSE", "LONGEST_PAUSE", "WRITE_SECONDS")}
CONTENT = random.Random(0).randbytes(200_000)


def test_a_slow_download_arrives_though_it_breaks_late(bucket, proxy_to_bucket, monkeypatch):
    buckets.put(f"{bucket}/slow", CONTENT)
    faults = iter([180.0 if IS_SLOW else 0.5, "halfway", None])
    proxy_to_bucket.fault = lambda method, path: next(faults) if method == "GET" else None
    for _ in range(2):
        assert b"".join(Bucket(bucket).chunks("slow")) == CONTENT

    monkeypatch.setenv("AWS_TIMEOUT", "200ms")
    monkeypatch.setattr(limits, "MAX_RETRIES", 0)
    proxy_to_bucket.fault = lambda method, path: 2.0 if method == "GET" else None
    with pytest.raises(ConnectionError, match="timed out"):
        Bucket(bucket).get("slow")


@pytest.mark.parametrize("status", [503, 429])
def test_a_minute_of_refusals_is_outlasted(bucket, proxy_to_bucket, home, monkeypatch, status):
    scale = 1 if IS_SLOW else 0.02
    for name in ("FIRST_PAUSE", "LONGEST_PAUSE"):
        monkeypatch.setattr(limits, name, scale * USUAL[name])
    monkeypatch.setenv("LATENTAB_STORE", bucket)
    publish(home, 1)

    def refusing(word):
        start = []

        def fault(method, path):
            if word in path:
                start.append(time.monotonic())
                return status if start[-1] < start[0] + 60 * scale else None

        return fault

    proxy_to_bucket.fault = refusing("")
    assert publish(home, 2) == 2
    if not IS_SLOW:
        proxy_to_bucket.fault = refusing("_delta_log")
        publish(home, 2)
        assert (
            json.loads(*buckets.objects(f"{bucket}/t/current.json").values())["in_delta_log"] == 3
        )
        proxy_to_bucket.fault = refusing("_rows")
    assert FeatureStore(bucket).read("t").collect()["value"].to_list() == [2, 2]


def test_a_wrong_endpoint_is_not_waited_for(bucket, monkeypatch):
    monkeypatch.setattr(limits, "FIRST_PAUSE", 1e6)
    monkeypatch.setattr(limits, "LONGEST_PAUSE", 2e6)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(ConnectionError, match="the connection failed"):
        Bucket(bucket).get("a")


def test_an_update_writes_an_object_once_a_second_at_most(
    bucket, proxy_to_bucket, published, home, cli, write, monkeypatch
):
    monkeypatch.setenv("LATENTAB_STORE", bucket)
    copy_first_version(published, home)
    monkeypatch.setattr(limits, "WRITE_SECONDS", USUAL["WRITE_SECONDS"])
    times = defaultdict(list)
    proxy_to_bucket.fault = lambda method, path: times[method, path].append(time.monotonic())
    assert cli("update", "shop", write(table(5, seed=1)))["added"] == 5
    writes = {path: own for (method, path), own in times.items() if method == "PUT"}
    assert min(b - a for own in writes.values() for a, b in pairwise(own)) >= 1
    assert 3 <= max(map(len, writes.values())) <= 8  # 5, and a renewal every few seconds


def test_a_missing_key_does_not_stop_a_delete(tmp_path):
    keys = [f"{n:02}" for n in range(59)]
    for key in keys[:8] + keys[9:]:
        (tmp_path / key).touch()
    (local := Bucket("gs://any"))._store = obstore.store.LocalStore(tmp_path)
    local.delete(keys)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (
            (200, "<DeleteResult><Error><Key>{}</Key><Code>AccessDenied</Code><Message>No"
             "</Message></Error></DeleteResult>"),
            r"refused \(AccessDenied\).* may delete",
        ),
        ((400, "<Error><Code>ExpiredToken</Code></Error>"), "have expired"),
    ],
)  # fmt: skip
def test_a_delete_that_fails_says_why(bucket, proxy_to_bucket, answer, words):
    key = buckets.put(f"{bucket}/a", b"a").removeprefix("s3://tests/")
    proxy_to_bucket.fault = lambda *request: (answer[0], answer[1].format(key))
    with pytest.raises(InputError, match=words):
        Bucket(bucket).delete(["a"])


@pytest.mark.parametrize("url", ["s3://tests/a//c", "s3://tests/a/../c"])
def test_a_key_that_cannot_be_is_named(bucket, url):
    for attempt in (Bucket(url).listing, lambda: Bucket(url).put("d", b"")):
        with pytest.raises(InputError, match="a key cannot have"):
            attempt()


def test_parts_grow_so_that_any_object_fits():
    assert part_size(100) == 5 * 2**20
    assert 2**40 / part_size(2**40) <= 10_000


def test_a_login_is_renewed_and_its_expiry_is_named(bucket, home, tmp_path, monkeypatch):
    """These keys are always about to expire, so boto3 fetches them whenever it is asked."""
    expiry = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
    keys = {"AccessKeyId": buckets.KEY, "SecretAccessKey": buckets.SECRET, "Expiration": expiry}
    (login := tmp_path / "login").write_text(json.dumps({"Version": 1, **keys}))
    (tmp_path / "config").write_text(f"[profile team]\ncredential_process = cat {login}\n")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.setenv("LATENTAB_STORE", bucket)
    monkeypatch.setattr("latentab.places.aws.CREDENTIAL_SECONDS", 0)
    publish(home, 1)
    rows = FeatureStore(bucket).read("t")
    assert rows.collect().height == 2
    login.unlink()
    with pytest.raises((InputError, OSError, pl.exceptions.PolarsError), match="login has expired"):
        rows.collect()
    with pytest.raises(InputError, match="login has expired"):
        FeatureStore(bucket).read("t")
