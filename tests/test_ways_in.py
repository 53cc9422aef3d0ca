"""The same rows give the same result, however they are spelled and whichever way they come in."""

import json
import shutil
import unicodedata
import warnings
from datetime import datetime, timedelta

import mlflow
import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from latentab import Embedder, FeatureStore
from latentab.cli.main import main
from latentab.pipeline.update.order import update
from latentab.tasks.public import _apply
from latentab.tracking.backend import tracking_uri
from support import QUICK_FLAGS, learned

ZONE = "Asia/Tokyo"


def people(n, seed=0):
    rng, start = np.random.default_rng(seed), datetime(2024, 1, 1)
    frame = pl.DataFrame(
        {
            "id": [f"Zoë {seed}-{i}" for i in range(n)],
            "x": rng.integers(0, 50, n).astype(float),
            "member": pl.Series(rng.random(n) < 0.5).scatter(np.arange(0, n, 3), None),
            "city": rng.choice(["Köln", "São Paulo", "Oslo"], n),
            "zip": rng.choice(["007", "010", "123"], n),
            "size": rng.choice([1, 2, 30], n),
            "seen": [start + timedelta(hours=int(h)) for h in rng.integers(0, 2000, n)],
            "wave": [start + timedelta(days=int(d)) for d in rng.integers(0, 3, n)],
        }
    ).with_columns(
        pl.col("seen").dt.replace_time_zone(ZONE), pl.col("wave").dt.cast_time_unit("ms")
    )
    signal = frame.select(
        pl.col("x") / 25 + pl.col("member").fill_null(False) + (pl.col("seen").dt.hour() > 11)
    ).to_series()
    return frame.with_columns(y=pl.Series(np.where(signal + rng.normal(size=n) > 2, "Sí", "No")))


def decomposed(column):
    return column.map_elements(lambda text: unicodedata.normalize("NFD", text), pl.String)


def padded(column):
    return pl.format(" {}\u00a0", column)


def same(column):
    return column


SPELLINGS = {
    "id": [same, decomposed, padded],
    "x": [same, lambda c: c.cast(pl.Int16), lambda c: c.cast(pl.Float32), padded],
    "member": [
        same,
        lambda c: c.replace_strict({True: "Yes", False: "N"}),
        lambda c: c.cast(pl.UInt8),
    ],
    "city": [same, decomposed, padded, lambda c: c.cast(pl.Categorical)],
    "zip": [same, padded],
    "size": [same, lambda c: c.cast(pl.Float64), lambda c: padded(c.cast(pl.Float64))],
    "seen": [
        same,
        lambda c: c.dt.replace_time_zone(None),
        lambda c: c.dt.convert_time_zone("Europe/Oslo").dt.cast_time_unit("ns"),
        lambda c: c.dt.strftime("%Y-%m-%dT%H:%M:%S%:z"),
        lambda c: c.dt.strftime("%Y-%m-%d %H:%M"),
    ],
    "wave": [same, lambda c: c.dt.cast_time_unit("us"), lambda c: c.dt.date().cast(pl.String)],
}
WRITERS = {
    "parquet": pl.DataFrame.write_parquet,
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "feather": pl.DataFrame.write_ipc,
}


@pytest.fixture(scope="module", params=["plain", "derived"])
def trained(request, tmp_path_factory, prefect_server):
    home = tmp_path_factory.mktemp("ways")
    people(300).write_parquet(home / "people.parquet")
    config = {"data": "people.parquet", "target": "y", "id": "id", "categorical": "size,wave"}
    if request.param == "derived":
        cross = {"kind": "cross", "columns": ["city", "member", "size"]}
        config["derive"] = [cross, {"kind": "date_parts", "date": "seen", "parts": ["hour"]}]
    (home / "job.yaml").write_text(json.dumps(config | {"models": "lightgbm"}))
    assert main(["run", str(home / "job.yaml"), "--home", str(home), *QUICK_FLAGS]) == 0
    manifest = json.loads((home / "store/people/v0001/manifest.json").read_text())
    mlflow.set_tracking_uri(tracking_uri(home))
    models = {
        name: mlflow.pyfunc.load_model(uri) for name, uri in manifest["mlflow"]["models"].items()
    }
    mlflow.set_tracking_uri(None)
    return home, Embedder.from_store("people", home=home), models


def applied(home, path, predict):
    _apply("people", path, out := path.with_name("out.parquet"), home, None, None, predict)
    return pl.read_parquet(out)


@settings(max_examples=10, phases=[Phase.generate])  # shrinking would take minutes
@given(
    chosen=st.fixed_dictionaries({name: st.sampled_from(own) for name, own in SPELLINGS.items()}),
    suffix=st.sampled_from(list(WRITERS)),
    n_rows=st.sampled_from([1, 5, 40]),
    rename=st.sampled_from([str, str.upper]),
)
def test_every_way_in_gives_the_clean_rows_result(
    trained, tmp_path_factory, chosen, suffix, n_rows, rename
):
    (home, embedder, models), folder = trained, tmp_path_factory.mktemp("rows")
    clean = people(40, seed=1).drop("y").tail(n_rows)
    clean.write_parquet(folder / "clean.parquet")
    expected, shares = (
        applied(home, folder / "clean.parquet", predict) for predict in (False, True)
    )
    values = pytest.approx(learned(expected), abs=1e-5)
    spelled = clean.with_columns(**{name: how(pl.col(name)) for name, how in chosen.items()})
    WRITERS[suffix](headed := spelled.rename(rename), path := folder / f"rows.{suffix}")

    assert learned(applied(home, path, False)) == values
    assert applied(home, path, True)["proba_Sí"].to_numpy() == pytest.approx(
        shares["proba_Sí"], abs=1e-6
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*no zone")
        warnings.filterwarnings("error", ".*does not know")
        assert embedder.transform(headed) == values
        assert embedder.transform(headed.to_pandas()) == values
    assert models["encoder"].predict(headed.to_pandas()).to_numpy() == values
    served = models["champion"].predict(spelled.to_pandas())
    assert served["proba_Sí"].to_numpy() == pytest.approx(shares["proba_Sí"], abs=1e-6)
    assert served["prediction"].tolist() == shares["prediction"].to_list()

    shutil.copytree(home / "store", folder / "store", symlinks=True)
    assert update(folder, "people", str(path), {})["added"] == n_rows
    for keys in (clean, spelled):
        events = keys.select("id", at=datetime(2099, 1, 1))
        with pytest.warns(match="without --time"):
            assert learned(FeatureStore(folder).join(events, "people", "id", "at")) == values


def test_update_join_and_delete_find_a_key_and_a_label_in_any_spelling(trained, cli, home, write):
    shutil.copytree(trained[0] / "store", home / "store", symlinks=True)
    store, new = FeatureStore(home), people(40, seed=1)
    known = (
        people(300)
        .head(5)
        .with_columns(padded(decomposed(pl.col("id"))).alias("id"), y=decomposed(pl.col("y")))
    )
    expected = learned(applied(trained[0], write(new, "clean"), False))
    spelled = new.with_columns(**{name: own[1](pl.col(name)) for name, own in SPELLINGS.items()})
    result = update(home, "people", str(write(spelled.rename(str.upper))), {})
    assert learned(store.read("people").collect().tail(40)) == pytest.approx(expected, abs=1e-5)
    assert store.read("people").collect().tail(40)["seen"].equals(new["seen"])
    assert any(
        f"'seen' has times with no zone. They are read in {ZONE}" in w for w in result["warnings"]
    )
    assert not any("new category" in text for text in result["warnings"])
    again = update(home, "people", str(write(known)), {})
    assert (again["added"], again["changed"], again["unchanged"]) == (0, 0, 5)
    with pytest.warns(match="without --time"):
        joined = store.join(known.select("id", at=datetime(2030, 1, 1)), "people", "id", "at")
    assert joined["x"].equals(known["x"])
    assert cli("delete", "people", write(known.select("id")))["removed"] == 5
    assert update(home, "people", str(write(known)), {})["added"] == 0


def test_every_way_in_warns_of_what_the_model_has_not_seen(trained, cli, write, tmp_path, caplog):
    home, embedder, models = trained
    odd = people(20, seed=1).with_columns(
        pl.col("x") * 100, pl.col("seen").dt.replace_time_zone(None), city=pl.lit("Rome")
    )
    told = {
        "predict": cli("predict", "people", write(odd), "--out", tmp_path / "o.parquet", home=home)[
            "stderr"
        ]
    }
    for n_rows in (2, 20):
        with pytest.warns(UserWarning, match="column|category") as caught:
            embedder.transform(odd.head(n_rows).to_pandas())
        caplog.clear()
        models["champion"].predict(odd.head(n_rows).to_pandas())
        told |= {
            (n_rows, "Embedder"): " ".join(str(w.message) for w in caught),
            n_rows: caplog.text,
        }
    for way, text in told.items():
        assert "'Rome' in 'city'" in text, way
        assert "column 'x' is far outside its training range" in text, way
        assert "and went from 0 to 49" in text, way
        assert f"'seen' has times with no zone. They are read in {ZONE}" in text, way
