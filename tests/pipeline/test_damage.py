"""Damage to a local store is noticed, named with the way back, and never made worse."""

import shutil

import pytest

from latentab import FeatureStore, InputError
from support import table

ROLES = ("--name", "shop", "--target", "y", "--id", "id", "--models", "lightgbm")


@pytest.fixture
def root(shop, home, cli, write):
    """Three versions, of which the second is current."""
    for seed in (1, 2):
        cli("update", "shop", write(table(3, seed)))
    cli("rollback", "shop")
    return home / "store" / "shop"


def spoil(path, content=None):
    """By default, flip one bit in a way that leaves a Parquet file readable."""
    before = path.read_bytes()
    path.chmod(0o644)
    path.write_bytes(before.replace(b"Polars", b"Qolars", 1) if content is None else content)
    assert path.read_bytes() != before


def assert_refused(cli, commands, *words):
    for command in commands:
        result = cli(*command, status=2)
        assert all(str(word) in result["error"] for word in words), command
        assert "Traceback" not in result["stderr"]
    problems = " ".join(cli("verify", "shop", status=1)["problems"])
    assert all(str(word) in problems for word in words)


def test_a_missing_link_stops_every_writer_until_it_is_repaired(root, cli, write, read):
    (root / "current").unlink()
    rows = write(table(200, seed=3))
    commands = [("retrain", rows, *ROLES), ("update", "shop", rows), ("gc", "shop", "--keep", "1")]
    assert_refused(cli, commands, root / "current", "verify shop --repair")
    assert cli("verify", "shop", "--repair")["repaired"]
    assert len(read()) == 403


def test_a_copy_that_followed_links_is_repaired(root, cli, home, tmp_path, write):
    shutil.copytree(home / "store", (copy := tmp_path / "copy") / "store", symlinks=False)

    def call(*arguments, **options):
        return cli(*arguments, home=copy, **options)

    assert_refused(call, [("promote", "shop@1"), ("gc", "shop")], "cp -rL", "--repair")
    spoil(part := sorted(copy.glob("store/shop/v0002/data/*"))[0])
    repaired = call("verify", "shop", "--repair")["repaired"]
    assert "version 2" in repaired[0]
    assert str(part) in repaired[1]  # in such a copy, each version has its own bytes
    assert call("update", "shop", write(table(3, seed=4)))["n_rows"] == 406


def test_a_corrupted_part_never_gets_a_fresh_checksum(root, cli, write, read):
    spoil(part := sorted(root.glob("v0002/data/*"))[0])
    rows = write(table()[0].with_columns(x=9.0))
    keys = write(table()[0].select("id"), "keys")
    commands = [("update", "shop", rows), ("retrain", rows, *ROLES), ("delete", "shop", keys)]
    assert_refused(cli, commands, part, "has changed", "backup")
    assert cli("verify", "shop", "--repair", status=1)["repaired"] == []
    assert "takes nothing from that version" in cli("run", write(table()), *ROLES)["stderr"]
    assert cli("verify", "shop@current")["problems"] == []


@pytest.mark.parametrize("content", [b"PAR1", "same size"])
def test_an_unreadable_part_is_named_by_readers(root, cli, write, tmp_path, content):
    part = sorted(root.glob("v0002/data/*"))[-1]
    spoil(part, content if content == b"PAR1" else bytes(part.stat().st_size))
    events = write(table(3).select("id", "day"), "events")
    join = ("join", "shop", events, "--on", "id", "--at", "day", "--out", tmp_path / "out.parquet")
    assert_refused(cli, [("show", "shop"), ("report", "shop"), join], part, "has changed")
    assert cli("rollback", "shop")["version"] == 1


def test_a_missing_part_is_not_read_as_fewer_rows(root, cli, home, read):
    (part := sorted(root.glob("v0002/data/*"))[0]).unlink()
    with pytest.raises(InputError, match=f"{part.name} is missing"):
        FeatureStore(home).read("shop")
    cli("verify", "shop", "--repair")
    assert len(read()) == 403


def test_a_damaged_encoder_is_not_used(root, cli, write, tmp_path):
    spoil(weights := root / "v0002" / "encoder" / "network.safetensors", b"rot")
    embed = ("embed", "shop", write(table(3)), "--out", tmp_path / "out.parquet")
    assert_refused(cli, [embed], weights)


@pytest.mark.parametrize("name", ["state.json", "pending.json"])
def test_a_damaged_state_file_is_made_again(root, cli, write, read, name):
    spoil(root / name, b'{"pinned": [')
    assert_refused(cli, [("update", "shop", write(table(3, seed=5)))], root / name, "--repair")
    cli("verify", "shop", "--repair")
    assert (root / f"{name}.damaged").read_bytes() == b'{"pinned": ['
    assert len(read()) == 403
    assert cli("rollback", "shop")["version"] == 1


def test_a_version_with_a_damaged_manifest_can_be_left_and_removed(root, cli, write):
    spoil(manifest := root / "v0002" / "manifest.json", b"{")
    commands = [("update", "shop", write(table(3, seed=5))), ("versions", "shop")]
    assert_refused(cli, commands, manifest, "rollback")
    cli("promote", "shop@3")
    assert 2 in cli("gc", "shop", "--keep", "1")["removed"]
    assert cli("verify", "shop")["problems"] == []


def test_a_lost_list_of_deleted_entities_lets_none_back_in(root, cli, write, read):
    cli("delete", "shop", keys := write(table()[0].select("id"), "keys"))
    (root / "deleted.json").unlink()
    assert_refused(cli, [("update", "shop", write(table()))], root / "deleted.json", "delete shop")
    cli("delete", "shop", keys)
    assert cli("update", "shop", write(table()))["skipped"]


def test_no_output_lands_on_the_homes_files_or_an_input(shop, cli, home, write, tmp_path):
    (folder := tmp_path / "rows").mkdir()
    table(3).write_parquet(folder / "a.parquet")
    (tmp_path / "link").symlink_to(home)
    (home / "mlflow.db").write_bytes(b"runs")
    own = ("mlflow.db", "mlflow.db-wal", "prefect/prefect.db", "mlartifacts/a", "store/a", "work/a")
    places = [*(home / name for name in own), tmp_path / "link/mlflow.db", folder / "a.parquet"]
    for out in places:
        for command in (["predict"], ["join", "--on", "id", "--at", "day"]):
            assert "--out" in cli(*command, "shop", folder, "--out", out, status=2)["error"]
    assert (home / "mlflow.db").read_bytes() == b"runs"
    assert cli("predict", "shop", folder, "--out", home / "scored.parquet")["n_rows"] == 3
