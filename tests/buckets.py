"""A real S3 server on loopback, and a proxy in front of it that can fail on demand."""

import http.client
import json
import os
import shutil
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from support import free_port, running

KEY, SECRET = "dummy-key-4711", "dummy-secret-0815"
HAS_SEAWEEDFS = shutil.which("weed") is not None


def variables(endpoint):
    """With all of these set, no client looks for credentials or a region anywhere else."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@cache
def client(endpoint):
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    once = Config(retries={"max_attempts": 0})
    return boto3.Session().client("s3", "us-east-1", endpoint_url=endpoint, config=once, **keys)


@contextmanager
def s3_server(folder):
    """Yield the endpoint of SeaweedFS, or else of moto. It has the bucket ``tests``."""
    port = free_port()
    moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    endpoint = f"http://127.0.0.1:{port}"
    command = _seaweedfs(folder, port) if HAS_SEAWEEDFS else moto
    with running(command, folder / "log", cwd=folder) as server:
        deadline = time.monotonic() + 120
        while True:
            with suppress(BotoCoreError, ClientError):
                with suppress(ClientError):
                    client(endpoint).create_bucket(Bucket="tests")
                client(endpoint).put_object(Bucket="tests", Key="ready", Body=b"x" * 10_000)
                break
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.5)
        yield endpoint
        server.kill()  # SeaweedFS takes half a minute to stop by itself


def new_prefix():
    return f"s3://tests/{uuid.uuid4().hex[:8]}"


def objects(url):
    """Return the content of every object under a URL, by its key."""
    s3, prefix = client(os.environ["AWS_ENDPOINT_URL"]), url.removeprefix("s3://tests/")
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket="tests", Prefix=prefix)
    keys = [found["Key"] for page in pages for found in page.get("Contents", ())]
    return {key: s3.get_object(Bucket="tests", Key=key)["Body"].read() for key in keys}


def put(url, content):
    """With None for the content, remove the object."""
    s3, key = client(os.environ["AWS_ENDPOINT_URL"]), url.removeprefix("s3://tests/")
    if content is None:
        s3.delete_object(Bucket="tests", Key=key)
    else:
        s3.put_object(Bucket="tests", Key=key, Body=content)
    return url


class Proxy(ThreadingHTTPServer):
    """Passes requests on. ``fault(method, path)`` may return an HTTP status to answer with instead,
    a status and a body, "before" or "after" to drop the connection then, "halfway" to drop it in
    the answer, "unconditional" to drop the conditions, or a float: the seconds that the answer's
    body is to take."""

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.requests = endpoint.removeprefix("http://"), []
        self.url, self.fault = f"http://127.0.0.1:{self.server_port}", lambda method, path: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A killed client is no news."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, len(body)))
        fault = self.server.fault(self.command, self.path)
        if isinstance(fault, tuple):
            return self.answer(fault[0], [("Content-Length", len(fault[1]))], fault[1].encode())
        if isinstance(fault, int):
            code = "InvalidAccessKeyId" if fault == 403 else "InternalError"
            text = f"<Error><Code>{code}</Code><AWSAccessKeyId>{KEY}</AWSAccessKeyId></Error>"
            return self.answer(fault, [("Content-Length", len(text))], text.encode())
        if fault == "unconditional" and self.command == "PUT":
            key = self.path.removeprefix("/tests/")
            stored = client(f"http://{self.server.target}").put_object(
                Bucket="tests", Key=key, Body=body
            )
            return self.answer(200, [("ETag", stored["ETag"]), ("Content-Length", 0)], b"")
        self.close_connection = fault in ("before", "after", "halfway")
        if fault != "before":
            connection = http.client.HTTPConnection(self.server.target)
            connection.request(self.command, self.path, body, dict(self.headers))
            content = (response := connection.getresponse()).read()
            connection.close()
            headers = {name.lower(): value for name, value in response.getheaders()}
            if headers.pop("transfer-encoding", None) or "content-length" not in headers:
                headers["content-length"] = len(content)
            if isinstance(fault, float):
                self.answer(response.status, headers.items(), b"")
                for start in range(0, len(content), size := len(content) // 20 + 1):
                    time.sleep(fault / 20)
                    self.wfile.write(content[start : start + size])
            elif fault != "after":
                content = content[: len(content) // 2] if fault == "halfway" else content
                self.answer(response.status, headers.items(), content)

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for pair in headers:
            self.send_header(*pair)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *details):
        pass


def _seaweedfs(folder, port):
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "master.electionTimeout": "1s",
        "volume.max": 64,
        "volume.preStopSeconds": 0,
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port": port,
        "s3.port.iceberg": 0,
        **{f"{part}.port": free_port() for part in ("master", "volume", "filer")},
        **{f"{part}.port.grpc": free_port() for part in ("master", "volume", "filer", "s3")},
    }
    return ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
