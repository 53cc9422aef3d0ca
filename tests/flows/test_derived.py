"""Derived columns and collapsed groups, from a run through to every way of replaying them."""

from datetime import date

import mlflow
import numpy as np
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from latentab import FeatureStore
from latentab.data.split import TRAIN, split_rows
from latentab.learned.fitting import Aids, fit_features
from support import config_of, learned, rows_of, table


@pytest.fixture
def configure(tmp_path, write):
    def to_yaml(frame, **settings):
        write(frame)
        (tmp_path / "run.yaml").write_text(
            yaml.safe_dump({"data": "shop.parquet", "target": "y", **settings})
        )
        return tmp_path / "run.yaml"

    return to_yaml


def served(manifest, which, rows):
    return mlflow.pyfunc.load_model(
        mlflow.MlflowClient(manifest["mlflow"]["tracking_uri"])
        .get_logged_model(manifest["mlflow"]["models"][which].rpartition("/")[2])
        .artifact_location
    ).predict(rows.to_pandas())


def households():
    frame = table(900).with_columns(home=pl.col("id") % 300, head=pl.col("id") // 300 == 1)
    return frame.with_columns(y=pl.col("x").mean().over("home") > 0)


def test_derived_columns_are_stored_recorded_and_replayed(cli, home, configure, write, tmp_path):
    side = write(
        pl.DataFrame({"city": ["Oslo", "Lima", "Pune", "Köln"], "height": [1, 2, 3, 4]}), "cities"
    )
    steps = [
        {"kind": "missing", "columns": ["size, cm"], "values": [0]},
        {
            "kind": "date_parts",
            "date": "day",
            "parts": ["month", "weekday_sin"],
            "categorical": True,
        },
        {"kind": "holidays", "date": "day", "country": "US"},
        {"kind": "flag", "date": "day", "column": "member", "by": "city"},
        {"kind": "join", "name": "city", "table": "cities.parquet", "key": "city"},
        {"kind": "cross", "columns": ["city", "day_month"]},
    ]
    cli("run", configure(table(), id="id", derive=steps, models="linear"))
    side.unlink()  # the version has its own copy
    stored, manifest = FeatureStore(home).read("shop").collect(), cli("show", "shop")["manifest"]
    assert_frame_equal(stored.select(table().columns), table())
    derived = manifest["columns"]["derived"]
    assert stored.columns[7:15] == derived
    assert [step["kind"] for step in manifest["derivation"]["steps"]] == [
        step["kind"] for step in steps
    ]
    assert set(manifest["encoder"]["input_weights"]) == {"x", "city", "member", "day", *derived}

    held_out, out = stored.filter(_split="test")[:9], tmp_path / "out.parquet"
    rows = held_out.select(table().columns).drop("y")
    cli("embed", "shop", write(rows, "rows"), "--out", out)
    embedded = pl.read_parquet(out)
    assert_frame_equal(embedded, held_out.select(embedded.columns), abs_tol=1e-5)
    assert served(manifest, "encoder", rows).to_numpy() == pytest.approx(
        learned(held_out), abs=1e-5
    )
    cli("predict", "shop", write(rows, "rows"), "--out", out)
    assert served(manifest, "champion", rows)["proba_yes"].to_numpy() == pytest.approx(
        pl.read_parquet(out)["proba_yes"].to_numpy()
    )
    assert (
        "no column 'member'"
        in cli("embed", "shop", write(rows.drop("member"), "rows"), "--out", out, status=2)["error"]
    )

    # An update extends the saved calendar, and may bring a newer side table.
    assert cli("update", "shop", write(table()))["version"] == 1
    flagged = rows[0].with_columns(id=5000, city=pl.lit("Rome"), member=True, day=date(2025, 1, 1))
    newer = write(pl.DataFrame({"city": ["Rome"], "height": [9]}), "newer")
    assert (
        cli("update", "shop", write(flagged, "rows"), "--set", f"derive.city.table={newer}")[
            "added"
        ]
        == 1
    )
    cli(
        "embed",
        "shop",
        write(flagged.with_columns(member=False, day=date(2025, 1, 4)), "rows"),
        "--out",
        out,
    )
    assert pl.read_parquet(out)["member_days_since", "city_height"].row(0) == (3, 9)


def test_groups_collapse_to_their_lead_and_members_get_their_groups_prediction(
    cli, home, configure, write, tmp_path
):
    frame, out = households(), tmp_path / "out.parquet"
    groups = {"collapse": True, "lead": "head", "pretrain_on_members": True}
    config = configure(
        frame, id="id", group="home", groups=groups, derive=[{"kind": "aggregate", "mean": "x"}]
    )
    result = cli("run", config, "--models", "lightgbm,fine-tuned", "--refit")
    stored = FeatureStore(home).read("shop").collect()
    assert_frame_equal(stored.select(frame.columns), frame.filter("head"))
    assert result["n_rows"] == 300
    assert result["champion"]["test"] > 0.95  # only the aggregate tells the label so well

    new = frame.with_columns(pl.col("id", "home") + 1000, -pl.col("x")).drop("y")
    cli("predict", "shop", write(new, "new"), "--out", out)
    predicted = pl.read_parquet(out)
    assert predicted["id", "home"].equals(new["id", "home"])
    assert predicted.select(pl.col("proba_true").std().over("home").max()).item() < 1e-6
    assert (predicted["prediction"] != frame["y"]).mean() > 0.85
    found = served(cli("show", "shop")["manifest"], "champion", new)
    assert found["proba_true"].to_numpy() == pytest.approx(
        predicted["proba_true"].to_numpy(), abs=1e-5
    )

    assert (
        "fewer rows than they had"
        in cli("update", "shop", write(frame[:1], "new"), status=2)["error"]
    )
    grown = pl.concat([frame.drop("y"), new[:3], new[3].with_columns(home=pl.lit(7, pl.Int64))])
    updated = cli("update", "shop", write(grown, "new"))
    assert (updated["added"], updated["changed"]) == (3, 1)


def test_pretraining_on_members_uses_the_training_groups_members_and_no_others():
    members, config = households(), config_of(group="home", id="id", pretrain__patience=None)
    rows = rows_of(members.filter("head"), config)
    split = split_rows(rows, config)
    train, validation = rows.where(split == TRAIN), rows.where(split == 1)

    def embedding(members):
        aids = Aids(members)
        fitted = fit_features(aids.prepare(train, config), train, validation, config, aids)
        return fitted.model.features(train.frame, fitted.folds).embedding

    def spoiled(where):
        return members.with_columns(x=pl.when(where).then(9).otherwise("x"))

    inside = pl.col("home").is_in(train.frame["home"].implode())
    assert (embedding(spoiled(~inside)) == embedding(members)).all()
    assert not np.allclose(embedding(spoiled(inside & ~pl.col("head"))), embedding(members))
    taught, owners = Aids(members).pretraining_rows(train, config)
    assert taught.frame["home"].equals(train.frame["home"][owners])
    assert len(taught) == 3 * len(train)


def test_only_a_sample_of_the_training_rows_is_used(cli, home, write):
    cli(
        "run",
        write(table()),
        "--target",
        "y",
        "--models",
        "linear",
        "--set",
        "split.max_train_rows=100",
    )
    stored = FeatureStore(home).read("shop").collect()
    assert dict(stored["_split"].value_counts().rows()) == pytest.approx(
        {"train": 100, "unused": 160, "validation": 60, "test": 80}, abs=1
    )
    assert stored["_fold"].count() == 100
