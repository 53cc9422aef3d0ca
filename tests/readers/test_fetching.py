"""Tables in a bucket, and table formats whose files hold more than their rows."""

import io

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

import buckets
from latentab import InputError
from latentab.readers.source import open_source

ROWS = pl.DataFrame({"id": [1, 2, 3], "city": ["Oslo", "Köln", None]})


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def test_a_file_a_folder_a_glob_and_a_csv_are_read_from_a_bucket(bucket):
    buckets.put(f"{bucket}/a b/ü+%41.parquet", parquet(ROWS))
    buckets.put(f"{bucket}/rows.csv", ROWS.write_csv().encode())
    buckets.put(f"{bucket}/table/", b"")
    buckets.put(f"{bucket}/table/_SUCCESS", b"")
    buckets.put(f"{bucket}/table2/other.parquet", parquet(ROWS))
    for year, part in ((2023, ROWS[:1]), (2024, ROWS[1:])):
        buckets.put(f"{bucket}/table/year={year}/0.parquet", parquet(part))
    for place in ("a b/ü+%41.parquet", "a b", "rows.csv", "table/*/*.parquet"):
        assert_frame_equal(open_source(f"{bucket}/{place}").read(), ROWS)
    assert open_source(f"{bucket}/table/").read()["year"].to_list() == [2023, 2024, 2024]
    buckets.put(f"{bucket}/rows.csv", ROWS[:1].write_csv().encode())
    assert open_source(f"{bucket}/rows.csv").n_rows == 1


def test_what_is_not_there_is_named(bucket):
    with pytest.raises(InputError, match=f"{bucket}/rows.parquet: no such file"):
        open_source(f"{bucket}/rows.parquet")
    with pytest.raises(InputError, match="no bucket 'absent'"):
        open_source("s3://absent/rows.parquet")
    with pytest.raises(InputError, match="neither a path nor a URL such as"):
        open_source("ftp://127.0.0.1/rows.parquet")


def test_a_delta_table_gives_its_present_rows(either_store, tmp_path):
    place, options = f"{either_store or tmp_path}/table", {"aws_allow_http": "true"}
    ROWS.with_columns(id=0).write_delta(place, storage_options=options)
    ROWS.write_delta(place, mode="overwrite", storage_options=options)
    assert open_source(place).read()["id"].to_list() == [1, 2, 3]
    DeltaTable(place, storage_options=options).delete("id = 2")
    assert open_source(place).read()["id"].to_list() == [1, 3]
    with pytest.raises(InputError, match="a Delta table"):
        open_source(f"{place}/*.parquet")
    by_id = {"delta_write_options": {"partition_by": "id"}, "storage_options": options}
    ROWS.write_delta(f"{place}-parts", **by_id)
    assert open_source(f"{place}-parts").read().sort("id").rows() == ROWS.rows()
    with pytest.raises(InputError, match="a Delta table"):
        open_source(f"{place}-parts/id=1")


@pytest.mark.parametrize(
    ("marker", "words"),
    [("metadata/00001-a.metadata.json", "an Iceberg"), (".hoodie/hoodie.properties", "a Hudi")],
)
def test_iceberg_and_hudi_are_refused(bucket, tmp_path, marker, words):
    for name, content in ((marker, b"{}"), ("data/day=1/0.parquet", parquet(ROWS))):
        (tmp_path / "table" / name).parent.mkdir(parents=True)
        (tmp_path / "table" / name).write_bytes(content)
        buckets.put(f"{bucket}/table/{name}", content)
    for root in (tmp_path, bucket):
        for place in ("table", "table/data", "table/data/*/*.parquet"):
            with pytest.raises(InputError, match=words):
                open_source(f"{root}/{place}")
