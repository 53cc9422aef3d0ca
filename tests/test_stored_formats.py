"""What a release stored must open in every later one. Never regenerate a fixture: add another."""

import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from latentab import FeatureStore
from latentab.config import load_config
from support import ROOT

FIXTURE = ROOT / "tests" / "fixtures" / "format-1"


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
