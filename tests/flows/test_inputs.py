"""Logs and side tables over a feature set's life, through the commands."""

import shutil
from datetime import timedelta
from random import Random

import mlflow
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from deliveries import KINDS, World, events, plain_join
from homes import copy_home
from latentab import Embedder, InputError
from latentab.config.loading import with_overrides
from latentab.derived.history import fitted
from latentab.feature_store.layout import FeatureSet
from latentab.flows import build_features
from latentab.tracking.backend import open_client, tracking_uri
from support import QUICK, START, learned

LINES = {"kind": "history", "table": "lines.parquet", "columns": ["amount"]}
LINES |= {"windows": ["28d"], "functions": ["count", "sum"]}
ROLES = {"id": "customer", "time": "day", "models": "linear"}


def rows_on(*days, n=30):
    rng = np.random.default_rng(days)
    day, customer = np.divmod(np.arange(n * len(days)), n)
    dates = [START + timedelta(days[each]) for each in day]
    x, y = rng.normal(size=len(day)), rng.random(len(day)) < 0.5
    return pl.DataFrame({"customer": customer, "day": dates, "x": x, "y": y})


def plans(cancelled=()):
    plan = pl.when(pl.col("customer").is_in(cancelled)).then(pl.lit("cancelled"))
    return pl.DataFrame({"customer": range(30)}).with_columns(plan=plan.otherwise(pl.lit("pro")))


def served(home, monkeypatch, uri="models:/shop@current"):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    return mlflow.pyfunc.load_model(uri)


@pytest.mark.parametrize("seed", range(2))
def test_every_history_value_equals_a_plain_join_with_the_true_events(
    cli, write, read, job_file, tmp_path, monkeypatch, request, seed
):
    if seed == 1:
        monkeypatch.setenv("LATENTAB_STORE", request.getfixturevalue("bucket"))
    world, random, data = World(seed), Random(seed), write(rows_on(*range(30, 100, 14)))
    job = job_file(derive=[LINES | {"event_id": "event" if seed == 1 else None}], **ROLES)
    write(world.last, "lines")
    truths = {cli("run", job)["version"]: world.true}
    moves = [*KINDS, "retrain", "hold", "rollback", "rollback", "encoder", "delete", "promote"]
    random.shuffle(moves)
    for move in ("appended", "retrain", *moves, "late"):
        if move in (*KINDS, "retrain", "hold"):
            write(world.deliver(move if move in KINDS else random.choice(KINDS[:-1])), "lines")
            write(rows_on(world.day))
        if move in KINDS:
            result = cli("update", "shop", data)
        elif move in ("retrain", "hold"):
            result = cli("retrain", job, *["--require-lift"] * (move == "hold"))
        elif move == "delete":
            before = cli("versions", "shop")["current"]
            leaver = write(pl.DataFrame({"customer": [random.randrange(30)]}), "leavers")
            result = cli("delete", "shop", leaver, *["--purge"] * (seed == 0))
            truths[result["version"]] = truths[before]
        elif move == "rollback":
            result = cli("rollback", "shop")
        elif move == "encoder" and (cli("show", "shop")["manifest"].get("trained_as") or 1) > 1:
            result = cli("rollback", "shop", "--encoder")
        else:
            result = cli("promote", "shop", "--catch-up")
        # An update that finds nothing new must have nothing to correct either.
        true, stored = truths.setdefault(result["version"], world.true), read(result["version"])
        expected = plain_join(stored, world.true if move in KINDS else true)
        assert_frame_equal(stored[expected.columns], expected)
    assert cli("gc", "shop", "--keep", "1")["removed"]
    assert cli("verify", "shop")["problems"] == []


def test_a_retrain_scores_the_champion_with_the_side_table_as_it_is_now(cli, write, job_file):
    rng, everything = np.random.default_rng(0), rows_on(*range(0, 140, 7), n=60)
    risk = everything.select("customer", on="day", risk=rng.normal(size=len(everything)))
    everything = everything.with_columns(y=risk["risk"] + rng.normal(0, 0.3, len(risk)) > 0)
    step = {"kind": "join", "table": "risks.parquet", "key": "customer", "as_of": "on"}
    job = job_file(derive=[step], refit=False, **ROLES)
    write(everything[: 14 * 60]), write(risk[: 14 * 60], "risks")
    assert cli("run", job)["champion"]["test"] > 0.9
    write(everything[14 * 60 :]), write(risk[14 * 60 :], "risks")
    assert (
        cli("retrain", job, "--set", "promotion.compare=true")["promotion"]["current_score"] > 0.9
    )


def test_rows_and_events_keep_the_side_values_that_they_were_stored_with(
    cli, write, read, job_file, home, tmp_path, monkeypatch
):
    log = events(800, 0, 100).with_columns(item=pl.col("event") % 2)
    week = events(50, 100, 107, seed=1).with_columns(item=pl.col("event") % 2)
    lookup = {"lookups": [{"table": "items.parquet", "key": "item"}], "columns": ["items_price"]}
    steps = [{"kind": "join", "table": "plans.parquet", "key": "customer"}, LINES | lookup]
    job, data = job_file(derive=steps, **ROLES), write(rows_on(40, 55, 70, 85, 100))
    write(log, "lines"), write(plans(), "plans")
    write(pl.DataFrame({"item": [0, 1], "price": [1, 1]}), "items")
    cli("run", job)
    first = read()

    write(plans(cancelled=[3]), "plans")
    write(pl.DataFrame({"item": [0, 1], "price": [5, 5]}), "items")
    corrected = log.with_columns(item=pl.when(pl.col("event") == 400).then(1).otherwise("item"))
    write(pl.concat([corrected, week]), "lines")
    # One row is corrected, and one is late: it has an old date, but is first stored now.
    old = first[3:4, :4].with_columns(x=9.0)
    write(pl.concat([old, rows_on(107), rows_on(10)[3]]))
    assert cli("update", "shop", data)["added"] == 31

    def check():
        stored = read()
        cancelled = stored.filter(plans_plan="cancelled").sort("day")
        assert cancelled["customer", "day"].rows() == [(3, START + timedelta(d)) for d in (10, 107)]
        prices = pl.concat([log.with_columns(amount=1.0), week.with_columns(amount=5.0)])
        sums = plain_join(stored, prices)["lines_amount_sum_all"]
        assert stored["lines_items_price_sum_all"].to_list() == sums.to_list()
        return stored

    stored = check().filter(customer=3)
    sent = stored["customer", "day", "x"]
    cli("embed", "shop", write(sent, "sent"), "--out", out := tmp_path / "out.parquet")
    assert pl.read_parquet(out)["plans_plan"].equals(stored["plans_plan"])
    encoder = served(
        home, monkeypatch, cli("show", "shop")["manifest"]["mlflow"]["models"]["encoder"]
    )
    for made in (
        encoder.predict(sent.to_pandas()),
        Embedder.from_store("shop", home=home).transform(sent),
    ):
        assert np.asarray(made) == pytest.approx(learned(stored), abs=1e-5, nan_ok=True)

    cli("retrain", job), check()
    cli("rollback", "shop", "--encoder"), check()
    write(read()[:, :4])
    assert "derive.plans.covers=all" not in cli("run", job, "--force")["stderr"]
    check()
    assert cli("update", "shop", data, "--set", "derive.plans.covers=all")["changed"] == 5
    assert set(read().filter(customer=3)["plans_plan"]) == {"cancelled"}
    cli("update", "shop", data, "--set", "derive.lines.items.covers=all")
    assert read()["lines_items_price_sum_all"].equals(5.0 * read()["lines_count_all"])


def test_a_held_retrain_and_later_updates_each_keep_their_rows_values(cli, write, read, job_file):
    job = job_file(derive=[{"kind": "join", "table": "plans.parquet", "key": "customer"}], **ROLES)
    data, expected = write(rows_on(10, 20, 30, 40, 50)), []
    write(plans(), "plans")
    cli("run", job)
    for day, command in ((60, ("retrain", job, "--require-lift")), (70, ("update", "shop", data))):
        write(rows_on(day)), write(plans(cancelled=[day // 10]), "plans")
        cli(*command)
        expected.append((day // 10, START + timedelta(day)))
    cli("promote", "shop@2", "--catch-up")
    assert read().filter(plans_plan="cancelled").sort("day")["customer", "day"].rows() == expected


@pytest.fixture(scope="module")
def trained(tmp_path_factory, prefect_server):
    folder = tmp_path_factory.mktemp("inputs")
    log = events(800, 0, 100).with_columns(amount=pl.col("event") + 0.123456)
    log.write_parquet(folder / "lines.parquet")
    plans().with_columns(plan=pl.format("plan-{}", "customer")).write_parquet(
        folder / "plans.parquet"
    )
    rows_on(40, 55, 70, 85, 100).write_parquet(folder / "shop.parquet")
    steps = [
        {"kind": "join", "table": str(folder / "plans.parquet"), "key": "customer"},
        {"kind": "flag", "column": "x"},
        LINES | {"table": str(folder / "lines.parquet")},
    ]
    config = {"data": str(folder / "shop.parquet"), "target": "y", "derive": steps, **ROLES}
    build_features(with_overrides(config, QUICK), str(folder / "home"))
    return folder


@pytest.fixture
def shop(trained, home):
    copy_home(trained / "home", home)


def send(cli, write, rows, log):
    return cli("update", "shop", write(rows), "--set", f"derive.lines.table={write(log, 'week')}")


def test_a_refresh_computes_and_stores_only_what_has_changed(shop, cli, write, home, fail):
    computed, models = fail(fitted, "compute"), len(list(home.glob("mlartifacts/*/models/*")))
    late = events(1, 80, 81, seed=3)
    log = pl.concat([late, events(50, 100.1, 107, seed=1)])
    result = send(cli, write, pl.concat([rows_on(40, 55, 70, 85, 100), rows_on(107)[:5]]), log)
    assert (result["added"], result["changed"], sum(map(len, computed))) == (5, 2, 7)
    old, new = (
        {p.stat().st_ino for p in home.glob(f"store/shop/v000{n}/inputs/*.parquet")} for n in (1, 2)
    )
    assert (old <= new, len(new - old)) == (True, 2)  # the week's events, and the new flags
    assert len(list(home.glob("mlartifacts/*/models/*"))) == models
    side, lines = sorted(cli("show", "shop")["manifest"]["inputs"], key=lambda each: each["n_rows"])
    assert (side["changed_keys"], lines["n_rows"]) == (0, 851)
    assert lines["changed_keys"] == log["customer"].n_unique()


def test_a_new_flag_corrects_the_later_rows_that_were_not_sent(shop, cli, write, read):
    lowered = rows_on(40, 55, 70, 85, 100).filter(customer=4)[1:].with_columns(x=0.0)
    cli("update", "shop", write(lowered))
    assert read().filter(customer=4)["x_days_since"].to_list() == [0, 15, 30, 45, 60]
    assert cli("update", "shop", write(lowered[1].with_columns(x=1.0)))["changed"] == 3
    assert read().filter(customer=4)["x_days_since"].to_list() == [0, 15, 0, 15, 30]


def test_a_value_that_no_row_needs_yet_is_refused_when_it_arrives(shop, cli, write):
    week = events(5, 100, 107).with_columns(amount=pl.lit("free"))
    moved = ("--set", f"derive.lines.table={write(week, 'week')}")
    error = cli("update", "shop", write(rows_on(40)[:1]), *moved, status=2)["error"]
    assert all(part in error for part in ("week.parquet", "'amount' must hold numbers", "'free'"))


def test_an_mlflow_model_has_no_rows_and_follows_the_store(
    shop, cli, write, home, tmp_path, monkeypatch
):
    assert not list(home.glob("mlartifacts/**/*.parquet"))
    model, rows, out = served(home, monkeypatch), rows_on(102).drop("y"), tmp_path / "out.parquet"

    def agrees(model):
        cli("predict", "shop", write(rows, "rows"), "--out", out)
        found = pl.from_pandas(model.predict(rows.to_pandas()))
        assert_frame_equal(found, pl.read_parquet(out)[found.columns], abs_tol=1e-6)
        return found

    before = agrees(model)
    send(cli, write, rows_on(100)[:1], events(90, 100, 107, seed=1))
    cli("gc", "shop", "--keep", "1")
    after = agrees(model)
    assert not after.equals(before)

    # On a serving host, there is only the model, and the store is somewhere else.
    client = open_client(home)
    source = client.get_model_version_by_alias("shop", "current").source
    copy = shutil.copytree(mlflow.artifacts.download_artifacts(source), tmp_path / "model")
    shutil.move(home / "store", tmp_path / "elsewhere")
    link = next(copy.rglob("store.json"))
    link.write_text(link.read_text().replace("/home/store", "/gone"))
    with pytest.raises(InputError, match="Set LATENTAB_STORE"):
        mlflow.pyfunc.load_model(copy)
    monkeypatch.setenv("LATENTAB_STORE", str(tmp_path / "elsewhere"))
    assert agrees(mlflow.pyfunc.load_model(copy)).equals(after)


def test_verify_finds_a_damaged_segment_and_nothing_builds_on_it(shop, cli, write, home):
    segment = max(home.glob("store/shop/v0001/inputs/*.parquet"), key=lambda p: p.stat().st_size)
    content = segment.read_bytes()
    segment.unlink()
    segment.write_bytes(content[:100] + bytes([content[100] ^ 1]) + content[101:])
    assert segment.name in cli("verify", "shop", status=1)["problems"][0]
    assert segment.name in cli("update", "shop", write(rows_on(107)), status=2)["error"]


def test_a_purge_leaves_no_event_or_side_row_in_any_segment(
    either_store, cli, write, job_file, home
):
    log, data = events(800, 0, 100), write(rows_on(40, 55, 70, 85, 100))
    write(log, "lines"), write(plans(), "plans")
    cli(
        "run",
        job_file(
            derive=[{"kind": "join", "table": "plans.parquet", "key": "customer"}, LINES], **ROLES
        ),
    )
    write(log.with_columns(pl.col("amount") + (pl.col("customer") < 4)), "lines")
    write(plans(cancelled=[2, 3]), "plans")
    cli("update", "shop", data)

    def keys():
        folders = (version.inputs for version in FeatureSet.named(home, "shop").versions())
        return [set(pl.read_parquet(p)["key"]) for own in folders for p in own.glob("*.parquet")]

    # The log and the table in both versions, the corrections' two sides, the edition, its rows.
    assert sum("3" in each for each in keys()) == 8
    cli("delete", "shop", write(pl.DataFrame({"customer": [3]}), "leavers"), "--purge")
    assert all("2" in each and "3" not in each for each in keys())
    assert cli("update", "shop", data)["skipped"]
    assert cli("verify", "shop")["problems"] == []


def spelled(rows, pattern):
    return rows.with_columns(customer=pl.Series(map(pattern, rows["customer"])))


def stored_keys(home):
    files = home.glob("store/shop/v*/inputs/*.parquet")
    return {key for file in files for key in pl.read_parquet(file)["key"]}


MAIL = "Ann{}@Shop.example".format


@pytest.mark.parametrize(
    ("in_table", "in_log", "asked"),
    [("{:03}".format, int, "007"), (MAIL, lambda n: MAIL(n).lower(), MAIL(7).upper())],
)
def test_a_purge_finds_an_entity_however_its_id_is_spelled(
    cli, write, read, job_file, home, in_table, in_log, asked
):
    log, data = events(800, 0, 100), write(spelled(rows_on(40, 55, 70, 85, 100), in_table))
    write(spelled(log, in_log), "lines")
    write(spelled(plans().with_columns(plan=pl.format("plan-{}!", "customer")), in_log), "plans")
    lookups = [{"table": "plans.parquet", "key": "customer"}]
    cli("run", job_file(derive=[LINES | {"lookups": lookups}], **ROLES))
    everyone, gone, before = stored_keys(home), str(in_log(7)), read()
    assert gone in everyone
    leavers = write(pl.DataFrame({"customer": [asked]}), "leavers")
    assert cli("delete", "shop", leavers, "--purge")["removed"] == 5
    assert stored_keys(home) == everyone - {gone}
    assert_frame_equal(read(), before.filter(pl.col("customer") != in_table(7)))
    write(spelled(pl.concat([log, events(200, 100, 107, seed=1, start_id=1000)]), in_log), "lines")
    cli("update", "shop", data)
    assert (stored_keys(home), len(read())) == (everyone - {gone}, len(before) - 5)
    cli("delete", "shop", leavers, "--undo")
    cli("update", "shop", data)
    assert (stored_keys(home), len(read())) == (everyone, len(before))


@pytest.mark.parametrize(("gone", "other"), [("7", "007"), ("ann", "Ann")])
def test_a_deletion_never_takes_an_entity_with_a_similar_id(
    cli, write, read, job_file, gone, other
):
    def ids(number):
        return {7: gone, 8: other}.get(number, f"c{number}")

    def counts():
        return read().filter(pl.col("customer") == other).select("day", "^lines_count.*$")

    log, data = events(800, 0, 100), write(spelled(rows_on(40, 55, 70, 85, 100), ids))
    write(spelled(log, ids), "lines")
    cli("run", job := job_file(derive=[LINES], **ROLES))
    before, leavers = counts(), write(pl.DataFrame({"customer": [gone]}), "leavers")
    assert before[:, 1].sum() > 0
    cli("delete", "shop", leavers)
    cli("run", job, "--force")
    cli("delete", "shop", leavers, "--purge")
    write(spelled(pl.concat([log, events(50, 100, 102, seed=1, start_id=1000)]), ids), "lines")
    cli("update", "shop", data)
    assert_frame_equal(counts(), before)
    assert gone not in read()["customer"]


def test_a_model_that_reads_an_older_version_has_no_history_of_a_deleted_entity(
    cli, write, job_file, home, monkeypatch
):
    write(rows_on(40, 55, 70, 85, 100)), write(log := events(800, 0, 100), "lines")
    write(log, "others")
    cli("run", job_file(derive=[LINES], **ROLES))
    cli("run", job_file(derive=[LINES | {"table": "others.parquet"}], **ROLES))
    model = served(home, monkeypatch, "models:/shop/1")

    def is_known():
        rows = {"customer": [7, 999], "day": [START + timedelta(90)] * 2, "x": [0.0] * 2}
        return len(model.predict(pl.DataFrame(rows).to_pandas()).drop_duplicates()) == 2

    assert is_known()
    cli("delete", "shop", write(pl.DataFrame({"customer": [7]}), "leavers"))
    assert not is_known()
