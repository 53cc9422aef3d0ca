"""On a table whose truth is known: y = 3a - b + 2 if city is Lima, with more noise in the north."""

import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from latentab import FeatureStore
from latentab.applying.loaded_version import LoadedVersion
from latentab.cli.main import main
from latentab.data.split import split_rows
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.explanation.reasons import Reasons
from latentab.explanation.slices import _bands, measure_slices
from latentab.explanation.sources import SourceColumn
from latentab.feature_store.layout import find_version
from latentab.models.metrics import METRICS
from support import QUICK_FLAGS, config_of, rows_of


def known(n, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, n))
    city, region = (
        rng.choice(["Lima", "Oslo", "Pune"], n),
        rng.choice(["north", "south", "east"], n),
    )
    days = rng.integers(0, 700, n)
    y = 3 * a - b + 2 * (city == "Lima") + 1.5 * (days % 7 == 5)
    columns = {"id": np.arange(n) + 10_000 * seed, "a": a, "b": b, "noise": noise, "city": city}
    return pl.DataFrame(
        columns
        | {"region": region, "day": [date(2024, 1, 1) + timedelta(int(d)) for d in days]}
        | {"y": y + rng.normal(size=n) * np.where(region == "north", 1.0, 0.2)}
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory, prefect_server):
    home = tmp_path_factory.mktemp("known")
    known(3000).write_parquet(home / "known.parquet")
    config = {
        "data": "known.parquet",
        "target": "y",
        "id": "id",
        "models": "lightgbm",
        "ignore": "region,day",
        "slices": "region",
        "derive": [{"kind": "date_parts", "date": "day", "parts": ["weekday", "month"]}],
    }
    (home / "job.yaml").write_text(json.dumps(config))
    longer = ["--set", "boosting.max_rounds=150", "--set", "pretrain.epochs=6"]
    assert main(["run", str(home / "job.yaml"), "--home", str(home), *QUICK_FLAGS, *longer]) == 0
    return home


def test_explain_finds_the_columns_that_matter_and_the_weak_slice(cli, trained, capsys):
    found = cli("explain", "known", "--slices", "day", home=trained)
    importance = {each["column"]: each for each in found["importance"]}
    assert list(importance) == ["a", "b", "city", "day", "noise"]
    assert importance["day"]["low"] > 0.1
    assert abs(importance["noise"]["value"]) < 0.02
    # Shuffling a adds twice its variance, 9, to the squared error.
    assert importance["a"]["value"] == pytest.approx((18 + 0.4) ** 0.5 - 0.4**0.5, rel=0.12)
    assert [(s["column"], s["value"]) for s in found["slices"] if s["weak"]] == [
        ("region", "north")
    ]
    assert found["slices"][0]["low"] < found["slices"][0]["score"] < found["slices"][0]["high"]
    scores = [each["score"] for each in found["slices"]]
    assert scores == sorted(scores, reverse=True)
    periods = {each["value"]: each["rows"] for each in found["slices"] if each["column"] == "day"}
    assert ("2024 Q1" in periods, sum(periods.values())) == (True, found["rows"])
    assert found["score"] == pytest.approx(cli("show", "known", home=trained)["champion"]["test"])
    assert main(["explain", "known", "--home", str(trained)]) == 0
    assert "north" in capsys.readouterr().out
    assert (
        "Did you mean 'region'"
        in cli("explain", "known", "--slices", "regin", home=trained, status=2)["error"]
    )


def test_reasons_and_bounds_match_the_truth(cli, trained, write, tmp_path):
    new, out = known(2000, seed=1), tmp_path / "out.parquet"
    given = "predict", "known", write(new.drop("y")), "--out", out
    cli(*given, "--reasons", 4, "--interval", 0.9, home=trained)
    made = pl.read_parquet(out)
    assert new["y"].is_between(
        made["prediction_low"], made["prediction_high"]
    ).mean() == pytest.approx(0.9, abs=0.04)
    truth = {
        "a": 3 * new["a"],
        "b": -new["b"],
        "city": 2 * ((new["city"] == "Lima").cast(float) - 1 / 3),
        "day": 1.5 * ((new["day"].dt.weekday() == 6).cast(float) - 1 / 7),
    }
    strongest = np.array(list(truth))[np.abs(list(truth.values())).argmax(axis=0)]
    assert (made["reason_1"].to_numpy() == strongest).mean() > 0.85
    for name, effect in truth.items():
        own = made["reason_1"] == name
        assert (made["reason_1_effect"] - effect).filter(own).abs().mean() < 0.45
    assert (made["reason_1_effect"].abs() >= made["reason_2_effect"].abs()).all()
    cli(*given, home=trained)
    assert pl.read_parquet(out).equals(made["id", "prediction"])
    assert "from 1 to 5" in cli(*given, "--reasons", 6, home=trained, status=2)["error"]


def test_similar_gives_the_nearest_other_rows(cli, trained):
    store = FeatureStore(trained)
    rows = store.read("known").collect()
    model = LoadedVersion.of(find_version(trained, "known")[1]).model
    vectors = model.features(rows).embedding  # as new rows, whose values are comparable
    distances = np.linalg.norm(vectors - vectors[17], axis=1)
    nearest = np.argsort(distances)[1:11]
    found = pl.DataFrame(cli("similar", "known", 17, home=trained)["rows"])
    assert found["id"].to_list() == rows["id"].gather(nearest).to_list()
    assert found["distance"].to_numpy() == pytest.approx(distances[nearest], rel=1e-4)
    assert store.similar("known", 17.0, 3)["id"].equals(found["id"].head(3))
    assert len(store.similar("known", " 17", 10**6)) == 2999
    assert (
        "no row whose 'id' is 'x'" in cli("similar", "known", "x", home=trained, status=2)["error"]
    )


def test_a_wide_tables_rows_try_the_columns_that_matter_to_them():
    """One column matters only to the few rows in which it is large."""
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(1500, 30)))
    y = 0.5 * frame[:, :20].sum_horizontal() + 6 * (frame["column_29"] > 1.5).cast(float)
    config = config_of(models="lightgbm", cross_fit__enabled=False, boosting__max_rounds=120)
    rows = rows_of(frame.with_columns(y=y), config)
    champion = fit_and_compare(rows, split_rows(rows, config), config)[1].best_raw.predictor
    typed = champion.feature_model.features(frame).typed
    sources = [SourceColumn(name, [i], []) for i, name in enumerate(frame.columns)]
    first = Reasons(champion, sources, typed).columns(typed, 1)["reason_1"]
    assert (first[frame["column_29"] > 1.7] == "column_29").mean() > 0.95
    assert (first[frame["column_29"] < 1.3] == "column_29").mean() < 0.2


def test_noise_alone_makes_no_slice_weak():
    n_alarms = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        frame = pl.DataFrame({str(i): rng.zipf(1.6, 600).astype(str) for i in range(5)})
        rows = rows_of(frame.with_columns(y=rng.normal(size=600)), config_of())
        given = [(values, True) for values in frame], [], rows, np.zeros((600, 1)), METRICS["rmse"]
        slices = measure_slices(*given, 100, 0)
        assert min(each.rows for each in slices) >= 30
        n_alarms += any(each.weak for each in slices)
    assert n_alarms <= 3


@pytest.mark.parametrize(
    ("numbers", "labels"),
    [
        ([0] * 90 + [*range(5, 15)], {"below 5", "5 or more"}),
        ([np.nan, *(1e9 + np.arange(101))], {None, "below 1,000,000,020", "1,000,000,080 or more"}),
    ],
)
def test_bands_have_names_that_tell_them_apart(numbers, labels):
    assert labels <= set(_bands(np.array(numbers, float)))
