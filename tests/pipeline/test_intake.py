"""What is refused before any server starts, and the names that columns are stored under."""

import numpy as np
import polars as pl
import pytest

from latentab import InputError
from latentab.base.names import given_name, renamings
from latentab.derived import declared_steps
from latentab.pipeline.request import check_request
from latentab.pipeline.state.work import feature_set_of
from support import config_of, table


def with_long_cell():
    frame = table()
    frame[299, "city"] = "é" * 500_001
    return frame


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pl.DataFrame(np.zeros((1, 20_001), bool)), "20,001 columns.*limit is 20,000"),
        (lambda: table().with_columns(y=pl.format("c{}", pl.col("id") % 201)), "at most 200"),
        (with_long_cell, "'city' has 1,000,002 bytes of text in row 300.*--ignore"),
    ],
)
def test_a_table_beyond_a_limit_is_refused(write, home, monkeypatch, make, message):
    monkeypatch.setattr("latentab.readers.source._CELLS_PER_BATCH", 1)
    with pytest.raises(InputError, match=f"shop.parquet: .*{message}"):
        check_request(config_of(data=str(write(make()))), home)


def test_a_long_cell_in_an_ignored_column_is_no_matter(write, home):
    config = config_of(data=str(write(with_long_cell())), ignore="city")
    assert check_request(config, home)[0].n_rows == 400


@pytest.mark.parametrize("name", ["..", "../shop", "a/../../b", "/shop", "a\\b", ".", "", "a\n"])
def test_a_feature_sets_name_cannot_leave_the_home(home, name):
    with pytest.raises(InputError, match="cannot name a feature set"):
        check_request(config_of(name=name), home)


@pytest.mark.parametrize("file", ["...parquet", "売上 (1).csv", "a@2.parquet"])
def test_any_files_name_gives_a_feature_set_in_the_store(home, file):
    folder = feature_set_of(config_of(data=file), home).storage.path("")
    assert folder.resolve().parent == home / "store"


def test_only_names_that_cannot_be_stored_change():
    names = ["_fold", "^a$", "", "_key", "_key (source)", "^a", "_other", "a (source)", "*"]
    assert renamings(names) == {
        "_fold": "_fold (source)",
        "^a$": "^a$ (source)",
        "": "__index_level_0__",
        "_key": "_key (source) (source)",
    }
    assert [given_name(name) for name in ("^a$ (source)", "a (source)")] == ["^a$", "a (source)"]


def test_a_derive_step_takes_the_users_own_names(write, home):
    path = write(table().rename({"city": "_split", "day": "^day$"}))
    steps = [{"kind": "cross", "columns": "_split,member"}, {"kind": "date_parts", "date": "^day$"}]
    source, _ = check_request(config := config_of(data=str(path), derive=steps), home)
    reads = [name for step in declared_steps(config) for name in step.reads]
    assert reads == ["_split (source)", "member", "^day$ (source)"]
    assert set(reads) <= set(source.schema)
