import gc
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import HealthCheck, settings

import buckets
from latentab import FeatureStore
from latentab.cli.main import main
from latentab.config.loading import with_overrides
from latentab.places.home import set_library_defaults
from postgres import INITDB, Database, postgres_server
from stores import copy_first_version
from support import QUICK, QUICK_FLAGS, dotted, free_port, running, table

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
gc.disable()  # while the libraries are imported
gc.set_threshold(20_000)

# Prefect reads its settings on import, so they are fixed before any test module loads.
for name in [
    name
    for name in os.environ
    if name.startswith(("AWS_", "PG", "PREFECT_", "MLFLOW_", "LATENTAB_"))
]:
    del os.environ[name]
set_library_defaults()
NO_PARAMETERS = SimpleNamespace(params={})
PREFECT_PORT = free_port()
PREFECT_HOME = Path(tempfile.mkdtemp(prefix="latentab-tests-"))
os.environ.update(
    PREFECT_HOME=str(PREFECT_HOME),
    PREFECT_API_URL=f"http://127.0.0.1:{PREFECT_PORT}/api",
    PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
)


def pytest_configure(config):
    if config.getoption("numprocesses", None):  # the workers inherit this
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        # Not in pyproject.toml, where it would stop pytest on a host without pytest-xdist.
        config.option.dist = "worksteal"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        chosen = map(str, getattr(item, "callspec", NO_PARAMETERS).params.values())
        if {"bucket", "postgresql"} & {*chosen} or {
            "prefect_server",
            "s3_endpoint",
            "page",
            "postgres",
        } & set(item.fixturenames):
            item.add_marker("server")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk through all the imported libraries
    gc.enable()


def pytest_unconfigure():
    shutil.rmtree(PREFECT_HOME, ignore_errors=True)


@pytest.fixture(scope="session")
def prefect_server():
    """One real server for all the tests."""
    command = [
        "prefect",
        "server",
        "start",
        "--no-ui",
        "--host",
        "127.0.0.1",
        "--port",
        str(PREFECT_PORT),
    ]
    with running(command, PREFECT_HOME / "server.log", f"{os.environ['PREFECT_API_URL']}/health"):
        yield
        from latentab.cli.servers import flush_prefect

        flush_prefect()


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with buckets.s3_server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def postgres_port():
    if not INITDB:
        pytest.skip("Postgres is not installed")
    with postgres_server() as port:
        yield port


@pytest.fixture
def postgres(postgres_port):
    """An empty database."""
    return Database("postgresql", postgres_port)


@pytest.fixture(params=["postgresql", "sqlite", "duckdb"])
def database(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres")
    return Database(request.param, tmp_path / "shop.db")


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """The URL of an empty folder in a bucket."""
    for name, value in buckets.variables(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    for name, value in {"WRITE_SECONDS": 0, "FIRST_PAUSE": 0.01, "LONGEST_PAUSE": 0.05}.items():
        monkeypatch.setattr(f"latentab.places.bucket.{name}", value)
    return buckets.new_prefix()


@pytest.fixture
def proxy_to_bucket(bucket, s3_endpoint, monkeypatch):
    with buckets.Proxy(s3_endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture(params=["local", "bucket"])
def either_store(request, monkeypatch):
    """Runs a test with the store in the home, and again with it in a bucket, whose URL this is."""
    if request.param == "bucket":
        monkeypatch.setenv("LATENTAB_STORE", url := request.getfixturevalue("bucket"))
        return url
    return None


@pytest.fixture(autouse=True)
def undrawn(request, monkeypatch):
    """Drawing its figures is a quarter of a small run. They are built, but drawn only for a test
    that opens a browser, for the fixtures that tests share, and in child processes."""
    if "prefect_server" in request.fixturenames and "page" not in request.fixturenames:
        monkeypatch.setattr("latentab.report.images._saved", lambda figure, **options: b"")


@pytest.fixture(autouse=True)
def without_events(request, monkeypatch):
    """Prefect's server takes a fifth of a small run's time to record its events and task runs.
    A test that reads those is marked ``events``."""
    if "prefect_server" in request.fixturenames and not request.node.get_closest_marker("events"):
        monkeypatch.setattr("prefect.events.utilities.should_emit_events", lambda: False)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "a home"


@pytest.fixture
def cli(home, capsys, prefect_server):
    """Runs a command with ``--json`` in ``home``, checks its status, and returns its document."""

    def call(*arguments, status=0, home=home):
        quick = QUICK_FLAGS if arguments[0] in ("run", "retrain") else []
        if quick and "--models" not in arguments and not str(arguments[1]).endswith(".yaml"):
            quick = [*quick, "--models", "lightgbm"]
        words = [arguments[0], *quick, *map(str, arguments[1:]), "--home", str(home), "--json"]
        found = main(words)
        captured = capsys.readouterr()
        assert found == status, captured.err
        return {**json.loads(captured.out), "stderr": captured.err}

    return call


@pytest.fixture
def fail(monkeypatch):
    """Makes a function raise the given errors, one a call, and returns the list of its calls."""

    def patch(owner, name, *errors):
        real, calls = getattr(owner, name), []

        def stand_in(*arguments, **named):
            calls.append(result := real(*arguments, **named))
            if len(calls) <= len(errors) and errors[len(calls) - 1]:
                raise errors[len(calls) - 1]
            return result

        monkeypatch.setattr(owner, name, stand_in)
        return calls

    return patch


@pytest.fixture
def write(tmp_path):
    def to_parquet(frame, name="shop"):
        frame.write_parquet(tmp_path / f"{name}.parquet")
        return tmp_path / f"{name}.parquet"

    return to_parquet


@pytest.fixture(scope="session")
def published(tmp_path_factory, prefect_server):
    """The home of one finished run of ``table()``, named shop. Tests must not change it."""
    home = tmp_path_factory.mktemp("published")
    table().write_parquet(home / "shop.parquet")
    command = [
        "run",
        str(home / "shop.parquet"),
        "--target",
        "y",
        "--id",
        "id",
        "--home",
        str(home),
    ]
    assert main([*command, *QUICK_FLAGS]) == 0
    return home


@pytest.fixture
def shop(home, published):
    """A copy of that store in ``home``, without its MLflow records."""
    shutil.copytree(published / "store", home / "store", symlinks=True)


@pytest.fixture
def shop_in_either(either_store, home, published):
    copy_first_version(published, home)


@pytest.fixture
def read(home):
    return lambda version=None: FeatureStore(home).read("shop", version).collect()


@pytest.fixture
def job_file(tmp_path):
    """Writes a config for ``shop.parquet`` beside it."""

    def write_config(**settings):
        base = {"data": "shop.parquet", "target": "y", "id": "id", "models": "lightgbm"}
        (path := tmp_path / "job.yaml").write_text(
            yaml.safe_dump(with_overrides(base, QUICK | dotted(settings)))
        )
        return path

    return write_config


@pytest.fixture
def page():
    """A tab of Chromium that reaches only files and loopback."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[rules]).new_page()
