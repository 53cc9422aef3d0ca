"""A feature set whose inputs, store and outputs are all in a bucket, used from several homes."""

import io

import numpy as np
import polars as pl
import pytest
import yaml

import buckets
from latentab import Embedder, FeatureStore
from latentab.flows import refresh_features
from support import customers, learned


def upload(frame, url):
    frame.write_parquet(buffer := io.BytesIO())
    return buckets.put(url, buffer.getvalue())


def test_a_life_with_nothing_on_disk(bucket, proxy_to_bucket, cli, job_file, tmp_path, monkeypatch):
    rows, lines = customers()
    store, homes = f"{bucket}/a store", [tmp_path / f"home-{n}" for n in range(3)]
    plans = pl.DataFrame({"plan": ["basic", "pro"], "price": [5, 9]})
    steps = [
        {"kind": "join", "table": upload(plans, f"{bucket}/plans.parquet"), "key": "plan"},
        {"kind": "history", "table": upload(lines, f"{bucket}/lines.parquet")},
    ]
    data = upload(rows[:-160], f"{bucket}/shop.parquet")
    config = job_file(data=data, id="customer", time="day", derive=steps, history__max_columns=6)
    first = cli("run", config, "--store", store, home=homes[0])
    exec(first["usage"]["snippet"], scope := {"print": lambda *values: None})
    assert scope["score"] == pytest.approx(first["usage"]["test"], abs=1e-6)

    monkeypatch.setenv("LATENTAB_STORE", store)
    before = buckets.objects(store)
    upload(rows[:-80], data)
    assert refresh_features(str(config), str(homes[1]))["added"] == 80
    sent = {k: v for k, v in buckets.objects(store).items() if k not in before}
    assert not set(sent.values()) & set(before.values())  # no unchanged file was copied
    upload(pl.concat([lines, lines[:40]]), f"{bucket}/lines.parquet")
    result = cli("update", "shop", upload(rows[-80:], f"{bucket}/new.parquet"), home=homes[0])
    assert (result["version"], result["added"]) == (3, 80)
    assert result["changed"] > 0

    files = cli("show", "shop", home=homes[2])["data_files"]
    stored = pl.read_parquet(files)
    assert stored.select("customer", "day").equals(rows.select("customer", "day"))
    proxy_to_bucket.requests.clear()
    out = f"{bucket}/out/embedded.parquet"
    assert cli("embed", "shop", f"{bucket}/new.parquet", "--out", out, home=homes[2])["path"] == out
    assert not any("_rows" in path for _, path, _ in proxy_to_bucket.requests)
    np.testing.assert_allclose(learned(pl.read_parquet(out)), learned(stored[-80:]), atol=1e-4)
    for taken in (f"{bucket}/lines.parquet", f"{store}/shop/current.json"):
        assert "--out" in cli("embed", "shop", data, "--out", taken, status=2)["error"]
    assert "no bucket" in cli("embed", "shop", data, "--out", "s3://absent/a", status=2)["error"]

    monkeypatch.delenv("LATENTAB_STORE")
    assert FeatureStore(store).read("shop").collect().equals(stored)
    made = Embedder.from_store("shop", home=store).transform(rows[-80:])
    np.testing.assert_allclose(np.asarray(made), learned(stored[-80:]), atol=1e-4)
    cli("inspect", data, "--target", "y", "--out", tmp_path / "shop.yaml")
    assert yaml.safe_load((tmp_path / "shop.yaml").read_text())["data"] == data
    assert cli("verify", "shop", "--store", store)["problems"] == []
    written = (p.read_bytes() for home in homes for p in home.rglob("*") if p.is_file())
    for content in (*buckets.objects(bucket).values(), *written):
        assert buckets.SECRET.encode() not in content
        assert buckets.KEY.encode() not in content
    assert not any((home / "store").exists() for home in homes)
