"""``delete``, and what ``--purge`` leaves of an entity in any file."""

import gzip
import hashlib
import json

import mlflow
import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from polars.testing import assert_frame_equal

from latentab import FeatureStore
from latentab.evaluation.candidates import Candidate
from latentab.feature_store.deleted import Deleted
from latentab.tracking.backend import open_client, tracking_uri
from purged import holders
from stores import read_plainly
from support import customers, table

ROLES = ("--name", "shop", "--target", "y", "--id", "id", "--models", "lightgbm")
GONE, MAIL, AMOUNT = "customer-0007", "seven@example.org", 123456.5


def test_deleted_entities_stay_out_of_every_later_version(shop, cli, read, write, home):
    keys = write(pl.DataFrame({"id": ["3", "5", "99999"]}), "keys")
    kept = read().filter(~pl.col("id").is_in([3, 5]))
    held = cli("retrain", write(table(20, 1)), *ROLES, "--require-lift", "--seed", "1")
    assert not held["current"]
    result = cli("delete", "shop", keys)
    assert (result["version"], result["removed"], result["made_by"]) == (3, 2, "delete")
    assert "1 of the 3 entities are not in version 1" in result["stderr"]
    assert_frame_equal(read_plainly(home, "shop"), kept)
    assert cli("delete", "shop", keys)["skipped"]

    def has_them():
        return read()["id"].is_in([3, 5, 99999]).any()

    late = table(1, seed=2).with_columns(id=pl.lit(99999, pl.Int64))
    result = cli("update", "shop", write(pl.concat([table(), late, table(4, seed=3)])))
    assert (result["added"], has_them()) == (4, False)
    assert "3 rows are of deleted entities" in result["stderr"]
    assert cli("update", "shop", write(table()[3]))["skipped"]
    cli("promote", "shop@2", "--catch-up")
    assert (len(read()), has_them()) == (422, False)
    cli("retrain", write(table()), *ROLES)
    assert (len(read()), has_them()) == (422, False)
    cli("promote", "shop@1", "--no-catch-up")
    assert (len(read()), has_them()) == (398, False)
    cli("update", "shop", write(table(1, seed=4)))
    assert (len(read()), has_them()) == (399, False)
    cli("delete", "shop", keys, "--undo")
    assert cli("update", "shop", write(table()))["added"] == 2
    back, before = (
        read(n).filter(pl.col("id").is_in([3, 5])).drop("_written_at") for n in (None, 1)
    )
    assert before["_fold"].count()
    assert_frame_equal(back, before, abs_tol=1e-4)  # so no value has seen its own label
    assert cli("verify", "shop")["problems"] == []


def test_a_purge_leaves_an_entity_in_no_file(
    either_store, cli, write, job_file, home, tmp_path, monkeypatch
):
    def named(frame):
        return frame.with_columns(
            customer=pl.format("customer-{}", pl.col("customer").cast(str).str.zfill(4))
        )

    rows, lines = map(named, customers(n=40))
    theirs = pl.col("customer") == GONE
    rows = rows.with_columns(
        mail=pl.when(theirs).then(pl.lit(MAIL)).otherwise("plan"),
        spend=pl.when(theirs).then(AMOUNT).otherwise(pl.int_range(pl.len()) % 7.0),
        flagged=theirs | (pl.col("plan") == "pro"),
    )
    write(rows.select("customer", age=pl.col("spend")).unique("customer"), "people")
    write(lines.with_columns(amount=pl.when(theirs).then(AMOUNT).otherwise("amount")), "lines")
    steps = [
        {"kind": "join", "table": "people.parquet", "key": "customer"},
        {"kind": "flag", "column": "flagged"},
        {"kind": "history", "table": "lines.parquet", "functions": ["last"], "columns": ["amount"]},
        {"kind": "history", "name": "past", "functions": ["last"], "columns": ["spend"]},
    ]
    settings = {"id": "customer", "time": "day", "categorical": "customer", "derive": steps}
    config = job_file(**settings, encoder="entity", models="knn", validation__max_categories=100)
    with monkeypatch.context() as patch:  # so that the champion, too, holds its training rows
        patch.setattr("latentab.evaluation.comparison.Comparison.champion", property(knn_trial))
        write(rows[:-40])
        assert cli("run", config)["champion"]["model"] == "knn"
    correction = rows.filter(theirs)[0].with_columns(plan=pl.lit(MAIL))
    cli("update", "shop", write(pl.concat([rows[-40:], correction])))
    cli("pin", "shop@1")
    other = tmp_path / "other home"

    def embed_into(name):
        out, own = tmp_path / f"{name}.parquet", other if either_store else home
        cli("embed", "shop@1", write(rows[:3]), "--out", out, home=own)

    embed_into("before")
    before = holders(home, either_store, GONE, MAIL)
    for kind in ("superseded", "lookups", "suite"):
        assert any(kind in name for name in before), kind
    segments = [name for name in before if "v0001" in name and "/inputs/" in name]
    assert len(segments) == len(steps)
    assert len(knn_rows(home)) > 3
    others = FeatureStore(home).read("shop", 1).filter(~theirs).collect()

    result = cli("delete", "shop", write(pl.DataFrame({"customer": [GONE]}), "keys"), "--purge")
    assert (result["removed"], result["purged"]) == (9, [1, 2])
    assert holders(home, either_store, GONE, MAIL) == set()
    assert not [name for name in holders(home, either_store, AMOUNT) if name.endswith(".parquet")]
    assert knn_rows(home)
    assert all(np.nanmax(np.abs(found)) < 1e5 for found in knn_rows(home))
    assert cli("verify", "shop")["problems"] == []
    assert_frame_equal(FeatureStore(home).read("shop", 1).collect(), others)
    embed_into("after")
    assert_frame_equal(*(pl.read_parquet(tmp_path / f"{n}.parquet") for n in ("before", "after")))
    assert not either_store or holders(other, None, GONE, MAIL) == set()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    assert len(mlflow.pyfunc.load_model("models:/shop@current").predict(rows[:3].to_pandas())) == 3

    # The user's own log and side table still have the entity, and have grown.
    write(pl.concat([lines, lines[:30]]), "lines")
    cli("update", "shop", write(rows))
    cli("retrain", config)
    assert holders(home, either_store, GONE, MAIL) == set()
    cli("pin", "shop@1", "--remove")
    cli("gc", "shop", "--keep", "1", "--mlflow")
    assert len(open_client(home).search_model_versions("name = 'shop'")) == 2


def knn_trial(comparison):
    return next(t for t in comparison.trials if t.predictor.candidate == Candidate("knn", "raw"))


def knn_rows(home):
    described = (
        p for p in home.rglob("predictor.json") if json.loads(p.read_bytes())["model"] == "knn"
    )
    packed = (gzip.decompress(path.with_name("model.gz").read_bytes()) for path in described)
    return [safetensors.numpy.load(content)["rows"] for content in packed]


def test_a_group_that_has_lost_a_member_can_still_be_updated(cli, write, job_file, read):
    rows = table().with_columns(family=pl.col("id") // 4)
    write(rows)
    cli("run", job_file(group="family", derive=[{"kind": "aggregate", "mean": ["x"]}]))
    cli("delete", "shop", write(rows[:1].select("id"), "keys"))
    assert cli("update", "shop", write(rows[:4].with_columns(x=1.0)))["changed"] == 3
    assert len(read()) == 399


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"customer": [1]}, "no column 'id'"),
        ({"id": ["three"]}, "'three'"),
        ({"id": [None]}, "names no entity"),
        ({"id": range(400)}, "would leave it no rows"),
    ],
)
def test_keys_that_cannot_be_meant_change_nothing(shop, cli, write, home, keys, words):
    error = cli("delete", "shop", path := write(pl.DataFrame(keys), "keys"), status=2)["error"]
    assert words in error
    assert str(path) in error
    assert not (home / "store" / "shop" / "deleted.json").exists()


def test_a_list_of_format_1_keeps_its_entities_out_until_they_are_let_back_in():
    seven = hashlib.blake2b(b"7", digest_size=12).hexdigest()
    old = Deleted.model_validate({"format_version": 1, "hashes": {"id": [seven]}})
    ids = pl.Series("id", ["7", "007", "8"])
    assert old.among("id", ids).to_list() == [True, False, False]
    assert old.among("id", ids, ["space", "zeros"]).to_list() == [True, True, False]
    assert old.adding(ids[2:], ids[1:]).among("id", ids).to_list() == [True, False, True]
    repeated = old.adding(ids[:1], ids[1:])
    assert repeated.among("id", ids, ["space", "zeros"]).to_list() == [True, False, False]
    assert (bool(old.undoing(ids[:1])), bool(repeated.undoing(ids[:1]))) == (False, False)
