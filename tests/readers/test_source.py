import re
from datetime import date, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from latentab import InputError
from latentab.config.sections import CsvSettings
from latentab.preprocessing.columns import feature_names
from latentab.readers.source import open_source
from support import SHARED, config_of, needs_shared, table

CLEAN = "code,price,day,ok,country\n007,1.5,2024-02-01,true,NA\n120,,2024-03-04,false,DE\n"
EXPECTED = pl.DataFrame(
    {
        "code": ["007", "120"],
        "price": [1.5, None],
        "day": [date(2024, 2, 1), date(2024, 3, 4)],
        "ok": [True, False],
        "country": ["NA", "DE"],
    }
)


def read(tmp_path, text, **settings):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_source(tmp_path / "t.csv", CsvSettings(**settings)).read()


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("\n", ",\n") + "\n,,,,,\n", {}),
        (CLEAN.replace(",,", ",N/A,").replace("true", "TRUE"), {}),
        (CLEAN.replace(",", ";").replace("1.5", "1,5"), {"decimal_comma": True}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace("price", ' "price"').replace("1.5", ' "1.5" '), {}),
        ("\ufeff\n \n" + CLEAN.replace("\n", "\n\n"), {}),
        (CLEAN.replace(",", ":"), {"separator": ":"}),
        (CLEAN.replace("\n", "\r").replace("-", "/"), {}),
        ("Prices\n\n" + CLEAN, {"skip_lines": 2}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (
            CLEAN.replace("2024-02-01", "01/02/2024").replace("2024-03-04", "04/03/2024"),
            {"date_format": "%d/%m/%Y"},
        ),
        (
            CLEAN.replace("2024-02-01", "01/02/24").replace("2024-03-04", "04/03/24"),
            {"date_format": "%d/%m/%Y"},
        ),
        ("Prices\n\n" + CLEAN.replace(",", ";").replace("1.5", "1,5"), {}),
        ("Prices, 2024\n" + CLEAN.replace(",", ";"), {}),
        ("sep=,\nPrices,,,,\n" + CLEAN.replace("\n", "\r\n", 1), {}),
        (CLEAN.replace("1.5", '"1,5"'), {}),
        (CLEAN.replace("1.5", "$1.5"), {}),
        (CLEAN.replace("\n", "\n,EUR,,,\n", 1), {}),
        (CLEAN.replace(",,", ",#DIV/0!,"), {}),
        (CLEAN + "Total,1.5,,,\n", {}),
        (CLEAN + '\n\n"Orders"\n"Copyright (c) 2024 Shop, inc."\nMade by: Ann  1/2/2024\n', {}),
        ("Prices\n\n" + CLEAN + ",,,,\nOnly open orders,,,,\n", {}),
        (CLEAN.replace("120,", "code,price,day,ok,country\n120,"), {}),
        (CLEAN.replace("2024-02-01", "1.2.2024").replace("2024-03-04", "04.03.2024"), {}),
        (CLEAN.replace("2024-02-01", "1 Feb 2024").replace("2024-03-04", "4 March 2024"), {}),
    ],
)
def test_a_csv_as_people_save_it_reads_like_the_clean_one(tmp_path, text, settings):
    assert_frame_equal(read(tmp_path, text, **settings), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace("2024-02-01", "01/02/2024"),
            "'day' looks like dates.*'01/02/2024'.*in one way",
        ),
        ("a,b\n1,2\n3,4,5\n6,7,8\n", "line 3 has 3 cells"),
        ("a,b\n1,2\n3\n4,5\n", "line 3 has 1 cells"),
        ("a,,c\n1,2,3\n", "column 2 has values but no name"),
        ("Prices, 2024\nx,n\n" + "a,1\n" * 20, "'2024' looks like numbers.*csv.skip_lines"),
        (CLEAN.replace(",DE", ""), "line 3 has 4 cells, but the header on line 1 has 5"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has 6 cells"),
        (CLEAN.replace("NA", '"NA'), "cannot be read as CSV"),
        ("x\n$1.5\n€2\n", "'x' looks like numbers.*in one way"),
        ("x\n" + "1\n" * 20 + "about 2\n", "'about 2' .first in data row 21"),
        (",".join(map(str, range(20_001))), "20,001 columns, and the limit is 20,000"),
        (CLEAN.replace("DE", "Köln").encode("cp1252"), "csv.encoding"),
        (CLEAN.replace("ok", "code"), "repeats the name 'code'"),
        ("\n\n", "empty"),
        ("colour\tsize\nann\tred\tbig\nbob\tblue\tsmall\n", "line 2 has 3 cells"),
        ("text\nhello, world\nfoo, bar\nbaz, x\n", "csv.separator=tab"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_an_unclear_csv_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"t.csv: .*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("x\n1\n2\n3\nabout 4\n", "'x' is read as text, since 1 of 4 values are not numbers"),
        ("shop,x\na,1\nb,2\nTotal,4\n", "the last row starts with 'Total'"),
        ("shop,x\na,1\nb,2\nTotal,3\n", "is the sum of the others and is skipped"),
        ("Prices\n" + CLEAN, "above the header are skipped: 'Prices'"),
        ("x\n1.1\n1.10\n2\n", "so 1.1 equals 1.10"),
        ("x\n07.30\n12.45\n", "leading zeros"),
        ("x\n1/31/65\n", "two-digit years"),
        ("x\n2\n1-\n", "a final minus"),
        ("x\n2024-01-01 10:00+09:00\n2024-01-01 10:00\n", "with and without a zone"),
        ('k,x\na,"1,200.5"\nb,"2,000.5"\nTotal,"3,201.0"\n', "is skipped"),
        ("day\n45322\n45323\n", "serial dates"),
    ],
)
def test_a_doubtful_reading_is_noted(tmp_path, text, note):
    (tmp_path / "t.csv").write_text(text)
    [found] = open_source(tmp_path / "t.csv").notes
    assert note in found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n008.45\n250.0\n250.00\n038.9\n", ["008.45", "250.0", "250.00", "038.9"]),
        ("x\n1700000000000000001\n", [1700000000000000001]),
        ("x\n17000000000000000012\n", ["17000000000000000012"]),
        ("x\n1/31/2024\n2/1/2024\n", [date(2024, 1, 31), date(2024, 2, 1)]),
        ("x,y\n01/02/2024,10/26/2024\n", [date(2024, 1, 2)]),
        ('x,y\n"3,716",0.5\n', [3716]),
        ("x;y\n3,716;0,5\n", [3.716]),
        ("x;y\n1.200;0,5\n", [1200]),
        ('x\n"1,234.5"\n(7)\n8-\n−9\n', [1234.5, -7, -8, -9]),
        ("x\n1.2.10\n1.3.11\n", ["1.2.10", "1.3.11"]),
        ('"Title\nmore\nstill"\na,b\n1,2\n3,4\n5,6\n', [1, 3, 5]),
        (",city\nr1,rome\nr2,oslo\nr3,bern\n", ["r1", "r2", "r3"]),
        ("Sales by year\n\nname,2023,2024\na,2,3\nb,5,6\n", ["a", "b"]),
        ("a\ty\n1.250\t2,5\n2.500\t3,5\n", [1250, 2500]),
        ("a,y\n1.250,2\n2.500,3\n", [1.25, 2.5]),
        ("id;price, EUR\n1;1,5\n2;2,5\n", [1, 2]),
        ("x\n007\n-1\n010\n", ["007", "-1", "010"]),
        ("x\n0012E3\n1E5\n", ["0012E3", "1E5"]),
        ("x\n+4930123456\n", ["+4930123456"]),
        ("x\n192.168.100.200\n10.120.130.140\n", ["192.168.100.200", "10.120.130.140"]),
        ("x\n12 Main\n14 Main\n", ["12 Main", "14 Main"]),
        ("name,city\nann,rome,\nbob,oslo,\ncy,bern,\n", ["ann", "bob", "cy"]),
        ("x\n12 kg\n14 kg\n", [12, 14]),
        ("x,y\ninf,\n1,2\n4,5\n7,8\n", [float("inf"), 1, 4, 7]),
        ("x\n1,5\n2,5\n3,5\n", [1.5, 2.5, 3.5]),
        ("a;b\n1,5;2,5\n3,5;4,5\n", [1.5, 3.5]),
    ],
    ids=repr,
)
def test_what_can_mean_only_one_thing_is_read_so(tmp_path, text, expected):
    assert read(tmp_path, text).to_series().to_list() == expected


@pytest.mark.parametrize(
    ("text", "meanings"),
    [
        ('x\n"3,716"\n12\n', [3716, 3.716]),
        ("x;y\n1.200;a\n950;b\n", [1.2, 1200]),
        ("x\n01/02/2024\n", [date(2024, 2, 1), date(2024, 1, 2)]),
        ("x\n01/02/2024 9:30\n", [datetime(2024, 2, 1, 9, 30), datetime(2024, 1, 2, 9, 30)]),
    ],
    ids=repr,
)
def test_each_remedy_for_an_ambiguous_value_gives_its_meaning(tmp_path, text, meanings):
    with pytest.raises(InputError, match="'x' is ambiguous") as refusal:
        read(tmp_path, text)
    remedies = re.findall(r"--set csv\.(\w+)=([^,;]+)", str(refusal.value))
    assert [read(tmp_path, text, **dict([each]))["x"][0] for each in remedies] == meanings
    assert open_source(tmp_path / "t.csv", None, ["x"]).read()["x"][0] in text


def test_a_stated_date_format_is_never_overruled(tmp_path):
    assert read(tmp_path, "x\n20240131\n", date_format="%Y%m%d")["x"][0] == date(2024, 1, 31)
    with pytest.raises(InputError, match="'x' looks like dates"):
        read(tmp_path, "x\n01/31/2024\n01/02/2024\n", date_format="%d/%m/%Y")


def test_a_pandas_index_reads_alike_from_csv_and_parquet_and_is_no_feature(tmp_path):
    frame = table(3)["x", "y"].to_pandas().set_axis([7, 3, 90])
    frame.to_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    csv, parquet = (open_source(tmp_path / name) for name in ("t.csv", "t.parquet"))
    assert_frame_equal(csv.read(), parquet.read(), check_column_order=False)
    assert "taken for an index" in csv.notes[0]
    assert feature_names(list(csv.schema), config_of()) == ["x"]


def test_an_unclear_column_that_is_not_needed_stays_text(tmp_path):
    (tmp_path / "t.csv").write_text("x,when\n1,01/02/2024\n")
    assert open_source(tmp_path / "t.csv", needed=["x"]).read().rows() == [(1, "01/02/2024")]


def test_codes_keep_one_spelling_from_file_to_file(tmp_path):
    (tmp_path / "t.csv").write_text("code,version,flag,zip\n3.0,1.10,True,12345\n,1.1,True,54321\n")
    found = open_source(tmp_path / "t.csv", None, ["code", "version"], ["flag", "zip"]).read()
    assert found.rows() == [(3.0, "1.10", "True", "12345"), (None, "1.1", "True", "54321")]


@needs_shared
def test_real_csv_files_match_their_parquet():
    bank = open_source(SHARED / "raw" / "bank_head.csv").read()
    assert_frame_equal(bank, pl.read_parquet(SHARED / "bank.parquet").head(len(bank)))
    churn = open_source(SHARED / "raw" / "blastchar.csv").read()
    assert_frame_equal(churn, pl.read_parquet(SHARED / "blastchar.parquet"))


def test_folders_globs_and_awkward_names(tmp_path):
    frame = table(40).with_columns(pl.col("x").alias("*"))
    for year, part in ((2023, frame[:25]), (2024, frame[25:])):
        (tmp_path / "a[1]" / f"year={year}").mkdir(parents=True)
        part.write_parquet(tmp_path / "a[1]" / f"year={year}" / "part.parquet")
    folder = open_source(tmp_path / "a[1]")
    assert folder.read(["year"]).to_series().to_list() == [2023] * 25 + [2024] * 15
    assert folder.read(["id", "*"]).columns == ["id", "*"]
    assert_frame_equal(open_source(tmp_path / "*" / "*" / "*.parquet").read(), frame)


def test_batches_give_every_row_once_in_order(write, monkeypatch):
    monkeypatch.setattr("latentab.readers.source._CELLS_PER_BATCH", 1)
    batches = list(open_source(write(table(600))).batches())
    assert [len(batch) for batch in batches] == [256, 256, 88]
    assert_frame_equal(pl.concat(batches), table(600))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (CLEAN.partition("\n")[2], None),
        ("1.5,2\n2.5,3\n", None),
        ("2024-01-01,a\n2024-01-02,b\n", None),
        ("NA,3\n2.5,4\n", None),
        ("red,big\nblue,big\nred,small\n", None),
        ("0,1\n0.5,0.25\n", ["0", "1"]),
        ("name,2023,2024\na,2,3\n", ["name", "2023", "2024"]),
        ("id,400,402\n1,0.5,0.25\n", ["id", "400", "402"]),
    ],
    ids=repr,
)
def test_a_first_row_of_values_is_no_header(tmp_path, text, names):
    found = read(tmp_path, text)
    assert found.columns == (names or [f"column_{i + 1}" for i in range(found.width)])
    assert len(found) == text.count("\n") - bool(names)
    assert len(read(tmp_path, text, header=False)) == text.count("\n")


@pytest.mark.parametrize(
    ("times", "zone"),
    [
        (["2024-01-01T08:00+09:00"], "Etc/GMT-9"),
        (["2024-01-01 08:00-05:00", "2024-07-01 08:00-04:00"], "America/New_York"),
        (["2024-01-01T08:00+05:30"], "Asia/Kolkata"),
        (["2024-01-01T08:00+09:00", "2024-01-01T09:00-03:00"], "UTC"),
    ],
)
def test_offsets_give_times_their_zone(tmp_path, times, zone):
    found = read(tmp_path, "\n".join(["t", *times]))["t"]
    assert found.dtype.time_zone == zone
    assert found.to_list() == list(map(datetime.fromisoformat, times))
