"""Against a server on loopback that follows Databricks' rules for names and pages."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import mlflow
import pytest

from latentab.tracking import registry
from latentab.tracking.backend import open_experiment


class Workspace(BaseHTTPRequestHandler):
    def answer(self):
        url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        given = dict(parse_qsl(url.query)) | json.loads(self.rfile.read(size) or "{}")
        status, body = 404, {"error_code": "RESOURCE_DOES_NOT_EXIST"}
        if url.path.endswith("experiments/create"):
            exists = given["name"].rpartition("/")[0] == "/Shared"
            refusal = 400, {"error_code": "INVALID_PARAMETER_VALUE"}
            status, body = (200, {"experiment_id": "7"}) if exists else refusal
        if url.path.endswith("model-versions/search"):
            page = int(given.get("page_token", 1))
            status, body = 200, {"model_versions": [{"name": "a.b.c", "version": str(page)}]}
            body |= {"next_page_token": str(page + 1)} if page < 3 else {}
        if url.path.endswith("model-versions/get"):
            tags = [{"key": registry.FILES_TAG, "value": f"digest {given['version']}"}]
            status, body = 200, {"model_version": {**given, "tags": tags}}
        self.send_response(status)
        self.send_header("Content-Length", len(content := json.dumps(body).encode()))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = answer

    def log_message(self, *details):
        pass


@pytest.fixture
def workspace(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Workspace) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("DATABRICKS_HOST", url := f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DATABRICKS_TOKEN", "dummy")
        monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")
        yield url
        server.shutdown()


def test_an_experiment_is_named_by_a_path(workspace, home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    assert open_experiment(home, "shop") == "7"


def test_a_registered_version_is_found_on_a_later_page(workspace, monkeypatch):
    monkeypatch.setattr(registry, "is_unity_catalog", lambda: True)
    client = mlflow.MlflowClient(workspace, workspace)
    assert registry._registered_as(client, "a.b.c", "digest 3") == "3"
