"""What a release stored must open in every later one. Never regenerate a fixture: add another."""

import json
import shutil
import tarfile
from datetime import date, timedelta
from pathlib import Path

import mlflow.db
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import buckets
from homes import copy_home
from latentab import FeatureStore
from latentab.config import load_config
from latentab.feature_store.files import describe_all
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.manifest import Manifest
from latentab.feature_store.stores import Store
from latentab.inputs.collection import PinnedInputs
from latentab.readers.source import open_source
from latentab.tracking.backend import tracking_uri
from stores import read_plainly
from support import ROOT, table

FIXTURE = ROOT / "tests" / "fixtures" / "format-1"
# A run of 150 rows by id and day, pinned, then an update that adds this many and sets x to 9 in the
# first two. Of MLflow's artifacts, only the encoder and the champion are kept. home-1-derived also
# has date parts, a side table and a cross of two columns. home-2 has late labels, a score on new
# labels, and history from a log and from its own past. home-3 has a threshold, a cross, a log, and
# models that carry their code. home-3-inputs and home-4 have every kind of input: a log with a
# lookup and a filter, side tables with and without a date, a flag, and the table's own past.
HOME_FIXTURES = {"home-1": 5, "home-1-derived": 5, "home-2": 40, "home-3": 5}
HOME_FIXTURES |= (WITH_INPUTS := {"home-3-inputs": 5, "home-4": 5})
KEPT = ("id", "x", "towns_size", "rates_rate", "lines_count_28d", "lines_amount_sum_all")


def unpack(name, folder):
    with tarfile.open(FIXTURE.with_name(name) / "home.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "home"


def open_store(name, folder, home):
    """Put a fixture's versions, unchanged, in the store of ``home``, which may be a bucket."""
    source = FeatureSet.named(Store(str(unpack(name, folder) / "store")), "shop")
    storage = FeatureSet.named(home, "shop").storage
    with storage.lock():
        for version in source.versions():
            files = describe_all(copy := shutil.copytree(version.path, folder / "copy"), {})
            storage.add(version.number, copy, files, True, [])
            shutil.rmtree(copy, ignore_errors=True)


@pytest.mark.parametrize("name", ["auto", "recontab", "entity", "vime", "tabtransformer"])
def test_format_1_gives_the_numbers_that_it_gave(cli, home, tmp_path, write, name):
    shutil.copytree(FIXTURE / "store", home / "store", symlinks=True)
    assert load_config(cli("show", name)["manifest"]["config"]).encoder == name
    for command in ("embed", "predict"):
        cli(command, name, FIXTURE / "rows.parquet", "--out", tmp_path / "out.parquet")
        expected = pl.read_parquet(FIXTURE / f"{name}-{command}.parquet")
        assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), expected, abs_tol=1e-4)
    stored = FeatureStore(home).read(name).collect()
    known = stored.select(pl.read_parquet_schema(FIXTURE / "rows.parquet").keys())
    result = cli(
        "update", name, write(pl.concat([known, pl.read_parquet(FIXTURE / "rows.parquet")]))
    )
    assert result["added"] == 10
    # New rows may alter the derived columns of stored ones, but never their own.
    assert_frame_equal(FeatureStore(home).read(name).select(known.columns).collect()[:-10], known)


@pytest.mark.parametrize("name", HOME_FIXTURES)
def test_a_whole_home_opens_and_carries_on(cli, tmp_path, write, monkeypatch, name):
    fixture, n_added = FIXTURE.with_name(name), HOME_FIXTURES[name]
    copy_home(unpack(name, tmp_path), home := tmp_path / "opened", made_at="/made/here")
    mlflow.db.upgrade.callback(tracking_uri(home))  # as its owner would, for a newer MLflow

    def call(*arguments):
        return cli(*arguments, home=home)

    assert call("verify", "shop")["problems"] == []
    for path in (*home.glob("store/shop/v*/manifest.json"), *FIXTURE.rglob("manifest.json")):
        rewritten = Manifest.parse(path.read_bytes(), path).encode()
        assert json.loads(rewritten) == json.loads(path.read_bytes())
    versions = call("versions", "shop")["versions"]
    assert [(v["made_by"], v["n_rows"], v["pinned"], v["current"]) for v in versions] == [
        ("run", 150, True, False),
        ("update", 150 + n_added, False, True),
    ]
    differences = call("show", "shop")["differences"]
    n_changed = 82 if name in WITH_INPUTS else 2  # later rows have the corrected x in their past
    assert differences["rows"] == {"added": n_added, "removed": 0, "changed": n_changed}
    assert versions[0]["sentence"] in Path(call("report", "shop")["path"]).read_text("utf-8")

    store = FeatureStore(home)
    first = store.read("shop", 1).head(2).collect()
    events = first.select("id", at="_written_at")
    assert store.join(events, "shop", "id", "at")["x"].to_list() == [9, 9]
    assert store.join(events, "shop", "id", "at", as_known=True)["x"].equals(first["x"])

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    rows = fixture / "rows.parquet"
    encoder = call("show", "shop")["manifest"]["mlflow"]["models"]["encoder"]
    for command, model in (("embed", encoder), ("predict", "models:/shop@current")):
        expected = pl.read_parquet(fixture / f"{command}.parquet")
        call(command, "shop", rows, "--out", tmp_path / "out.parquet")
        assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), expected, abs_tol=1e-4)
        served = mlflow.pyfunc.load_model(model).predict(pl.read_parquet(rows).to_pandas())
        assert_frame_equal(pl.from_pandas(served), expected[list(served)], abs_tol=1e-4)

    assert call("rollback", "shop")["version"] == 1
    moved = [f"--set=derive.lines.table={log}" for log in fixture.glob("lines.parquet")]
    moved += [f"--set=derive.lines.items.table={own}" for own in fixture.glob("items.parquet")]
    assert call("update", "shop", write(table(3, seed=5)), *moved)["version"] == 3
    assert call("gc", "shop", "--keep", "1")["kept"] == [1, 3]


@pytest.mark.parametrize("name", ["home-1-derived", "home-2", "home-3"])
def test_every_format_carries_on_in_a_bucket(bucket, cli, home, tmp_path, write, monkeypatch, name):
    monkeypatch.setenv("LATENTAB_STORE", bucket)
    open_store(name, tmp_path, home)
    fixture, out = FIXTURE.with_name(name), tmp_path / "out.parquet"
    cli("predict", "shop", fixture / "rows.parquet", "--out", out)
    expected = pl.read_parquet(fixture / "predict.parquet")
    assert_frame_equal(pl.read_parquet(out), expected, abs_tol=1e-4)
    moved = [f"--set=derive.lines.table={log}" for log in fixture.glob("lines.parquet")]
    assert cli("update", "shop", write(table(3, seed=5)), *moved)["added"] == 3
    assert cli("gc", "shop", "--keep", "1")["kept"] == [3]
    assert cli("verify", "shop")["problems"] == []
    assert len(read_plainly(None, "shop")) == 153 + HOME_FIXTURES[name]


@pytest.mark.parametrize("name", WITH_INPUTS)
def test_stored_inputs_take_deliveries_and_a_purge(
    either_store, cli, home, tmp_path, write, read, name
):
    open_store(name, tmp_path, home)
    fixture, before = FIXTURE.with_name(name), read()
    log, items, rates = (
        pl.read_parquet(fixture / f"{n}.parquet") for n in ("lines", "items", "rates")
    )
    week = log.tail(20).with_columns(pl.col("time") + timedelta(20))
    towns = pl.read_parquet(fixture / "towns.parquet").with_columns(size=0)
    tables = {"lines": week, "lines.items": items, "towns": towns, "rates": rates}
    moved = [f"--set=derive.{step}.table={write(rows, step)}" for step, rows in tables.items()]
    later = table(10, seed=5).with_columns(day=date(2024, 8, 10))
    assert cli("update", "shop", write(later), *moved)["added"] == 10

    stored, sales = read(), pl.concat([log, week]).filter(kind="sale").join(items, on="item")
    assert_frame_equal(stored[:-10].select(KEPT), before.select(KEPT))
    assert set(stored[-10:].drop_nulls("city")["towns_size"]) == {0}
    for row in stored.drop_nulls("city").iter_rows(named=True):
        own = sales.filter(pl.col("time") < row["day"], city=row["city"])
        assert row["lines_items_price_sum_all"] == own["price"].sum()
        earlier = stored.filter(pl.col("day") < row["day"], city=row["city"])
        assert row["own_count_all"] == len(earlier) or row["id"] in before["id"]

    leavers = write(before.select("id").head(1), "leavers")
    # The fixture is a store without the MLflow database that holds its first model.
    assert "/made/here/mlflow.db" in cli("delete", "shop", leavers, "--purge", status=1)["error"]
    assert cli("verify", "shop")["problems"] == []
    assert [len(read(number)) for number in (1, 2, 3, 4)] == [149, 154, 164, 164]
    for version in FeatureSet.named(home, "shop").versions():
        pins = PinnedInputs.load(version)
        assert not any("0" in pin.read(["id"])["id"] for pin in pins)


@pytest.mark.parametrize(("name", "options"), [("amounts", ["--interval", 0.8]), ("bands", [])])
def test_format_3_gives_the_numbers_that_it_gave(cli, tmp_path, name, options):
    """amounts has the reusable encoder and a target far from 0, and bands has no trees."""
    fixture, out = FIXTURE.with_name("home-3"), tmp_path / "out.parquet"
    home = unpack("home-3", tmp_path)
    for command, own in (("embed", []), ("predict", options)):
        cli(command, name, fixture / "rows.parquet", "--out", out, *own, home=home)
        expected = pl.read_parquet(fixture / f"{name}-{command}.parquet")
        assert_frame_equal(pl.read_parquet(out), expected, abs_tol=1e-3, rel_tol=0)


def test_a_bucket_opens_in_another_place_and_carries_on(bucket, cli, write, tmp_path, monkeypatch):
    """A run of ``table(150)``, an update with ``table(5, 1)``, and a purge of the first id."""
    fixture = FIXTURE.with_name("bucket-1")
    with tarfile.open(fixture / "objects.tar.xz") as archive:
        for member in archive:
            buckets.put(f"{bucket}/{member.name}", archive.extractfile(member).read())
    monkeypatch.setenv("LATENTAB_STORE", bucket)
    assert cli("verify", "shop")["problems"] == []
    versions = [(v["made_by"], v["n_rows"]) for v in cli("versions", "shop")["versions"]]
    assert versions == [("run", 149), ("update", 154), ("delete", 154)]
    cli("predict", "shop", write(table(5, 1)), "--out", tmp_path / "out.parquet")
    made, expected = map(pl.read_parquet, (tmp_path / "out.parquet", fixture / "predict.parquet"))
    assert_frame_equal(made, expected, abs_tol=1e-4)
    assert cli("update", "shop", write(pl.concat([table(150), table(2, 2)])))["added"] == 2
    assert len(read_plainly(None, "shop")) == len(open_source(f"{bucket}/shop/delta").read()) == 156


def test_a_stored_question_gives_the_numbers_that_it_gave_and_takes_later_events(
    cli, home, tmp_path, read
):
    """It has linked columns, and 60 drivers on each of 21 dates."""
    open_store("question-4", tmp_path, home)
    fixture, out = FIXTURE.with_name("question-4"), tmp_path / "out.parquet"
    cli("predict", "shop", "--at", "2024-07-27", "--out", out)
    expected = pl.read_parquet(fixture / "predict.parquet")
    assert_frame_equal(pl.read_parquet(out), expected, abs_tol=1e-4)
    result = cli("update", "shop", fixture / "later.parquet")
    assert (result["added"], result["performance"]["rows"]) == (120, 120)
    assert read()["label"].null_count() == 60
