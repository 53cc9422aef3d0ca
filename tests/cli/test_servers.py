"""What a command leaves behind when it is stopped, and its own server behind a proxy."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from latentab.cli.processes import child_server
from latentab.places.home import bypass_proxy_for_loopback
from support import running, table, wait_for


def without(*prefixes):
    return {k: v for k, v in os.environ.items() if not k.upper().startswith(prefixes)}


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


@pytest.fixture
def proxy():
    """A proxy that, like a company's, cannot reach this machine. It lists what it was asked for."""
    asked = []

    class Refuse(BaseHTTPRequestHandler):
        def refuse(self):
            asked.append(self.requestline)
            self.send_error(502)

        do_CONNECT = do_GET = do_POST = refuse

    with ThreadingHTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.mark.server
def test_a_run_ignores_the_proxy_and_takes_its_server_with_it_when_killed(
    proxy, tmp_path, home, write, job_file
):
    url, asked = proxy
    write(table())
    environment = without("PREFECT_", "NO_PROXY") | {"HTTP_PROXY": url, "http_proxy": url}
    command, log = ["latentab", "run", job_file(), "--home", home], tmp_path / "log"
    with running(command, log, env=environment) as run:
        wait_for(lambda: asked or "Prepared" in log.read_text(), log.read_text)
        children = psutil.Process(run.pid).children(recursive=True)
        [server] = [c for c in children if "latentab.cli.prefect_server" in c.cmdline()]
        run.kill()
    assert asked == []
    wait_for(lambda: not alive([server]), seconds=120)


# Runs a command that gets SIGTERM when it first opens a file in a temporary folder.
TERMINATED = """
import os, signal, sys
from pathlib import Path
from latentab.cli.main import main

waiting, temporary = [signal.SIGTERM], Path(os.environ["TMPDIR"])

def watch(event, details):
    if waiting and event == "open" and temporary in Path(str(details[0])).parents[1:]:
        os.kill(os.getpid(), waiting.pop())

sys.addaudithook(watch)
sys.exit(main())
"""


def test_sigterm_leaves_no_temporary_files(prefect_server, tmp_path, home, write, job_file):
    write(table())
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-c", TERMINATED, "run", job_file(), "--home", home]
    environment = os.environ | {"TMPDIR": str(temporary), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, list(temporary.iterdir())) == (1, []), done.stderr
    assert done.stderr.endswith("error: interrupted.\n")


def test_a_servers_own_children_stop_with_it():
    stubborn = "import signal, time; signal.signal(15, signal.SIG_IGN); print(); time.sleep(600)"
    command = ["sh", "-c", '"$0" -u -c "$1" & wait', sys.executable, stubborn]
    with child_server(command, os.environ, subprocess.PIPE) as server, server.stdout:
        server.stdout.readline()
        [child] = psutil.Process(server.pid).children()
    wait_for(lambda: not alive([child]), seconds=60)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, None),
        ({"HTTPS_PROXY": "http://127.0.0.1:1"}, "127.0.0.1,localhost"),
        ({"http_proxy": "http://127.0.0.1:1", "NO_PROXY": "a, localhost"}, "a,localhost,127.0.0.1"),
        ({"http_proxy": "http://127.0.0.1:1", "no_proxy": "*"}, "*"),
    ],
)
def test_the_users_own_exceptions_to_the_proxy_are_kept(monkeypatch, given, expected):
    monkeypatch.setattr(os, "environ", dict(given))
    bypass_proxy_for_loopback()
    assert os.environ.get("no_proxy") == expected
