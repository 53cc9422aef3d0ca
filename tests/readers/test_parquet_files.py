"""Parquet as pandas, polars, Spark and DuckDB write it."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from pyarrow import parquet

from latentab import InputError
from latentab.data.identity import row_hashes
from latentab.data.kinds import as_datetime, as_number, as_text
from latentab.preprocessing.columns import Columns
from latentab.readers.source import open_source
from support import config_of, table

NOON = datetime(2024, 1, 2, 12)


def by_pandas(path):
    times = pd.Series([NOON, None])
    columns = {
        "n_nullable": pd.array([3, None], "Int16"),
        "n_unsigned": pd.array([3, None], "UInt64"),
        "n_half": np.array([3, np.nan], np.float16),
        "n_decimal": [Decimal("3.00"), None],
        "n_long": pd.array([Decimal(3), None], pd.ArrowDtype(pa.decimal256(50, 2))),
        "n_duration": pd.to_timedelta([3, None], "s").as_unit("s"),
        "n_levels": pd.Categorical([3, None]),
        "c_levels": pd.Categorical(["a", None]),
        "t_nanos": times.dt.as_unit("ns"),
        "t_zoned": times.dt.as_unit("s").dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        "t_offset": pd.to_datetime(["2024-01-02T17:30+05:30", None]),
        "o_list": [[1], None],
    }
    pd.DataFrame(columns).set_axis([7, 3]).to_parquet(path)


def by_polars(path):
    numbers = {f"n_{dtype}": dtype for dtype in (pl.UInt8, pl.Int128, pl.Decimal(9, 3))}
    pl.DataFrame(
        [
            *(pl.Series(name, [3, None]).cast(dtype) for name, dtype in numbers.items()),
            pl.Series("n_infinite", [3.0, np.inf]),
            pl.Series("n_duration", [timedelta(seconds=3), None], pl.Duration("ns")),
            pl.Series("c_enum", ["a", None], pl.Enum(["b", "a"])),
            pl.Series("t_millis", [NOON, None], pl.Datetime("ms")),
            pl.Series("o_struct", [{"a": 1}, None]),
            pl.Series("o_binary", [b"\xff", None]),
        ]
    ).write_parquet(path)


def by_spark(path):
    (folder := path / "n_part=3").mkdir(parents=True)
    (nulls := path / "n_part=__HIVE_DEFAULT_PARTITION__").mkdir()
    rows = pa.table({"t_int96": [NOON, None], "c_text": ["a", None]})
    for where, row in ((folder, rows[:1]), (nulls, rows[1:])):
        file = where / "part-00000-c000.snappy.parquet"
        parquet.write_table(row, file, use_deprecated_int96_timestamps=True, store_schema=False)
        (where / f".{file.name}.crc").write_bytes(b"crc")
    (path / "_SUCCESS").touch()


def by_duckdb(path):
    duckdb.execute(
        """copy (select 3::hugeint n_huge, 3::utinyint n_tiny, 3::decimal(4, 1) n_decimal,
            interval 3 second n_interval, 'a'::enum('a') c_enum,
            timestamptz '2024-01-02 14:00:00+02' t_zoned, timestamp_s '2024-01-02 12:00' t_coarse,
            uuid() o_uuid, map {'a': 1} o_map
        union all by name select null n_huge) to $path (format parquet)""",
        {"path": str(path)},
    )


@pytest.mark.parametrize("write", [by_pandas, by_polars, by_spark, by_duckdb])
def test_every_writers_types_mean_the_same_and_can_be_stored(tmp_path, write):
    """A name's first letter says what its column is; the first row is full and the second blank."""
    write(tmp_path / "table")
    frame = open_source(tmp_path / "table").read()
    columns = Columns.fit(frame, config_of())
    assert list(columns.dropped) == [name for name in frame.columns if name[0] == "o"]
    assert columns.names == [name for name in frame.columns if name[0] in "nct"]
    for name in columns.names:
        read, first = {"n": (as_number, 3), "c": (as_text, "a"), "t": (as_datetime, NOON)}[name[0]]
        assert read(frame[name])[0] == first, name
    assert np.isnan(columns.transform(frame).numbers[1]).all()
    assert len(set(row_hashes(frame))) == 2
    frame.write_parquet(stored := tmp_path / "stored.parquet")
    assert_frame_equal(open_source(stored).read(), frame)
    assert len(pd.read_parquet(stored)) == len(duckdb.connect().read_parquet(str(stored))) == 2


def test_the_end_of_time_is_read_from_spark_and_duckdb(tmp_path):
    end, spark, duck = datetime(9999, 12, 31), tmp_path / "spark", tmp_path / "duck"
    parquet.write_table(
        pa.table({"t": [end]}), spark, use_deprecated_int96_timestamps=True, store_schema=False
    )
    duckdb.sql("select 'infinity'::date d, 'infinity'::timestamptz t").write_parquet(str(duck))
    columns = [values for path in (spark, duck) for values in open_source(path).read()]
    assert [as_datetime(values).item() for values in columns] == [end] * 3


def parts(folder, *frames):
    for position, frame in enumerate(frames):
        frame.write_parquet(folder / f"{position}.parquet", mkdir=True)
    return folder


def test_parts_that_differ_slightly_read_as_one_table_batch_by_batch(tmp_path, monkeypatch):
    monkeypatch.setattr("latentab.readers.source._CELLS_PER_BATCH", 1)
    whole = table(600).with_columns(pl.col("day").cast(pl.Datetime("us")), pl.col("x").alias("*"))
    narrow = {"id": pl.UInt16, "city": pl.Categorical, "day": pl.Date}
    gone = {"x": None, "city": np.nan, "member": pl.lit(None, pl.Int32)}
    folder = parts(
        tmp_path,
        whole[:100].cast(narrow)[:, ::-1],
        whole[100:200].with_columns(**gone).cast({"day": pl.Datetime("ns")}),
        whole[:0].cast({"id": pl.String}),
        whole[200:].drop("size, cm"),
    )
    blanked = whole[100:200].with_columns(x=None, city=None, member=None)
    expected = pl.concat(
        [whole[:100], blanked, whole[200:].drop("size, cm")], how="diagonal_relaxed"
    )[:, ::-1]
    source = open_source(folder)
    assert [len(batch) for batch in source.batches()] == [256, 256, 88]
    assert_frame_equal(pl.concat(source.batches()), expected)
    assert_frame_equal(pl.concat(source.batches(["size, cm"])), expected[["size, cm"]])
    assert source.notes[0].endswith("3.parquet has no 'size, cm'.")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pl.Series([-1]), pl.Series([2**64 - 1], dtype=pl.UInt64), [-1, 2**64 - 1]),
        (pl.Series([2**24 + 1]), pl.Series([0.5], dtype=pl.Float32), [2**24 + 1, 0.5]),
        (pl.Series([Decimal("10.5")]), pl.Series([Decimal("0.125")]), [10.5, 0.125]),
        (pl.Series([1]), pl.Series([10**38], dtype=pl.Int128), ["1", str(10**38)]),
        (pl.Series([[]]), pl.Series([[1]]), [[], [1]]),
        (
            pl.Series([date(2024, 1, 2)]),
            pl.Series([NOON]).dt.replace_time_zone("Asia/Tokyo"),
            [datetime(2024, 1, 2, hour, tzinfo=UTC) for hour in (0, 3)],
        ),
    ],
)
def test_a_common_type_alters_no_value(tmp_path, first, second, expected):
    folder = parts(tmp_path, first.to_frame("v"), second.to_frame("v"))
    assert open_source(folder).read()["v"].to_list() == expected


@pytest.mark.parametrize("other", ["a", timedelta(1), date(2024, 1, 2), [1]])
def test_parts_in_conflict_are_named(tmp_path, other):
    folder = parts(tmp_path, pl.DataFrame({"v": [1]}), pl.DataFrame({"v": [other]}))
    with pytest.raises(InputError, match=r"'v' is Int64 in 0\.parquet, but .* in 1\.parquet"):
        open_source(folder)


def test_unlike_partitions_get_one_type_and_folders_above_are_no_columns(tmp_path):
    folder = tmp_path / "run=5" / "table"
    parts(folder / "shop=1", pl.DataFrame({"v": [1]}))
    (other := folder / "shop=a%20b").mkdir()
    duckdb.sql("select 2.5::float v, interval 1 day w").write_parquet(str(other / "0.parquet"))
    assert open_source(folder).read().rows(named=True) == [
        {"v": 1, "shop": "1", "w": None},
        {"v": 2.5, "shop": "a b", "w": timedelta(1)},
    ]


def test_a_glob_skips_markers_and_a_damaged_part_or_a_delta_table_is_named(tmp_path):
    folder = parts(tmp_path / "t", table(2), table(3))
    (folder / "_SUCCESS").touch()
    assert open_source(folder / "*").n_rows == 5
    (folder / "2.parquet").write_bytes((folder / "1.parquet").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"not readable as Parquet.*2\.parquet"):
        open_source(folder)
    (folder / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta table"):
        open_source(folder)
