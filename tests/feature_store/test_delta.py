"""The Delta table of a store in a bucket. With SPARK_PYTHON set, Spark reads its files."""

import json
import os
import subprocess
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import polars as pl
import pytest
from deltalake import DeltaTable, Schema, write_deltalake
from deltalake.transaction import AddAction, create_table_with_add_actions

import buckets
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.upkeep import collect_garbage
from latentab.readers.source import open_source
from stores import publish, publish_rows

OPTIONS = {"aws_allow_http": "true"}
MOMENT = datetime(2024, 1, 1, 12, 0, 0, 1500)
AS_STORED = {
    "id": [1, 2],
    "copy": pl.Series([0, 2**32 - 1], dtype=pl.UInt32),
    "size, cm": pl.Series(["a", "b"], dtype=pl.Categorical),
    "day": [date(2024, 1, 1), None],
    "naive": [MOMENT, None],
    "zoned": [MOMENT.replace(tzinfo=UTC), None],
    "price": [Decimal("1.50"), None],
    "nested": [{"a": [1]}, {"a": []}],
    "ratio": [0.5, float("inf")],
}
CONVERTED = {
    "wait": ([timedelta(1), None], [86_400_000_000, None]),
    "huge": (pl.Series([1, 2**64 - 1], dtype=pl.UInt64), [1, 2**64 - 1]),
    "opens": ([time(9), None], ["09:00:00", None]),
    "grade": (pl.Series(["b", "a"], dtype=pl.Enum(["a", "b"])), ["b", "a"]),
    "pair": (pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int8, 2)), [[1, 2], [3, 4]]),
    "fine": (pl.Series([MOMENT, None], dtype=pl.Datetime("ns")), [MOMENT, None]),
    "blank": ([None, None], [None, None]),
    "ID": ([5, 6], [5, 6]),
}
SPARK = """
import json, sys
from pyspark.sql import SparkSession, types

spark = (
    SparkSession.builder.master("local[1]")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .config("spark.ui.enabled", "false")
    .getOrCreate()
)
schema = types.StructType.fromJson(json.loads(sys.argv[1]))
rows = spark.read.schema(schema).parquet(*sys.argv[2:]).where("id >= 1").orderBy("id").collect()
print(json.dumps([row.asDict(True) for row in rows], default=str))
"""


@pytest.fixture(autouse=True)
def store(bucket, monkeypatch):
    monkeypatch.setenv("LATENTAB_STORE", bucket)
    return bucket


def opened(store):
    return DeltaTable(f"{store}/t/delta", storage_options=OPTIONS)


def read_by_spark(store, folder):
    """As Delta's connector does, read the files that the log lists, in the types that it declares.

    The connector itself is only on Maven Central.
    """
    folder.mkdir()
    for url in (table := opened(store)).file_uris():
        (folder / url.rpartition("/")[2]).write_bytes(*buckets.objects(url).values())
    command = [os.environ["SPARK_PYTHON"], "-c", SPARK, table.schema().to_json(), *folder.iterdir()]
    variables = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"}
    return json.loads(subprocess.check_output(command, env=variables).splitlines()[-1])


@pytest.mark.parametrize("more", [{}, CONVERTED], ids=["as stored", "converted"])
def test_one_table_lasts_through_new_schemas_with_every_column(store, home, tmp_path, more):
    publish(home, 0)
    identity = opened(store).metadata().id
    publish_rows(home, pl.DataFrame(AS_STORED | {name: own[0] for name, own in more.items()}))
    expected = pl.DataFrame(AS_STORED).to_dict(as_series=False)
    expected |= {name.replace("ID", "ID_"): own[1] for name, own in more.items()}

    table = opened(store)
    assert (table.metadata().id, table.count()) == (identity, 2)
    assert len(table.file_uris(file_pruning_predicate="id > 1")) == 1
    dataset = table.to_pyarrow_dataset()
    late = duckdb.connect().from_arrow(dataset).filter(f"naive >= '{MOMENT}'")
    assert late.select("id").fetchall() == [(1,)]
    for rows in (
        pl.DataFrame(table.scan()),
        pl.read_delta(f"{store}/t/delta", storage_options=OPTIONS),
        duckdb.connect().from_arrow(dataset).pl(),
    ):
        assert rows.sort("id").drop("_written_at").to_dict(as_series=False) == expected
    if "SPARK_PYTHON" in os.environ:
        theirs = read_by_spark(store, tmp_path / "copy")
        expected |= {"zoned": expected["naive"]} | ({"huge": ["1", str(2**64 - 1)]} if more else {})
        found = {name: [row[name] for row in theirs] for name in expected}
        assert found == json.loads(json.dumps(expected, default=str))

    protocol = table.protocol()
    publish(home, 3)
    assert (opened(store).metadata().id, opened(store).protocol()) == (identity, protocol)
    assert pl.DataFrame(opened(store).scan())["value"].to_list() == [3, 3]
    publish(home, 4, trained_as=3)
    collect_garbage(FeatureSet.named(home, "t"), keep=1)
    publish(home, 5)
    collect_garbage(FeatureSet.named(home, "t"), keep=1)
    assert not buckets.objects(f"{store}/t/delta/_converted")


def test_a_table_of_format_3_gains_statistics_and_keeps_its_identity(store, home):
    publish(home, 1)
    files = pl.DataFrame((table := opened(store)).get_add_actions())
    schema = Schema(table.schema().fields)
    for key in buckets.objects(f"{store}/t/delta/_delta_log"):
        buckets.put(f"s3://tests/{key}", None)
    bare = [AddAction(*file, {}, 0, True, "{}") for file in files["path", "size_bytes"].rows()]
    create_table_with_add_actions(f"{store}/t/delta", schema, bare, storage_options=OPTIONS)
    identity = opened(store).metadata().id
    with (storage := FeatureSet.named(home, "t").storage).lock():
        storage.make_current(1)
    assert (opened(store).count(), opened(store).metadata().id) == (2, identity)


def test_an_input_with_renamed_columns_is_read(tmp_path):
    rows = pl.DataFrame({"a": [1, 2], "b": ["x", None]})
    write_deltalake(tmp_path / "t", rows, configuration={"delta.columnMapping.mode": "name"})
    assert "a" not in pl.read_parquet_schema(next((tmp_path / "t").rglob("*.parquet")))
    assert open_source(tmp_path / "t").read().equals(rows)
