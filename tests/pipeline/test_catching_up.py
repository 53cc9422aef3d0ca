"""Rows and encoders have separate histories."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from latentab import FeatureStore, LeakWarning
from latentab.pipeline.stored.inherited import Past
from latentab.pipeline.update.order import update
from support import customers, learned, table

HELD = ("--require-lift", "--set", "boosting.max_rounds=1", "--models", "lightgbm")
ROLES = ("--name", "shop", "--target", "y", "--id", "id")


def assert_embedded_by(cli, tmp_path, write, rows, reference):
    cli("embed", reference, write(rows, "asked"), "--out", tmp_path / "out.parquet")
    expected = learned(pl.read_parquet(tmp_path / "out.parquet"))
    np.testing.assert_allclose(learned(rows), expected, atol=1e-4)


def test_a_held_retrain_is_promoted_and_rolled_back_with_every_row(
    shop_in_either, cli, read, write, home, tmp_path
):
    given = pl.concat([table(20, seed=1), table()[1].with_columns(x=5.0)])
    held = cli("retrain", write(given), *ROLES, *HELD, "--seed", "1")
    assert not held["current"]
    cli("update", "shop", write(pl.concat([table(10, seed=2), table()[0].with_columns(x=9.0)])))
    day = read()

    plain = cli("promote", "shop@2", "--no-catch-up")
    assert plain["left_behind"] == {"rows": 10, "corrections": 1}
    assert "promote shop@2 --catch-up" in plain["stderr"]
    assert len(read()) == 420
    caught_up = cli("promote", "shop@2", "--catch-up")
    assert (caught_up["version"], caught_up["space"]) == (4, held["space"])
    rows = read().sort("id")
    assert (len(rows), rows["x"][:2].to_list()) == (430, [9, 5])
    # Training rows keep their out-of-fold values, and every row keeps its time of writing.
    assert_frame_equal(rows[1:420], read(2).sort("id")[1:], abs_tol=1e-4)
    assert rows["_fold"][0] == read(2)["_fold"][0]
    assert rows["_written_at"][420:].equals(day["_written_at"][400:])
    assert_embedded_by(cli, tmp_path, write, rows[420:], "shop@2")
    then = read(1).head(2).select("id", at="_written_at")
    with pytest.warns(LeakWarning):
        known = FeatureStore(home).join(then, "shop", "id", "at", as_known=True)
    assert known["x"].equals(table()["x"][:2])
    assert cli("promote", "shop", "--catch-up")["version"] == 4

    cli("update", "shop", write(table(5, seed=3)))
    assert cli("gc", "shop", "--keep", "1")["kept"] == [3, 5]
    back = cli("rollback", "shop", "--encoder")
    assert (back["version"], back["space"]) == (6, cli("show", "shop@3")["space"])
    source = [*table().columns, "_written_at"]
    assert_frame_equal(read()[source], read(5)[source])
    assert_embedded_by(cli, tmp_path, write, read().filter(pl.col("id") >= 1000), "shop@3")
    assert "no version left" in cli("rollback", "shop", "--encoder", status=2)["error"]
    assert cli("rollback", "shop")["version"] == 5
    assert cli("verify", "shop")["problems"] == []


def test_a_plain_rollback_undoes_a_batch_and_counts_it(shop, cli, read, write):
    cli("update", "shop", write(pl.concat([table(3, seed=2), table()[0].with_columns(x=9.0)])))
    result = cli("rollback", "shop")
    assert result["left_behind"] == {"rows": 3, "corrections": 1}
    assert "3 rows and 1 corrections" in result["stderr"]
    assert "--encoder" in result["stderr"]
    assert len(read()) == 400


def test_a_retrain_catches_up_with_another_machines_update(
    bucket, monkeypatch, cli, read, write, tmp_path
):
    monkeypatch.setenv("LATENTAB_STORE", bucket)
    cli("run", write(table()), *ROLES, "--models", "lightgbm")
    real, theirs = Past.of, pl.concat([table(7, seed=2), table()[0].with_columns(x=9.0)])

    def after_an_update(*arguments):
        update(tmp_path / "other", "shop", str(write(theirs, "other")), {})
        return real(*arguments)

    monkeypatch.setattr(Past, "of", after_an_update)
    ours = pl.concat([table(20, seed=1), table()[:2].with_columns(x=5.0)])
    result = cli("retrain", write(ours), *ROLES, "--models", "lightgbm")
    assert read().sort("id")["x"][:2].to_list() == [9, 5]
    assert (result["version"], result["current"], len(read())) == (4, True, 427)
    assert result["space"] == cli("show", "shop@3")["space"]


def test_history_is_made_again_for_the_earlier_encoder(cli, write, job_file, home, tmp_path):
    rows, lines = customers()
    steps = [{"kind": "history", "table": "lines.parquet"}, {"kind": "history", "name": "past"}]
    settings = {"id": "customer", "time": "day", "label_delay": "28d", "derive": steps}
    write(lines, "lines")
    write(rows[:-160])
    cli("run", config := job_file(**settings, history__max_columns=8))
    write(rows[-160:-80])
    cli("retrain", config)
    write(pl.concat([lines, lines[:50].with_columns(amount=1.0)]), "lines")
    cli("update", "shop", write(rows[-80:]))
    cli("rollback", "shop", "--encoder")
    store = FeatureStore(home)
    before, after = (store.read("shop", number).collect() for number in (3, 4))
    unlearned = pl.exclude("^(emb|score)_.*$", "_split", "_fold")
    assert_frame_equal(after.select(unlearned), before.select(unlearned))
    cli("embed", "shop", write(rows[-80:]), "--out", tmp_path / "out.parquet")
    embedded = learned(pl.read_parquet(tmp_path / "out.parquet"))
    np.testing.assert_allclose(embedded, learned(after[-80:]), atol=1e-4)
    assert cli("update", "shop", write(rows))["skipped"]


@pytest.fixture
def keyless(cli, write, job_file):
    write(pl.DataFrame({"city": ["Oslo"], "people": [1]}), "cities")
    write(table().drop("id"))
    cli(
        "run",
        job_file(id=None, derive=[{"kind": "join", "table": "cities.parquet", "key": "city"}]),
    )
    return table().drop("id")


def test_without_a_key_the_user_says_whether_equal_rows_are_new(
    keyless, cli, read, write, tmp_path
):
    batch = pl.concat([keyless[:3], table(2, seed=1).drop("id")])
    result = cli("update", "shop", write(batch))
    assert (result["added"], result["unchanged"]) == (2, 3)
    assert "--append" in result["stderr"]
    result = cli("update", "shop", path := write(keyless[:4]), "--append")
    assert (result["added"], result["unchanged"]) == (4, 0)
    assert read()["_fold"][-4:].equals(read()["_fold"][:4])  # so a copy never sees its own label
    assert not read().select("_key", "_copy").is_duplicated().any()
    result = cli("update", "shop", path, "--append")  # as a retry would
    assert (result["added"], result["unchanged"]) == (0, 4)
    cities = write(pl.DataFrame({"city": ["Oslo"], "people": [2]}), "cities")
    assert cli("update", "shop", path, "--append")["added"] == 0
    cli("retrain", tmp_path / "job.yaml", "--append", "--seed", "1")
    assert len(read()) == 406
    flipped = keyless[:40].with_columns(y=pl.col("y").replace({"yes": "no", "no": "yes"}))
    cli("update", "shop", write(flipped))
    cities.unlink()
    cli("rollback", "shop", "--encoder")
    assert (len(read()), read()["cities_people"].max()) == (446, 2)
    assert read()["_fold"][-40:].equals(read(1)["_fold"][:40])


def test_collapsed_groups_are_deleted_and_caught_up_whole(cli, write, job_file, read):
    rows = table(900).with_columns(family=pl.col("id") // 3)
    rows = rows.with_columns(pl.col("y").first().over("family"))
    steps = [{"kind": "aggregate", "mean": ["x"]}]
    write(rows[:750])
    cli("run", config := job_file(group="family", groups__collapse=True, derive=steps))
    cli("run", config, "--seed", "1")
    cli("update", "shop", write(rows[750:]))
    assert cli("delete", "shop", write(pl.DataFrame({"family": [0]})), "--purge")["removed"] == 1
    before = read()
    cli("rollback", "shop", "--encoder")
    assert len(before) == 299
    unlearned = pl.exclude("^(emb|score)_.*$", "_split", "_fold")
    assert_frame_equal(read().select(unlearned), before.select(unlearned))
    assert cli("update", "shop", write(rows))["skipped"]
