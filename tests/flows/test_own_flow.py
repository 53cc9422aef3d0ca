import polars as pl
import pytest
from numpy.testing import assert_allclose
from prefect import flow

from latentab import Embedder, InputError, tasks
from latentab.config.loading import with_overrides
from latentab.flows import build_features
from latentab.tasks import public
from support import QUICK, learned, table


def test_a_users_flow_builds_updates_embeds_and_predicts(
    prefect_server, home, write, read, tmp_path
):
    settings = {"data": str(write(table(200))), "target": "y", "id": "id", "models": "lightgbm"}
    rows = table(30, seed=1).drop("y")
    rows.write_csv(new := tmp_path / "new.csv", separator="|")
    csv = {"csv.separator": "|"}

    @flow
    def nightly():
        built = build_features(with_overrides(settings, QUICK), str(home))
        updated = tasks.update(built["name"], new, home, csv)
        embedding = tasks.embed.submit("shop@1", new, tmp_path / "embedded.parquet", home, csv)
        predicted = tasks.predict("shop", new, tmp_path / "predicted.parquet", home, csv)
        return built, updated, embedding.result(), predicted

    built, updated, embedded, predicted = nightly()
    assert [each["version"] for each in (built, updated, embedded, predicted)] == [1, 2, 1, 2]
    assert updated["added"] == 30
    stored = learned(read().filter(_split="new"))
    assert_allclose(learned(pl.read_parquet(embedded["path"])), stored, atol=1e-5)
    assert_allclose(Embedder.from_store("shop", home=home).transform(rows), stored, atol=1e-5)
    predictions = pl.read_parquet(predicted["path"])
    assert predictions["id"].equals(rows["id"])
    assert set(predictions["prediction"]) == {"yes", "no"}


def test_bad_input_fails_the_users_flow_without_a_retry(prefect_server, home, monkeypatch):
    attempts, find = [], public.find_version
    monkeypatch.setattr(public, "find_version", lambda *a: attempts.append(a) or find(*a))

    @flow
    def nightly():
        tasks.embed("absent", "new.parquet", "out.parquet", home)

    with pytest.raises(InputError, match="no feature set 'absent'"):
        nightly()
    assert len(attempts) == 1
    assert tasks.embed.retries > 0
