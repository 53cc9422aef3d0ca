"""The commands choose the Prefect server that Prefect itself would choose."""

import pytest

from latentab.cli.servers import configured_api_url
from support import free_port, table

PROFILES = """
active = "team"
[profiles.team]
PREFECT_API_URL = "http://127.0.0.1:1/api"
[profiles.other]
PREFECT_API_URL = "http://127.0.0.1:2/api"
[profiles.ephemeral]
PREFECT_SERVER_EPHEMERAL_ENABLED = "true"
"""
# From the lowest priority to the highest.
FILES = [
    ("prefect-home/profiles.toml", PROFILES),
    ("pyproject.toml", '[tool.prefect.api]\nurl = "http://127.0.0.1:3/api"'),
    ("prefect.toml", 'api.url = "http://127.0.0.1:4/api"'),
    (".env", "PORT=5\nexport PREFECT_API_URL='http://127.0.0.1:${PORT}/api'"),
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder and Prefect home, with no API URL in the environment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PREFECT_API_URL")
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect-home"))
    (tmp_path / "prefect-home").mkdir()
    return tmp_path


@pytest.mark.parametrize(
    ("files", "variables", "port"),
    [
        ([], {}, None),
        (FILES[:1], {}, 1),
        (FILES[:1], {"PREFECT_PROFILE": "other"}, 2),
        (FILES[:1], {"PREFECT_PROFILE": "ephemeral"}, None),
        (FILES[:1], {"PREFECT_PROFILE": "missing"}, None),
        ([("elsewhere.toml", PROFILES)], {"PREFECT_PROFILES_PATH": "elsewhere.toml"}, 1),
        ([("own.toml", PROFILES), ("prefect.toml", 'profiles_path = "own.toml"')], {}, 1),
        (FILES[:2], {}, 3),
        (FILES[:3], {}, 4),
        (FILES, {}, 5),
        (FILES, {"PREFECT_API_URL": "http://127.0.0.1:6/api"}, 6),
        (FILES, {"PREFECT_API_URL": ""}, None),
    ],
)
def test_the_url_is_the_one_that_prefect_finds(folder, monkeypatch, files, variables, port):
    for name, text in files:
        (folder / name).write_text(text)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    expected = f"http://127.0.0.1:{port}/api" if port else None
    assert configured_api_url() == expected


def test_errors_name_the_server_or_the_file(cli, folder, write, job_file):
    write(table())
    profiles = folder / "prefect-home" / "profiles.toml"
    profiles.write_text(PROFILES.replace(":1/", f":{free_port()}/"))
    assert "cannot reach Prefect at http://127.0.0.1" in cli("run", job_file(), status=1)["error"]
    (folder / "prefect.toml").write_text("active = ")
    assert "prefect.toml" in cli("run", job_file(), status=2)["error"]
