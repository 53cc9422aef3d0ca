from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from latentab import InputError
from latentab.config import CsvSettings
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
    ],
)
def test_a_csv_as_people_save_it_reads_like_the_clean_one(tmp_path, text, settings):
    assert_frame_equal(read(tmp_path, text, **settings), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5", '"1,5"'), "'price' looks like numbers.*'1,5'.*decimal_comma"),
        (
            CLEAN.replace("2024-02-01", "01/02/2024"),
            "'day' looks like dates.*'01/02/2024'.*date_format",
        ),
        ("Prices\n" + CLEAN, "csv.skip_lines"),
        ("Prices\n" + CLEAN.replace(",", ";"), "has no separator.*csv.skip_lines"),
        ("Prices, 2024\nx,n\n" + "a,1\n" * 20, "'2024' looks like numbers.*csv.skip_lines"),
        (CLEAN.replace(",DE", ""), "line 3 has 4 cells, but the header on line 1 has 5"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has 6 cells"),
        (CLEAN.replace("NA", '"NA'), "cannot be read as CSV"),
        (CLEAN.replace("1.5", "$1.5"), "'price' looks like numbers.*units"),
        ("x\n" + "1\n" * 20 + "#REF!\n", "'#REF!' .first in data row 21"),
        (",".join(map(str, range(20_001))), "20,001 columns, and the limit is 20,000"),
        ("Prices,,,,\n" + CLEAN, "csv.skip_lines"),
        (CLEAN.replace("DE", "Köln").encode("cp1252"), "csv.encoding"),
        (CLEAN.replace("ok", "code"), "repeats the name 'code'"),
        ("\n\n", "empty"),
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
        ("a;x\na;950\nb;1.200\n", "'x' is read with decimal points, as in '1.200'"),
        ("shop,x\na,1\nb,2\nTotal,3\n", "the last row starts with 'Total'"),
    ],
)
def test_a_doubtful_reading_is_noted(tmp_path, text, note):
    (tmp_path / "t.csv").write_text(text)
    [found] = open_source(tmp_path / "t.csv").notes
    assert note in found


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
